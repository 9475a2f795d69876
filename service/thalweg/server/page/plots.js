// Line plots of the last three minutes at most.

const PLOT = { left: 46, top: 6, bottom: 18, shortest: 30_000, longestGap: 5000 };

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((multiple) => power * multiple >= value);
}

// Stretches of points with no long gap between them.
function stretches(points) {
  const found = [];
  for (const [at, point] of points.entries()) {
    if (at === 0 || point.time - points[at - 1].time > PLOT.longestGap) found.push([]);
    found.at(-1).push(point);
  }
  return found;
}

function drawPlot(svg, history, fields, label) {
  const { width, height } = svg.getBoundingClientRect();
  const end = history.at(-1)?.time ?? 0;
  const span = Math.max(PLOT.shortest, end - (history[0]?.time ?? 0));
  const top = roundedUp(Math.max(2, ...history.flatMap((point) => fields.map((field) => point[field] ?? 0))));
  const x = (time) => width - 1 - ((end - time) / span) * (width - 1 - PLOT.left);
  const y = (value) => PLOT.top + (1 - value / top) * (height - PLOT.top - PLOT.bottom);

  const parts = [0, top / 2, top].flatMap((value) => [
    draw("line", { class: "grid", x1: PLOT.left, x2: width, y1: y(value), y2: y(value) }),
    draw("text", { x: PLOT.left - 6, y: y(value) + 3.5, "text-anchor": "end" }, value ? label(value) : "0"),
  ]);
  parts.push(
    draw("text", { x: PLOT.left, y: height - 2 }, `${Math.round(span / 1000)} s ago`),
    draw("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
  );
  for (const [index, field] of fields.entries()) {
    for (const points of stretches(history.filter((point) => point[field] !== null))) {
      const line = `M${points.map((point) => `${x(point.time)} ${y(point[field])}`).join("L")}h0`;
      if (index === 0) parts.push(draw("path", { class: "area a", d: `${line}V${y(0)}H${x(points[0].time)}Z` }));
      parts.push(draw("path", { class: `curve ${"ab"[index]}`, d: line }));
    }
  }
  svg.replaceChildren(...parts);
}
