// Tables that a click on a heading sorts.

const compareText = new Intl.Collator("en", { numeric: true }).compare;

// An order of rows, by the first of these keys that differs. What is unknown comes first, as it needs a look.
const byKeys =
  (...keys) =>
  (one, other) => {
    for (const key of keys) {
      const [a, b] = [key(one) ?? -Infinity, key(other) ?? -Infinity];
      if (a !== b) return typeof a === "string" || typeof b === "string" ? compareText(a, b) : a - b;
    }
    return 0;
  };
const highestFirst = (key) => (row) => (isKnown(key(row)) ? -key(row) : null);

// A column has a `head`, the `cell` for a row, and the `key` to sort by if it can be sorted.
const textColumn = (head, key, cell = (row) => String(key(row) ?? "none")) => ({ head, key, cell });
const indexColumn = (head, key) => textColumn(head, key, (row) => make("span", "unbroken", String(key(row))));
const numberColumn = (head, value, format) => ({
  head,
  key: highestFirst(value),
  cell: (row) => format(value(row)),
  isNumber: true,
});

const heading = (column, name = column.head) => make("th", classes({ number: column.isNumber }), name);

function tableParts(columns, rows, classOf = () => "", headingOf = heading) {
  const cell = (column, row) =>
    withAttributes(make("td", classes({ number: column.isNumber }), column.cell(row)), { "data-head": column.head });
  return [
    make("thead", "", make("tr", "", ...columns.map((column) => headingOf(column)))),
    make("tbody", "", ...rows.map((row) => make("tr", classOf(row), ...columns.map((column) => cell(column, row))))),
  ];
}

// Rows keep the order in which they are given. Clicks on a heading sort by it, reverse that, and then undo it.
class SortedTable {
  #rows = [];
  #sortedBy = null;
  #isReversed = false;

  constructor(id, columns, classOf) {
    Object.assign(this, { element: byId(id), columns, classOf });
    this.element.addEventListener("click", ({ target }) => {
      if (target.matches("th button")) this.#sortBy(columns[target.parentElement.cellIndex]);
    });
  }

  show(rows) {
    this.#rows = rows;
    const sorted = this.#sortedBy ? rows.toSorted(byKeys(this.#sortedBy.key)) : rows;
    const shown = this.#isReversed ? sorted.toReversed() : sorted;
    patch(this.element, ...tableParts(this.columns, shown, this.classOf, (column) => this.#heading(column)));
  }

  #sortBy(column) {
    const isAgain = column === this.#sortedBy;
    this.#sortedBy = isAgain && this.#isReversed ? null : column;
    this.#isReversed = isAgain && !this.#isReversed;
    getSelection().removeAllRanges();
    this.show(this.#rows);
  }

  #heading(column) {
    const cell = heading(column, column.key ? make("button", "plain", column.head) : column.head);
    const isAscending = Boolean(column.isNumber) === this.#isReversed;
    return column === this.#sortedBy
      ? withAttributes(cell, { "aria-sort": isAscending ? "ascending" : "descending" })
      : cell;
  }
}
