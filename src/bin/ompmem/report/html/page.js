// Sorts a table by the column whose heading is clicked, and folds long tables and lists.
// After a change here, put this file's new hash into page.html.

// page.css has the same numbers.
const FOLDED_ROWS = 15;
const FOLDED_CARDS = 3;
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

/**
 * Ends `list` with a button that shows or hides the later ones of its `count` items.
 * @param {Element} list
 * @param {number} count
 */
function fold(list, count) {
  const button = document.createElement("button");
  button.className = "fold";
  button.textContent = `Show all ${count}`;
  button.addEventListener("click", () => {
    const isUnfolded = list.classList.toggle("unfolded");
    button.textContent = isUnfolded ? "Show fewer" : `Show all ${count}`;
    if (!isUnfolded) button.scrollIntoView({ block: "nearest" });
  });
  list.append(button);
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) {
    heading.addEventListener("click", () => sort(table, heading));
  }
  const rows = table.tBodies[0].rows.length;
  if (rows > FOLDED_ROWS && table.parentElement) fold(table.parentElement, rows);
}

for (const section of document.querySelectorAll("#changes, #check")) {
  const cards = section.querySelectorAll("article").length;
  if (cards > FOLDED_CARDS) fold(section, cards);
}
