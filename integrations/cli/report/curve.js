// Speed against budget.

const curve = report.curve;
const SIMULATED = { name: "simulated", colour: BLUE };
const BOUND = { name: "the most that the link allows", colour: GREY, dashed: true };
const speedOf = (step) => (step > 0 ? Math.min(curve.ideal_step_seconds / step, 1) : 1);

function drawCurve() {
  if (!curve) return;
  const canvas = byId("curve");
  const pen = surface(canvas, 220);
  const [right, floor] = [canvas.clientWidth - RIGHT - 16, 194];
  const top = Math.max(curve.recommended_ram, ...curve.points.map((each) => each.ram), 1) * 1.03;
  const x = (ram) => LEFT + ((right - LEFT) * ram) / top;
  const y = (speed) => floor - (floor - 12) * speed;
  for (const speed of [0, 0.25, 0.5, 0.75, 1]) {
    line(
      pen,
      [
        [LEFT, y(speed)],
        [right, y(speed)],
      ],
      GRID,
    );
    label(pen, percent(speed), LEFT - 8, y(speed), "right");
  }
  const power = powerOf(top / 2);
  for (const ram of ticks(0, top, Math.max((right - LEFT) / 80, 1), 1024 ** power).values) {
    label(pen, ram === 0 ? "0" : size(ram, power), x(ram), floor + 15, "center");
  }
  // The labels face away from each other, unless one would leave the chart.
  const mark = (ram, text, colour, height, other) => {
    line(
      pen,
      [
        [x(ram), y(0)],
        [x(ram), y(1)],
      ],
      colour,
    );
    const side = x(ram) > right - 90 || (ram < other && x(ram) > LEFT + 100) ? -1 : 1;
    label(pen, text, x(ram) + 6 * side, y(height), side < 0 ? "right" : "left", colour);
  };
  const marked = report.budget !== null && report.budget < top;
  if (marked) mark(report.budget, "this run", MUTED, 0.06, curve.recommended_ram);
  mark(curve.recommended_ram, "recommended", RED, 0.17, marked ? report.budget : 0);

  const path = (field) => curve.points.map((each) => [x(each.ram), y(speedOf(each[field]))]);
  line(pen, path("bound_seconds"), BOUND.colour, 2, true);
  line(pen, path("step_seconds"), SIMULATED.colour, 2.5);
  pen.fillStyle = SIMULATED.colour;
  for (const point of path("step_seconds")) {
    pen.beginPath();
    pen.arc(...point, 3.5, 0, 2 * Math.PI);
    pen.fill();
  }

  canvas.onpointerleave = () => (byId("tip").hidden = true);
  canvas.onpointermove = (event) => {
    const distance = (point) => Math.abs(x(point.ram) - event.offsetX);
    const point = curve.points.toSorted((a, b) => distance(a) - distance(b))[0];
    if (!point) return;
    const step = (seconds) => `${duration(seconds)} a step, ${percent(speedOf(seconds))}`;
    showTip(event, [
      element("h3", "", `Budget of ${size(point.ram)}`),
      tipRow(key(SIMULATED), step(point.step_seconds)),
      tipRow(key(BOUND), step(point.bound_seconds)),
    ]);
  };
}

function showCurve() {
  byId("budget").hidden = !curve;
  byId("no-curve").hidden = Boolean(curve);
  if (!curve) return;
  byId("curve-legend").append(
    element("h3", "", "Share of the speed with no limit"),
    key(SIMULATED),
    key(BOUND),
  );
  byId("advice").append(
    element("p", "", "The least budget for 95% speed"),
    element("div", "value", size(curve.recommended_ram)),
    element("code", "", `tierline run --ram ${report.ram_option} -- COMMAND`),
    element(
      "p",
      "",
      `With no limit, a step takes ${duration(curve.ideal_step_seconds)}. ` +
        `The disk is taken to move ${size(curve.link_speed)}/s, ` +
        (curve.link_measured ? "as it did in this run." : "which this run did not measure.") +
        " For another, give --spill-rate.",
    ),
  );
  if (report.caveat) byId("advice").append(element("p", "note", report.caveat));
  drawCurve();
}

showCurve();
addEventListener("resize", drawCurve);
