// A figure is current, or it is shown as old or unknown.

const OLD_AFTER = 3000;

const isOld = (age) => age > OLD_AFTER;
const ageTag = (age) => isOld(age) && make("span", "age", `${roughly(age)} old`);

// Greys a card's figures if they are old, and gives their age beside its heading.
function showAge(cardId, age) {
  byId(cardId).classList.toggle("old", isOld(age));
  patch(byId(cardId).querySelector(".aged"), ageTag(age));
}

// A step's rates and share cannot be null in the status, which marks them as unknown instead.
function withUnknownRates(status) {
  const unknown = { in_per_second: null, out_per_second: null, share: null };
  return { ...status, steps: status.steps.map((step) => (step.figures_known ? step : { ...step, ...unknown })) };
}
