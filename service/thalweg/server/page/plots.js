// Line plots of the last three minutes at most. The right edge is always the present, and what is not known is a gap.

const PLOT = { left: 54, right: 4, top: 6, bottom: 18, shortest: 30_000, longest: 180_000, longestStep: 1500 };

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((multiple) => power * multiple >= value);
}

// Runs of points with none missing between them.
function stretches(points) {
  const found = [];
  for (const [at, point] of points.entries()) {
    if (at === 0 || point.time - points[at - 1].time > PLOT.longestStep) found.push([]);
    found.at(-1).push(point);
  }
  return found;
}

// Each of `curves` gives the value at a point of the status's history, or null. A mark is drawn at each point that `isMarked`.
function drawPlot(svg, status, now, { curves, label, isMarked = () => false }) {
  const { history } = status;
  const { width, height } = svg.getBoundingClientRect();
  const span = Math.min(PLOT.longest, Math.max(PLOT.shortest, now - (history[0]?.time ?? now)));
  const shown = history.filter((point) => now - point.time <= span);
  const series = curves.map((valueAt) =>
    shown.map((point) => ({ time: point.time, value: valueAt(point, status) })).filter(({ value }) => isKnown(value)),
  );
  const top = roundedUp(Math.max(2, ...series.flat().map(({ value }) => value)));
  const x = (time) => width - PLOT.right - ((now - time) / span) * (width - PLOT.right - PLOT.left);
  const y = (value) => PLOT.top + (1 - value / top) * (height - PLOT.top - PLOT.bottom);

  const axes = [0, top / 2, top].flatMap((value) => [
    draw("line", { class: "grid", x1: PLOT.left, x2: x(now), y1: y(value), y2: y(value) }),
    draw("text", { x: PLOT.left - 6, y: y(value) + 3.5, "text-anchor": "end" }, value ? label(value) : "0"),
  ]);
  const marks = shown
    .filter(isMarked)
    .map(({ time }) => draw("path", { class: "abort", d: `M${x(time)} ${y(0)}V${y(top)}` }));
  const paths = series.flatMap((known, index) =>
    stretches(known).flatMap((points) => {
      const line = `M${points.map((point) => `${x(point.time)} ${y(point.value)}`).join("L")}h0`;
      const area = index === 0 ? [draw("path", { class: "area a", d: `${line}V${y(0)}H${x(points[0].time)}Z` })] : [];
      return [
        ...area,
        draw("path", { class: `curve ${"ab"[index]} ${classes({ lone: points.length === 1 })}`, d: line }),
      ];
    }),
  );
  svg.replaceChildren(
    ...axes,
    draw("text", { x: PLOT.left, y: height - 2 }, `${roughly(span)} ago`),
    draw("text", { x: x(now), y: height - 2, "text-anchor": "end" }, "now"),
    ...marks,
    ...paths,
  );
}
