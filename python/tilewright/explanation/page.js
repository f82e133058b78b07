// The verdict, the list of fall-backs, and the page as a whole.

// Each "line N" is a link, in the file of the line that the remark is about.
function sentence({ text, at }) {
  const linked = (part) =>
    part.split(/\b(line \d+)/).map((words, i) => (i % 2 && at ? lineLink([at[0], +words.slice(5)]) : words));
  return prose(text).map((part) => (typeof part === "string" ? linked(part) : part));
}

function verdictSection(kernel) {
  const { launch, profile } = kernel;
  const facts = [
    kernel.chip,
    kernel.blocks && count(kernel.blocks, "block") + (kernel.threads ? ` of ${kernel.threads} threads` : ""),
    launch && `${launch.time_us.toFixed(1)} µs, simulated`,
    kernel.config,
  ];
  const [headline, ...findings] = kernel.findings;
  const words = element(
    "div",
    {},
    element("h1", {}, kernel.name),
    note(facts.filter(Boolean).join(" · ")),
    element("p", { className: "headline" }, sentence(headline)),
    findings.map((finding) => element("p", {}, sentence(finding))),
    kernel.advice.length
      ? [
          element("h3", {}, "What to try"),
          element(
            "ul",
            {},
            kernel.advice.map((each) => element("li", {}, sentence(each))),
          ),
        ]
      : null,
  );
  const rows = Object.entries(profile.busy).map(([engine, cycles]) => [
    element("span", {}, engine),
    bar([[engine, cycles / profile.span]]),
    element("output", {}, percent(cycles / profile.span)),
  ]);
  const title = launch ? "How busy each engine is, simulated" : "Estimated work, as a share of the busiest";
  return [words, element("div", {}, element("h3", {}, title), element("div", { className: "bars" }, rows))];
}

function fallbacksSection(kernel) {
  const rows = (remarks, kind, className) =>
    remarks.map(({ at, text }) =>
      element(
        "tr",
        {},
        element("td", { className }, kind),
        element("td", {}, lineLink(at)),
        element("td", {}, prose(text)),
      ),
    );
  const all = [...rows(kernel.fallbacks, "Fall-back", "slow"), ...rows(kernel.conversions, "Conversion", "")];
  if (!all.length) return [note("None: every line takes its fast path, and no tile is converted.")];
  return [note("Where a slower path was taken, or a tile changes its layout or its core."), element("table", {}, all)];
}

const SECTIONS = [
  ["verdict", "Verdict", verdictSection],
  ["launch", "Launch", launchSection],
  ["source", "Source", sourceSection],
  ["fallbacks", "Fall-backs and conversions", fallbacksSection],
  ["pipelines", "Pipelines", pipelinesSection],
  ["memory", "Memory", memorySection],
  ["layouts", "Layouts", layoutsSection],
];

function showKernel(kernel) {
  [chosen, redraws] = [null, []];
  document.title = `${kernel.name} · Tilewright`;
  const parts = SECTIONS.map(([id, title, make]) => ({ id, title, content: make(kernel) })).filter(
    (part) => part.content,
  );
  const sections = parts.map(({ id, title, content }) =>
    element("section", { id }, id !== "verdict" && element("h2", {}, title), content),
  );
  document.querySelector("main").replaceChildren(...sections);
  document
    .querySelector("nav")
    .replaceChildren(
      ...parts.map(({ title }, i) => element("a", { onclick: () => sections[i].scrollIntoView() }, title)),
    );
  choose(null);
}

const kernels = JSON.parse(document.getElementById("facts").textContent);
const picker = document.getElementById("kernels");
const titleOf = (kernel, i) => [`${i + 1}. ${kernel.name}`, kernel.chip, kernel.config].filter(Boolean).join(" · ");
picker.append(...kernels.map((kernel, i) => element("option", {}, titleOf(kernel, i))));
picker.hidden = kernels.length < 2;
picker.onchange = () => showKernel(kernels[picker.selectedIndex]);
const redrawAll = () => redraws.forEach((redraw) => redraw());
addEventListener("resize", redrawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawAll);
showKernel(kernels[0]);
