// Looks up a key of an exposed store, or browses the store a page at a time.

const KEYS_A_PAGE = 25;
const LONGEST_BROWSED_KEY = 200;
const MOST_REMEMBERED = 500;

// The encoded form of each key that was listed lately, by the text that stood for it.
const listedKeys = new Map();

// A field of one line cannot hold a line break.
const asTyped = (key) => spelledOut(asText(key)).replaceAll("\n", "\\n").replaceAll("\r", "\\r");

// A key that a route has listed. If `store` is given, a click looks it up there, or browses from it if it is cut.
function listedKey(store, { key, cut, encoded_key: encoded, encoded_start: start }, longest) {
  const [text, drawn] = [asTyped(key), datum(key, cut, longest)];
  if (isKnown(encoded)) {
    listedKeys.delete(text);
    listedKeys.set(text, encoded);
    if (listedKeys.size > MOST_REMEMBERED) listedKeys.delete(listedKeys.keys().next().value);
  }
  if (!store || !isKnown(encoded ?? start)) return drawn;
  const data = { "data-store": store, "data-text": text, [cut ? "data-start" : "data-key"]: encoded ?? start };
  return withAttributes(make("button", "plain key", drawn), { ...data, title: cut ? "Browse from it" : "Look it up" });
}

// Whether From is later than To. The route takes that, and leaves out windows without a word.
function isBackward({ from = "", to = "" }) {
  const time = (text) =>
    /^-?\d+( ms)?$/.test(text) ? parseInt(text) : Date.parse(text.replace(/ ?UTC$/, "Z").replace(" ", "T"));
  return time(from) > time(to);
}

const rangeWarning = (range) =>
  isBackward(range) && make("p", "warn", "From is later than To, so windows are left out. Swap the two.");

class Stores {
  #stores = [];
  #answer = new Answer(byId("answer"));

  constructor() {
    byId("lookup").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#lookUp();
    });
    byId("browse").addEventListener("click", () => this.#browse(this.#range(), [{ start: byId("key").value }]));
    byId("store").addEventListener("change", () => this.#storeChanged());
    addEventListener("click", ({ target }) => {
      const listed = target.closest("button.key");
      // A drag that selects the key ends in a click too.
      if (listed && !(String(getSelection()) && listed.contains(getSelection().anchorNode))) this.#open(listed.dataset);
    });
  }

  show(stores) {
    byId("no-stores").hidden = stores.length > 0;
    byId("lookup").hidden = stores.length === 0;
    if (JSON.stringify(stores) === JSON.stringify(this.#stores)) return;
    const chosen = byId("store").value;
    this.#stores = stores;
    byId("store").replaceChildren(...stores.map(({ name }) => new Option(name, name, false, name === chosen)));
    this.#storeChanged(byId("store").value === chosen);
  }

  #storeChanged(isSameName = false) {
    const isWindowed = this.#stores[byId("store").selectedIndex]?.windowed;
    for (const label of document.querySelectorAll(".range")) label.hidden = !isWindowed;
    if (!isSameName) this.#answer.clear();
  }

  #path(parameters) {
    return `stores/${encodeURIComponent(byId("store").value)}?${new URLSearchParams(parameters)}`;
  }

  #filledIn(...names) {
    const fields = names.map(byId).filter((field) => field.value.trim() && !field.parentElement.hidden);
    return Object.fromEntries(fields.map((field) => [field.id, field.value.trim()]));
  }

  #range() {
    return this.#filledIn("from", "to");
  }

  #open({ store, text, key, start }) {
    byId("store").value = store;
    byId("key").value = isKnown(start) ? "" : text;
    this.#storeChanged(true);
    byId("stores").scrollIntoView();
    if (isKnown(start)) this.#browse(this.#range(), [{ encoded_start: start }]);
    else this.#lookUp(key);
  }

  // Text is taken as the key itself first, and then as the way in which the page shows some other key.
  #lookUp(encoded = null) {
    const [key, range] = [byId("key").value, this.#range()];
    const pathOf = (named) => this.#path({ ...named, ...range, ...this.#filledIn("max_staleness") });
    const listed = encoded ?? listedKeys.get(key) ?? /^\{\s*"base64":\s*"(.*)"\s*\}$/.exec(key.trim())?.[1];
    const [typedPath, listedPath] = [pathOf({ key }), isKnown(listed) && pathOf({ encoded_key: listed })];
    const asListed = async (refusal) => {
      if (!listedPath || ![400, 404].includes(refusal.status)) throw refusal;
      const found = await ask(listedPath, exactly).catch((error) => {
        throw error.status === 400 ? refusal : error;
      });
      // The same text may have stood for a key of another type, in another store.
      if (listedKeys.has(key) && asTyped(found.key) !== key) throw refusal;
      return found;
    };
    const answer = isKnown(encoded) ? ask(listedPath, exactly) : ask(typedPath, exactly).catch(asListed);
    this.#answer.show(answer, `Looking up ${key.slice(0, 80)}…`, (found) => [
      rangeWarning(range),
      make("pre", "", JSON.stringify(found, null, 2)),
      make("p", "note", `Read at ${moment(Date.now())}`),
    ]);
  }

  // `trail` says where each page so far began. The last is the one to show.
  #browse(range, trail) {
    const turn = (label, to) => {
      const button = make("button", "second", label);
      button.disabled = !to;
      button.addEventListener("click", async () => {
        await this.#browse(range, to);
        if (document.activeElement === document.body) byId(label.toLowerCase())?.focus();
      });
      return withAttributes(button, { id: label.toLowerCase() });
    };
    const store = byId("store").value;
    const columns = [
      { head: "Key", cell: (item) => listedKey(store, item, LONGEST_BROWSED_KEY) },
      { head: "Value", cell: (item) => datum(item.value) },
    ];
    const path = this.#path({ ...range, ...trail.at(-1), limit: KEYS_A_PAGE });
    return this.#answer.show(ask(path, exactly), `Reading page ${trail.length}…`, ({ items, cursor }) => [
      rangeWarning(range),
      make(
        "div",
        "pager",
        make("p", "note", `Page ${trail.length} · ${plural(items.length, "key")} · read at ${moment(Date.now())}`),
        turn("Previous", trail.length > 1 && trail.slice(0, -1)),
        turn("Next", cursor && [...trail, { cursor }]),
      ),
      items.length && make("div", "scroll", make("table", "", ...tableParts(columns, items))),
    ]);
  }
}
