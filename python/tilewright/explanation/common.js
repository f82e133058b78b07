// What the sections share. Facts only ever become text nodes or the text of a canvas, never markup.
"use strict";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

const note = (...children) => element("p", { className: "note" }, children);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const count = (number, noun) => `${Math.round(number).toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const bytes = (number) => (number < 1024 ? `${number} B` : `${+(number / 1024).toFixed(1)} KB`);
const percent = (part) => `${Math.round(100 * part)}%`;
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const hue = (index, lightness = 68) => `hsl(${(index * 137.5 + 215) % 360} 62% ${lightness}%)`;

const ENGINE_KINDS = [
  [/Tensor|\(M\)/, "products"],
  [/Threads|\(V\)/, "arithmetic"],
  [/loads/i, "loads"],
  [/MTE1|Device/, "moves"],
  [/stores|FIX/i, "stores"],
];
const kindOf = (engine) => ENGINE_KINDS.find(([pattern]) => pattern.test(engine))?.[1] ?? "other";

// Parts are [engine, share of the whole width].
function bar(parts) {
  const piece = ([engine, share]) =>
    element("i", { style: `width: ${100 * share}%; background: var(--${kindOf(engine)})` });
  return element("span", { className: "bar" }, parts.map(piece));
}

// Text between backquotes is code.
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", {}, part) : part));

function sourceAt(kernel, at) {
  const found = at && kernel.files[at[0]].lines.find(([number]) => number === at[1]);
  return at ? `line ${at[1]}${found ? `: ${found[1].trim()}` : ""}` : "";
}

// ---- The chosen line, which every section follows ----

let chosen = null;
let redraws = [];
const keyOf = (at) => (at ? at.join(":") : "");
const isChosen = (at) => Boolean(at) && keyOf(at) === chosen;

function choose(at, reveals = false) {
  chosen = at && (reveals || !isChosen(at)) ? keyOf(at) : null;
  redraws.forEach((redraw) => redraw());
  if (reveals) document.getElementById("source").scrollIntoView({ block: "nearest" });
}

const lineLink = (at, text = `line ${at?.[1]}`) =>
  at
    ? element(
        "a",
        { tabIndex: 0, onclick: () => choose(at, true), onkeydown: (e) => e.key === "Enter" && choose(at, true) },
        text,
      )
    : "";

function showTip(event, text) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + (event.clientY + tip.offsetHeight + 24 > innerHeight ? -tip.offsetHeight - 8 : 18)}px`;
}

// ---- Plots ----

// A canvas as wide as its place. `draw(pen, width)` returns what describes a point, as {text, at}.
function plot(height, label, draw) {
  const canvas = element("canvas", { className: "plot", role: "img", ariaLabel: label, style: `height: ${height}px` });
  let describe = () => null;
  canvas.redraw = () => {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px Inter, system-ui, sans-serif", textBaseline: "middle" });
    describe = draw(pen, canvas.clientWidth);
  };
  canvas.onmousemove = (event) => showTip(event, describe(event.offsetX, event.offsetY)?.text);
  canvas.onmouseleave = (event) => showTip(event, null);
  canvas.onclick = (event) => canvas.wasDragged || choose(describe(event.offsetX, event.offsetY)?.at);
  redraws.push(canvas.redraw);
  return canvas;
}

function box(pen, colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

// Nothing if it needs more than `room`.
function label(pen, text, x, y, colour, align = "left", room = Infinity) {
  if (room < 8 || pen.measureText(text).width > room) return false;
  Object.assign(pen, { fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
  return true;
}
