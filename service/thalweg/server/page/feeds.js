// The latest dead letters and the hottest keys. They hold users' data, so each has a route that the app has to expose.

const FEED_EVERY = 3000;
const HOTTEST = 5;
const LONGEST_HOT_KEY = 64;

// Keeps a card up to date with a route. While that fails, the last answer stays, marked as old.
class Feed {
  #isAsking = false;
  #askedAt = -Infinity;
  #heardAt = null;
  #error = null;

  // The card has the route's name as its id. `render` gives the elements for the route's JSON.
  constructor(route, render) {
    Object.assign(this, { route, render, card: byId(route) });
  }

  // Call it every second.
  tick() {
    if (!this.#isAsking && Date.now() - this.#askedAt >= FEED_EVERY) this.#ask();
    const age = this.#heardAt && Date.now() - this.#heardAt;
    const isStale = this.#heardAt !== null && (this.#error !== null || age > 3 * FEED_EVERY);
    this.card.querySelector(".feed").classList.toggle("old", isStale);
    patch(this.card.querySelector(".note"), this.#error, isStale && ` What is shown is ${roughly(age)} old.`);
  }

  async #ask() {
    [this.#isAsking, this.#askedAt] = [true, Date.now()];
    try {
      const answer = await ask(this.route, exactly);
      const parts = answer.exposed ? this.render(answer) : [make("p", "quiet", answer.remedy)];
      patch(
        this.card.querySelector(".feed"),
        ...answer.problems.map((problem) => make("p", "warn", problem)),
        ...parts,
      );
      [this.#heardAt, this.#error] = [Date.now(), null];
    } catch (error) {
      this.#error = error.message;
    }
    this.#isAsking = false;
  }
}

function deadLetters({ topics, letters }) {
  if (!topics.length) return [make("p", "quiet", "No source has on_error=DeadLetter(...).")];
  if (!letters.length) return [make("p", "quiet", `There are none in ${topics.join(" or ")}.`)];
  return letters.map(({ time, step, error, key, value, cut, source }) =>
    make(
      "div",
      "entry letter",
      make("p", "", make("b", "", error), cut.includes("error") && quiet(" … (cut short)")),
      make("p", "quiet", `${moment(time)} · ${step}`),
      source && make("p", "quiet", `${source.topic}, partition ${source.partition}, offset ${source.offset}`),
      make(
        "p",
        "",
        quiet("key "),
        datum(key, cut.includes("key")),
        quiet(" value "),
        datum(value, cut.includes("value")),
      ),
    ),
  );
}

// `names` has the name by which the rest of the page knows each step.
function hotKeys({ seconds, steps }, names) {
  if (!steps.length) return [make("p", "quiet", "No step keeps state by key.")];
  const columns = (store) => [
    { head: "Key", cell: (each) => listedKey(store, each, LONGEST_HOT_KEY) },
    { head: "Share", cell: (each) => meter(each.share) },
    numberColumn("±", (each) => each.margin, percent),
    numberColumn("Rows a second", (each) => each.per_second, amount),
  ];
  const period = roughly(seconds * 1000);
  const hottestFirst = steps.toSorted(byKeys((step) => -(step.keys[0]?.share ?? 0)));
  return hottestFirst.map(({ step, per_second: rate, keys, stores }) =>
    make(
      "div",
      "entry",
      make("p", "", make("b", "", names.get(step) ?? step), quiet(` · ${amount(rate)} rows a second over ${period}`)),
      keys.length
        ? make("table", "", ...tableParts(columns(stores[0]), keys.slice(0, HOTTEST)))
        : make("p", "quiet", rate ? "No key stands out." : "No rows lately."),
    ),
  );
}
