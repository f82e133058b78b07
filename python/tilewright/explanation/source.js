// The user's source beside the emitted source, linked by line.

const TOKENS = (comment, keywords) =>
  new RegExp(
    `(${comment}.*)|("(?:\\\\.|[^"\\\\])*"|'[^']*')|\\b(\\d[\\w.]*)|\\b(${keywords.replaceAll(" ", "|")})\\b`,
    "g",
  );
const PYTHON = TOKENS(
  "#",
  "def for in if else elif with as return while and or not break continue assert lambda True False None",
);
const C = TOKENS(
  "//",
  "for if else while return const void template extern struct typedef using break continue true false",
);

function highlighted(text, tokens) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(tokens)) {
    const className = ["comment", "string", "literal", "keyword"][match.slice(1).findIndex(Boolean)];
    parts.push(text.slice(done, match.index), element("span", { className }, match[0]));
    done = match.index + match[0].length;
  }
  return element("span", {}, parts, text.slice(done));
}

function sourceLine(number, at, ...children) {
  const line = element("div", { className: "line" }, element("span", { className: "number" }, number), children);
  if (at) line.dataset.at = keyOf(at);
  return line;
}

function userPane(kernel, used) {
  const costs = new Map(kernel.profile.lines.map((line) => [keyOf(line.at), Object.entries(line.cycles)]));
  const heaviest = greatest([...costs.values()].map((parts) => sum(parts.map(([, cycles]) => cycles))));
  const rows = kernel.files.map((file, index) => [
    element("div", { className: "file" }, file.path + (file.lines.length ? "" : " (cannot be read)")),
    file.lines.map(([number, text], i) => {
      const at = [index, number];
      const parts = costs.get(keyOf(at)) ?? [];
      const cost = bar(parts.map(([engine, cycles]) => [engine, cycles / heaviest]));
      const tip = parts.map(([engine, cycles]) => `${engine}: ${percent(cycles / kernel.profile.span)} of the time`);
      cost.onmousemove = (event) => showTip(event, tip.join("\n"));
      cost.onmouseleave = (event) => showTip(event, null);
      const line = sourceLine(number, (used.has(keyOf(at)) || parts.length) && at, cost, highlighted(text, PYTHON));
      line.classList.toggle("gap", i > 0 && file.lines[i - 1][0] !== number - 1);
      const slow = kernel.fallbacks.filter((each) => keyOf(each.at) === keyOf(at));
      return [line, slow.map((each) => element("div", { className: "remark" }, "↳ ", prose(each.text)))];
    }),
  ]);
  return element("div", { className: "pane", id: "written" }, rows);
}

function sourceSection(kernel) {
  // The prelude has the kernel's own position, and says nothing about it.
  const places = kernel.source_lines.map((at) => (keyOf(at) === keyOf(kernel.at) ? null : at));
  const lines = kernel.source.trimEnd().split("\n");
  const emitted = element(
    "div",
    { className: "pane", id: "emitted" },
    lines.map((text, i) => sourceLine(i + 1, places[i], highlighted(text, C))),
  );
  const written = userPane(kernel, new Set(places.map(keyOf)));
  const panes = element("div", { className: "panes" }, written, emitted);

  const mark = (name, key) =>
    panes.querySelectorAll("[data-at]").forEach((line) => line.classList.toggle(name, line.dataset.at === key));
  const keyUnder = (event) => event.target.closest("[data-at]")?.dataset.at;
  panes.onmouseover = (event) => mark("hovered", keyUnder(event));
  panes.onmouseleave = () => mark("hovered", null);
  let clicked = null;
  panes.onclick = (event) => {
    if (!getSelection().isCollapsed) return;
    clicked = event.target.closest(".pane");
    choose(keyUnder(event)?.split(":").map(Number));
  };
  let shown;
  redraws.push(() => {
    if (shown === chosen) return;
    mark("chosen", chosen);
    for (const pane of [written, emitted]) {
      const line = pane.querySelector(".chosen") ?? (shown === undefined && pane.querySelector("[data-at]"));
      if (line && pane !== clicked && (chosen || pane === emitted))
        pane.scrollTop = line.offsetTop - pane.clientHeight / 4;
    }
    [shown, clicked] = [chosen, null];
  });
  return [
    note(
      "Click a line to find it on the other side, and in the pictures. The bars show how much work each line gives the engines.",
    ),
    panes,
  ];
}
