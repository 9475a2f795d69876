// Where the steps of the topology go. A step's rank is its distance from the sources, and its lane is its place beside
// the others of that rank.

// Steps come each after its inputs. No more lanes are used than the fullest rank needs.
function placeSteps(steps) {
  const places = new Map();
  const ranks = [];
  for (const step of steps) {
    const rank = Math.max(-1, ...step.inputs.map((input) => places.get(input.step).rank)) + 1;
    places.set(step.id, { rank, lane: 0 });
    (ranks[rank] ??= []).push(step);
  }
  const lanes = Math.max(...ranks.map((rank) => rank.length));
  const wanted = (step) => total(step.inputs.map((input) => places.get(input.step).lane)) / (step.inputs.length || 1);
  for (const rank of ranks) {
    let free = 0;
    for (const [at, step] of rank.toSorted(byKeys(wanted)).entries()) {
      const lane = Math.min(Math.max(free, Math.floor(wanted(step))), lanes - rank.length + at);
      places.get(step.id).lane = lane;
      free = lane + 1;
    }
  }
  return { places, ranks: ranks.length, lanes };
}

// The path from one box to another, with an arrowhead. An edge that skips ranks runs in the gap beside its lane, so
// that it passes behind no box.
function edgePath(fromBox, toBox, isDownward, gap) {
  // `u` runs along the flow, and `v` across it.
  const sides = ({ offsetLeft: x, offsetTop: y, offsetWidth: width, offsetHeight: height }) =>
    isDownward
      ? { start: y, end: y + height, v: x + width / 2, half: width / 2 }
      : { start: x, end: x + width, v: y + height / 2, half: height / 2 };
  const point = (u, v) => (isDownward ? `${v} ${u}` : `${u} ${v}`);
  const bend = (ua, va, ub, vb) => `C${point((ua + ub) / 2, va)} ${point((ua + ub) / 2, vb)} ${point(ub, vb)}`;
  const [from, to] = [sides(fromBox), sides(toBox)];
  const aside = from.v + (to.v < from.v ? -1 : 1) * (from.half + gap.lanes / 2);
  const [turn, tip] = [to.start - gap.ranks, to.start - 5];
  const leave = bend(from.end, from.v, from.end + gap.ranks, aside);
  const detour = `${leave}L${point(turn, aside)}${bend(turn, aside, tip, to.v)}`;
  const way = turn - from.end > gap.ranks ? detour : bend(from.end, from.v, tip, to.v);
  const head = `M${point(tip, to.v - 4)}L${point(to.start, to.v)}L${point(tip, to.v + 4)}`;
  return `M${point(from.end, from.v)}${way}L${point(to.start, to.v)}${head}`;
}
