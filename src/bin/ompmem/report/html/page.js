// Sorts a table by the column whose heading is clicked, and folds long tables.
// After a change here, put this file's new hash into page.html.

const FOLDED_ROWS = 15;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * Cells without a number come last, in both directions.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sort(table, heading) {
  const isNumeric = heading.classList.contains("number");
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  const sign = isDescending ? -1 : 1;
  const entries = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent ?? "", key: Number(cell.dataset.key ?? sign * Number.MAX_VALUE) };
  });
  entries.sort((a, b) => sign * (isNumeric ? a.key - b.key : collator.compare(a.text, b.text)));
  const body = document.createElement("tbody");
  entries.forEach(({ row }) => body.append(row));
  table.tBodies[0].replaceWith(body);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.ariaSort = isDescending ? "descending" : "ascending";
}

/** @param {HTMLTableElement} table */
function addFolding(table) {
  const button = document.createElement("button");
  const toggle = () => {
    const isFolded = table.classList.toggle("folded");
    button.textContent = isFolded ? `Show all ${table.tBodies[0].rows.length} rows` : `Show ${FOLDED_ROWS} rows`;
  };
  button.className = "fold";
  button.addEventListener("click", () => {
    toggle();
    if (table.classList.contains("folded")) button.scrollIntoView({ block: "nearest" });
  });
  table.parentElement?.after(button);
  toggle();
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) {
    heading.addEventListener("click", () => sort(table, heading));
  }
  if (table.tBodies[0].rows.length > FOLDED_ROWS) addFolding(table);
}
