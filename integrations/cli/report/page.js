"use strict";
// The summary, and what the other scripts share: page.cc joins them into one. They draw the figures
// of figures.cc. Text from the trace only ever becomes a text node.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const details = report.details;
const moved = report.read + report.written > 0;

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
const [BLUE, SKY, GREEN, YELLOW, ORANGE, RED, PURPLE] = [
  "#0072b2",
  "#56b4e9",
  "#009e73",
  "#f0e442",
  "#e69f00",
  "#d55e00",
  "#cc79a7",
];
const [MUTED, GREY, GRID] = ["#586574", "#aab3bd", "#e9ecf0"];
// The steadiest is at the bottom of the stack.
const CLASSES = new Map([
  ["parameter", BLUE],
  ["optimizer_state", SKY],
  ["cached", YELLOW],
  ["unknown", GREY],
  ["gradient", GREEN],
  ["activation", ORANGE],
  ["temporary", PURPLE],
]);
const TIERS = ["#3b4f66", YELLOW, "#b5c7d8", SKY, GREEN, ORANGE, PURPLE, GREY];
const [LEFT, RIGHT] = [80, 10];

// ---- Text

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const rounded = (value) => Number(value.toPrecision(value >= 999.5 ? 4 : 3)).toLocaleString("en");
const count = (value) => value.toLocaleString("en");
const percent = (share) => `${(share * 100).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
const spoken = (name) => name.replace("_", " ");
const powerOf = (bytes) => Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);

function size(bytes, power = powerOf(bytes)) {
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

function duration(seconds) {
  if (seconds >= 3600) return `${rounded(seconds / 3600)} h`;
  if (seconds >= 600) return `${rounded(seconds / 60)} min`;
  return seconds >= 1 || seconds === 0 ? `${rounded(seconds)} s` : `${rounded(seconds * 1e3)} ms`;
}

const TIME = [
  { name: "h", seconds: 3600, from: 3 * 3600 },
  { name: "min", seconds: 60, from: 600 },
  { name: "s", seconds: 1, from: 0 },
].find((unit) => report.seconds >= unit.from);

// Precise enough to tell apart moments that are `step` apart.
function moment(seconds, step) {
  const digits = Math.min(Math.max(Math.ceil(-Math.log10(step / TIME.seconds) - 1e-9), 0), 9);
  return `${(seconds / TIME.seconds).toFixed(digits)} ${TIME.name}`;
}

function key({ name, colour, dashed }) {
  const swatch = element("i", dashed ? "swatch dashed" : "swatch");
  swatch.style[dashed ? "color" : "background"] = colour;
  return element("span", "", swatch, name);
}

const tipRow = (label, value) => element("div", "", label, element("span", "", value));

function showTip(event, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines);
  tip.hidden = false;
  const fits = event.clientX + 16 + tip.offsetWidth < document.documentElement.clientWidth;
  tip.style.left = `${Math.max(event.clientX + (fits ? 16 : -16 - tip.offsetWidth), 0)}px`;
  tip.style.top = `${Math.max(Math.min(event.clientY, innerHeight - tip.offsetHeight - 8), 0)}px`;
}

function showSummary() {
  document.title = `${report.trace} · Tierline report`;
  byId("trace").textContent = report.trace;
  byId("about").textContent = [
    duration(report.seconds),
    `${count(report.steps)} ${report.steps === 1 ? "step" : "steps"}`,
    report.step_seconds && `${duration(report.step_seconds)} a step`,
    `${count(report.events)} events`,
  ]
    .filter(Boolean)
    .join(" · ");

  const note = (text) => byId("notes").append(element("p", "note", text));
  if (report.cut_short) {
    note("The trace is cut short, as when its job was killed. This ends at its last whole record.");
  }
  if (report.version === 1) {
    note(
      "This trace has format version 1, which holds no transfers, stalls or module names. " +
        "Its time leaves stalls out.",
    );
  }

  const figure = (title, value, detail) =>
    byId("figures").append(
      element(
        "div",
        "",
        element("dt", "", title),
        element("dd", "value", value),
        element("dd", "detail", detail),
      ),
    );
  figure(
    "Tensors at their peak",
    size(report.peak),
    report.peak_in_dram === null ? "" : `up to ${size(report.peak_in_dram)} in DRAM`,
  );
  if (report.budget !== null) figure("Budget", size(report.budget), "for the whole job");
  if (report.version > 1) {
    figure(
      "Stalled",
      duration(report.stalled_seconds),
      `${percent(report.stalled_seconds / (report.seconds || 1))} of the run`,
    );
    figure(
      "Moved",
      moved ? size(report.read + report.written) : "Nothing",
      moved ? `${size(report.written)} of it written` : "it all fitted",
    );
  }
  if (report.curve) {
    figure("Recommended budget", size(report.curve.recommended_ram), "for 95% speed, simulated");
  }
}

// ---- Drawing

// A cleared context that counts in CSS pixels.
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  pen.lineJoin = "round";
  return pen;
}

function label(pen, text, x, y, align, colour = MUTED) {
  Object.assign(pen, { fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
}

function line(pen, points, colour, width = 1, dashed = false) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.setLineDash(dashed ? [5, 4] : []);
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

// At most about `most` round multiples of `unit`.
function ticks(from, to, most, unit = 1) {
  const rough = (to - from) / most / unit;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((each) => each * decade >= rough) * decade * unit;
  const values = [];
  for (let at = Math.ceil(from / step); at * step <= to; ++at) values.push(at * step);
  return { step, values };
}

showSummary();
