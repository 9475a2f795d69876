// A figure is current, or it is shown as old or unknown.

const OLD_AFTER = 3000;

const isOld = (age) => age > OLD_AFTER;
const ageTag = (age) => isOld(age) && make("span", "age", `${roughly(age)} old`);

const partialTag = (isPartial) => isPartial && make("span", "age", "only the workers that report");
const oldestReport = (workers) => Math.max(0, ...workers.map((worker) => worker.age));

// Greys a card's figures if they are old, and says beside its heading how old, and whether they leave a worker out.
function showAge(cardId, age, isPartial = false) {
  byId(cardId).classList.toggle("old", isOld(age));
  patch(byId(cardId).querySelector(".aged"), ageTag(age), partialTag(isPartial));
}

// A step's rates and share cannot be null in the status, which marks them as unknown instead.
function withUnknownRates(status) {
  const unknown = { in_per_second: null, out_per_second: null, share: null };
  return { ...status, steps: status.steps.map((step) => (step.figures_known ? step : { ...step, ...unknown })) };
}
