// The topology. It runs from left to right, or downward if that lets its text be larger.

const GRAPH = { narrowest: 184, widest: 250, gap: { ranks: 34, lanes: 18 }, smallestAcross: 0.82 };

// A step without a name is known by its topic, or by its place in the code.
const stepName = (step) =>
  step.id === `${step.kind}-${step.id.split("-").at(-1)}` ? (step.topic ?? step.site) : step.id;

// A click on it shows the step in the graph.
const revealButton = (step) => withAttributes(make("button", "plain", stepName(step)), { "data-reveal": step.id });

// Lets a line break before a dot, a colon or an underscore, and not only at a hyphen.
const breakable = (name) => name.split(/(?=[.:_])/).flatMap((part) => [part, make("wbr", "")]);

function stepBox(step, isSlowest) {
  const lost = [
    [step.late, "late"],
    [step.dropped, "dropped"],
    [step.dead_lettered, "dead-lettered"],
  ]
    .filter(([count]) => count)
    .map(([count, what]) => `${amount(count)} ${what}`);
  const box = make(
    "div",
    classes({ step: true, stateful: step.stateful, slowest: isSlowest }),
    make("div", "top", make("p", "kind", step.kind), meter(step.share)),
    make("p", "title", ...breakable(stepName(step))),
    make("p", "detail", `${amount(step.in_per_second)} in · ${amount(step.out_per_second)} out`),
    make("p", "detail quiet", `p50\u00a0${duration(step.latency?.p50)} · p99\u00a0${duration(step.latency?.p99)}`),
    lost.length && make("p", "detail warn", lost.join(" · ")),
    isSlowest && make("span", "badge", "slowest"),
  );
  return withAttributes(box, { "data-step": step.id, title: `${step.id} at ${step.site}`, tabindex: -1 });
}

class Graph {
  #status = null;
  #pointedAt = null;
  zoom = new Zoom(byId("frame"), () => this.show(this.#status));

  constructor() {
    byId("zoom-in").addEventListener("click", () => this.zoom.to(this.zoom.scale * ZOOM.step));
    byId("zoom-out").addEventListener("click", () => this.zoom.to(this.zoom.scale / ZOOM.step));
    byId("zoom-fit").addEventListener("click", () => this.zoom.to(null));
    addEventListener("click", ({ target }) => this.#reveal(target.dataset?.reveal));
    byId("topology").addEventListener("pointerover", ({ target }) => {
      const id = target.closest(".step")?.dataset.step ?? null;
      if (id === this.#pointedAt) return;
      this.#pointedAt = id;
      this.show(this.#status);
    });
  }

  show(status) {
    this.#status = status;
    const { places, ranks, lanes } = placeSteps(status.steps);
    const isDownward = this.#arrange(ranks, lanes);
    patch(
      byId("boxes"),
      ...status.steps.map((step) => {
        const { rank, lane } = places.get(step.id);
        const box = stepBox(step, step.id === status.slowest_step);
        box.style.gridArea = isDownward ? `${rank + 1} / ${lane + 1}` : `${lane + 1} / ${rank + 1}`;
        return box;
      }),
    );
    this.zoom.apply();
    // Boxes grow to hold whole names, so the edges can only be drawn once the browser has laid those out.
    if (!byId("boxes").hasAttribute("data-paused")) this.#drawEdges(status.steps, isDownward);
  }

  #reveal(id) {
    const box = this.#boxes().get(id);
    if (box) this.zoom.reveal(box);
  }

  #boxes() {
    return new Map([...byId("boxes").children].map((box) => [box.dataset.step, box]));
  }

  // Sizes the columns, and returns whether the graph runs downward.
  #arrange(ranks, lanes) {
    const { narrowest, widest, gap, smallestAcross } = GRAPH;
    const room = byId("frame").offsetWidth;
    const isDownward = lanes < ranks && room < smallestAcross * ranks * (narrowest + gap.ranks);
    const [columns, between, below] = isDownward ? [lanes, gap.lanes, gap.ranks] : [ranks, gap.ranks, gap.lanes];
    const width = Math.floor(
      Math.max(narrowest, Math.min(widest, (room + between - 2 * gap.lanes) / columns - between)),
    );
    Object.assign(byId("boxes").style, { gridAutoColumns: `${width}px`, gap: `${below}px ${between}px` });
    return isDownward;
  }

  #drawEdges(steps, isDownward) {
    const boxes = this.#boxes();
    patch(
      byId("edges"),
      ...steps.flatMap((step) =>
        step.inputs.map((input) =>
          draw("path", {
            class: classes({
              edge: true,
              side: input.side,
              shuffle: step.topic && step.kind !== "sink",
              flowing: step.in_per_second,
              traced: [step.id, input.step].includes(this.#pointedAt),
            }),
            d: edgePath(boxes.get(input.step), boxes.get(step.id), isDownward, GRAPH.gap),
          }),
        ),
      ),
    );
  }
}
