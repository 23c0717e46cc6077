// The charts of memory, transfers and stalls, which share one axis of time.

const valuesOf = (series) =>
  series && Float64Array.from(series.values, (each) => each * series.unit);
const layer = (name, colour, series, more) => ({ name, colour, values: valuesOf(series), ...more });
const sum = (layers, bin) => layers.reduce((total, each) => total + each.values[bin], 0);

// Three ways to make one value for each layer from the bins that a point covers.
function atPeak(layers, bins) {
  const best = bins.reduce((a, b) => (sum(layers, b) > sum(layers, a) ? b : a));
  return layers.map(({ values }) => values[best]);
}

function outline(layers, bins) {
  const top = (count) => Math.max(...bins.map((bin) => sum(layers.slice(0, count), bin)));
  return layers.map((_, at) => top(at + 1) - top(at));
}

const mean = (layers, bins) =>
  layers.map(({ values }) => bins.reduce((total, bin) => total + values[bin], 0) / bins.length);

const charts = [
  {
    title: "Tensors by class",
    height: 170,
    text: size,
    merge: atPeak,
    layers: [...CLASSES].map(([name, colour]) =>
      layer(spoken(name), colour, details.classes.find((each) => each.name === name).series),
    ),
  },
  {
    title: "Tensors by tier",
    height: 150,
    text: size,
    merge: outline,
    layers: details.tiers.map((each, at) => layer(each.name, TIERS[at], each.series)),
    limit: moved && layer(details.capacity.name, RED, details.capacity.series, { dashed: true }),
  },
  {
    title: "Transfers",
    height: 92,
    merge: mean,
    text: (rate, power) => `${size(rate, power)}/s`,
    layers: [layer("read", BLUE, details.read), layer("written", ORANGE, details.written)],
  },
  {
    title: "Share of time stalled",
    height: 62,
    merge: mean,
    text: percent,
    top: 1,
    layers: [layer("stalled", RED, details.stalled)],
  },
]
  .map((chart) => ({ ...chart, layers: chart.layers.filter((each) => each.values) }))
  .filter((chart) => chart.layers.length > 0);

const timeline = byId("timeline");
const axis = element("canvas");
const binSeconds = (report.seconds || 1e-6) / details.bins;
let view = { from: 0, to: details.bins };
const plotWidth = () => Math.max(timeline.clientWidth - LEFT - RIGHT, 1);
const binAt = (x) => view.from + ((view.to - view.from) * x) / plotWidth();

// The values to show for the pixel at `x`, one for each layer.
function sample(chart, x) {
  // Transfers come in bursts, so means over a single pixel would be a comb.
  const width = chart.merge === mean ? 4 : 1;
  const left = x - (x % width);
  const first = Math.min(Math.floor(binAt(left)), details.bins - 1);
  const end = Math.min(Math.max(Math.floor(binAt(left + width) + 1e-6), first + 1), details.bins);
  const bins = Array.from({ length: end - first }, (_, at) => first + at);
  return chart.merge(chart.layers, bins);
}

function drawChart(chart, times) {
  const pen = surface(chart.canvas, chart.height);
  const width = plotWidth();
  const stacks = Array.from({ length: width }, (_, x) => {
    let total = 0;
    return sample(chart, x).map((value) => (total += value));
  });
  const highest = Math.max(...stacks.map((stack) => stack.at(-1)), 1);
  const top = chart.top ?? highest * 1.04;
  const floor = chart.height - 7;
  const y = (value) => floor - ((floor - 8) * value) / top;

  const power = powerOf(top);
  for (const value of ticks(0, top, chart.height / 30, 1024 ** power).values) {
    line(
      pen,
      [
        [LEFT, y(value)],
        [LEFT + width, y(value)],
      ],
      GRID,
    );
    label(pen, value === 0 ? "0" : chart.text(value, power), LEFT - 8, y(value), "right");
  }
  for (const [, x] of times)
    line(
      pen,
      [
        [x, 8],
        [x, floor],
      ],
      GRID,
    );
  for (let at = chart.layers.length - 1; at >= 0; --at) {
    pen.beginPath();
    pen.moveTo(LEFT, floor);
    stacks.forEach((stack, x) => {
      pen.lineTo(LEFT + x, y(stack[at]));
      pen.lineTo(LEFT + x + 1, y(stack[at]));
    });
    pen.lineTo(LEFT + width, floor);
    pen.fillStyle = chart.layers[at].colour;
    pen.fill();
  }
  if (!chart.limit?.values) return;
  const limits = stacks.map((_, x) => [LEFT + x, chart.limit.values[Math.floor(binAt(x))]]);
  line(
    pen,
    limits.filter(([, value]) => value > 0).map(([x, value]) => [x, y(value)]),
    chart.limit.colour,
    1.5,
    true,
  );
}

function drawTimeline() {
  const [from, to] = [view.from * binSeconds, view.to * binSeconds];
  const { step, values } = ticks(from, to, Math.max(plotWidth() / 80, 1), TIME.seconds);
  const times = values.map((time) => [time, LEFT + ((time - from) / (to - from)) * plotWidth()]);
  for (const chart of charts) drawChart(chart, times);
  const pen = surface(axis, 18);
  for (const [time, x] of times) {
    label(pen, moment(time, step), x, 9, x > LEFT + plotWidth() - 20 ? "right" : "center");
  }
}

function zoom(middle, span) {
  const kept = Math.min(Math.max(span, 32), details.bins);
  const from = Math.min(Math.max(middle - kept / 2, 0), details.bins - kept);
  view = { from, to: from + kept };
  byId("earlier").disabled = view.from === 0;
  byId("later").disabled = view.to === details.bins;
  byId("closer").disabled = kept === 32;
  byId("further").disabled = byId("whole").disabled = kept === details.bins;
  drawTimeline();
}

function describeMoment(x) {
  const lines = [
    element("h3", "", moment(binAt(x) * binSeconds, (binAt(1) - binAt(0)) * binSeconds)),
  ];
  for (const chart of charts) {
    const values = sample(chart, x);
    const rows = chart.layers.map((each, at) => tipRow(key(each), chart.text(values[at])));
    lines.push(element("h3", "", chart.title), ...rows.reverse());
  }
  return lines;
}

function showTimeline() {
  for (const chart of charts) {
    chart.canvas = element("canvas");
    Object.assign(chart.canvas, { role: "img", ariaLabel: chart.title });
    const keys = [...chart.layers, chart.limit].filter((each) => each?.values).map(key);
    byId("charts").append(
      element("div", "legend", element("h3", "", chart.title), ...keys),
      chart.canvas,
    );
  }
  byId("charts").append(
    charts.length > 0 ? axis : element("p", "", "The trace has no large tensors."),
  );

  const shift = (by, scale) => () => {
    const span = view.to - view.from;
    zoom(view.from + span * (0.5 + by), span * scale);
  };
  byId("earlier").onclick = shift(-0.5, 1);
  byId("later").onclick = shift(0.5, 1);
  byId("closer").onclick = shift(0, 0.5);
  byId("further").onclick = shift(0, 2);
  byId("whole").onclick = timeline.ondblclick = shift(0, details.bins);

  let anchor = null;
  const [cursor, selection] = [byId("cursor"), byId("selection")];
  const placeOf = (event) =>
    Math.min(
      Math.max(Math.floor(event.clientX - timeline.getBoundingClientRect().left - LEFT), 0),
      plotWidth() - 1,
    );
  timeline.onpointerdown = (event) => {
    if (event.button !== 0) return;
    anchor = placeOf(event);
    timeline.setPointerCapture(event.pointerId);
  };
  timeline.onpointermove = (event) => {
    const x = placeOf(event);
    cursor.hidden = false;
    cursor.style.left = `${LEFT + x}px`;
    showTip(event, describeMoment(x));
    selection.hidden = anchor === null;
    selection.style.left = `${LEFT + Math.min(anchor, x)}px`;
    selection.style.width = `${Math.abs(anchor - x)}px`;
  };
  timeline.onpointerleave = timeline.onpointercancel = () => {
    anchor = null;
    cursor.hidden = selection.hidden = byId("tip").hidden = true;
  };
  timeline.onpointerup = (event) => {
    const x = placeOf(event);
    if (anchor !== null && Math.abs(x - anchor) > 4) {
      zoom(binAt((x + anchor) / 2), Math.abs(binAt(x) - binAt(anchor)));
    }
    timeline.onpointerleave();
  };
  zoom(0, details.bins);
}

showTimeline();
addEventListener("resize", drawTimeline);
