// The topology, from left to right. Steps come each after its inputs.

const BOX = { narrowest: 168, widest: 220, height: 112, gap: 32, rowGap: 22, top: 10 };

function place(steps) {
  const places = new Map();
  const taken = new Set();
  for (const step of steps) {
    const inputs = step.inputs.map((input) => places.get(input.step));
    const column = Math.max(-1, ...inputs.map((input) => input.column)) + 1;
    const nearest = inputs.find((input) => input.column === column - 1);
    let row = nearest ? nearest.row : 0;
    while (taken.has(`${column},${row}`)) row += 1;
    taken.add(`${column},${row}`);
    places.set(step.id, { column, row });
  }
  return places;
}

function stepBox(step, isSlowest) {
  const lost = [[step.late, "late"], [step.dropped, "dropped"], [step.dead_lettered, "dead-lettered"]]
    .filter(([count]) => count)
    .map(([count, what]) => ` · ${amount(count)} ${what}`);
  const named = step.id !== `${step.kind}-${step.id.split("-").at(-1)}`;
  const box = make(
    "div",
    `step${step.stateful ? " stateful" : ""}${isSlowest ? " slowest" : ""}`,
    make("p", "kind", step.kind, ...lost),
    make("p", "title", named ? step.id : step.topic ?? step.site),
    make("p", "", `${amount(step.in_per_second)} in · ${amount(step.out_per_second)} out`),
    make("p", "quiet", `p50 ${duration(step.latency?.p50)} · p99 ${duration(step.latency?.p99)}`),
    meter(step.share),
    isSlowest ? make("span", "badge", "slowest") : null,
  );
  box.dataset.step = step.id;
  box.title = `${step.id} at ${step.site}\nmean ${duration(step.latency?.mean)}, p95 ${duration(step.latency?.p95)}${lost.join("")}`;
  return box;
}

// An edge that skips columns runs in the gap under its row, so that it passes behind no box.
function edgePath(from, to, width) {
  const [x1, y1, x2, y2] = [from.x + width, from.y + BOX.height / 2, to.x, to.y + BOX.height / 2];
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2} ${ya} ${(xa + xb) / 2} ${yb} ${xb} ${yb}`;
  const lane = from.y + BOX.height + BOX.rowGap / 3;
  const way = x2 - x1 > 2 * BOX.gap
    ? `${bend(x1, y1, x1 + BOX.gap, lane)}H${x2 - BOX.gap}${bend(x2 - BOX.gap, lane, x2, y2)}`
    : bend(x1, y1, x2, y2);
  return `M${x1} ${y1}${way}m-5 -4l5 4l-5 4`;
}

function drawGraph(graph, steps, slowest) {
  const places = place(steps);
  const count = (axis) => Math.max(...[...places.values()].map((each) => each[axis])) + 1;
  const fitting = (graph.parentElement.clientWidth + BOX.gap) / count("column") - BOX.gap;
  const width = Math.floor(Math.max(BOX.narrowest, Math.min(BOX.widest, fitting)));
  for (const each of places.values()) {
    each.x = each.column * (width + BOX.gap);
    each.y = BOX.top + each.row * (BOX.height + BOX.rowGap);
  }
  const edges = draw("svg", { "aria-hidden": "true" });
  const boxes = steps.map((step) => {
    const here = places.get(step.id);
    for (const input of step.inputs) {
      const line = input.side ? "side" : step.topic && step.kind !== "sink" ? "shuffle" : "";
      const flowing = step.in_per_second ? "flowing" : "";
      edges.append(draw("path", { class: `edge ${line} ${flowing}`, d: edgePath(places.get(input.step), here, width) }));
    }
    const box = stepBox(step, step.id === slowest);
    Object.assign(box.style, { left: `${here.x}px`, top: `${here.y}px`, width: `${width}px`, height: `${BOX.height}px` });
    return box;
  });
  graph.style.width = `${count("column") * (width + BOX.gap) - BOX.gap}px`;
  graph.style.height = `${count("row") * (BOX.height + BOX.rowGap)}px`;
  graph.replaceChildren(edges, ...boxes);
}
