// Numbers and times in words. A figure that is not known is a dash, and never 0.

const UNKNOWN = "–";
const isKnown = (value) => value !== null && value !== undefined;
const orUnknown = (format) => (value) => (isKnown(value) ? format(value) : UNKNOWN);
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

const amount = orUnknown(new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format);
const whole = orUnknown(new Intl.NumberFormat("en").format);
const percent = orUnknown((share) => `${Math.round(share * 100)}%`);
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

const TIME_UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
  [1, "ms"],
  [0.001, "µs"],
];

const duration = orUnknown((milliseconds) => {
  const [scale, unit] =
    TIME_UNITS.find(([each]) => milliseconds >= each * (each > 1000 ? 10 : 0.9995)) ?? TIME_UNITS.at(-1);
  return milliseconds ? `${amount(milliseconds / scale)}\u00a0${unit}` : "0\u00a0ms";
});

// A duration in whole units, of a second at least.
const roughly = orUnknown((milliseconds) => {
  const [scale, unit] = TIME_UNITS.find(([each]) => each === 1000 || milliseconds >= 2 * each);
  return `${Math.max(0, Math.round(milliseconds / scale))}\u00a0${unit}`;
});

const size = orUnknown((bytes) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

function moment(time) {
  if (!isKnown(time)) return "none yet";
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "the end of time" : date.toISOString().replace(/T(.*)\..*/, " $1 UTC");
}

// Such as "0–3, 7" for ascending numbers.
function ranges(numbers) {
  const firsts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const lasts = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return firsts.map((first, at) => (first === lasts[at] ? first : `${first}–${lasts[at]}`)).join(", ");
}
