// Looks up a key of an exposed store, or browses the store a page at a time.

const KEYS_A_PAGE = 25;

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

  #lookUp() {
    const key = byId("key").value;
    const path = this.#path({ key, ...this.#range(), ...this.#filledIn("max_staleness") });
    this.#answer.show(path, `Looking up ${key.slice(0, 80)}…`, (found) => [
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
    const columns = [
      { head: "Key", cell: (item) => datum(item.key) },
      { head: "Value", cell: (item) => datum(item.value) },
    ];
    const path = this.#path({ ...range, ...trail.at(-1), limit: KEYS_A_PAGE });
    return this.#answer.show(path, `Reading page ${trail.length}…`, ({ items, cursor }) => [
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
