// Prepares the page for printing, and restores it afterwards. Paper cannot be clicked or scrolled,
// so every folded section is opened, and a wide table is split into several narrower ones.
const NUMBER_COLUMNS_PER_PAGE = 12;
let undoSteps = [];

function openFoldedSections() {
  for (const details of document.querySelectorAll("details:not([open])")) {
    details.open = true;
    undoSteps.push(() => (details.open = false));
  }
}

// Replaces a wide table with copies that each hold some of its columns of numbers. Every copy
// repeats the columns at the left that name the rows, whose count is in the attribute data-stubs.
function splitWideTable(table) {
  const nameColumns = Number(table.dataset.stubs);
  const columnCount = table.rows[0].cells.length;
  if (columnCount - nameColumns <= NUMBER_COLUMNS_PER_PAGE) return;
  for (let start = nameColumns; start < columnCount; start += NUMBER_COLUMNS_PER_PAGE) {
    const copy = table.cloneNode(true);
    for (const row of copy.rows) {
      const cells = [...row.cells];
      row.replaceChildren(...cells.slice(0, nameColumns), ...cells.slice(start, start + NUMBER_COLUMNS_PER_PAGE));
    }
    table.before(copy);
    undoSteps.push(() => copy.remove());
  }
  table.hidden = true;
  undoSteps.push(() => (table.hidden = false));
}

addEventListener("beforeprint", () => {
  openFoldedSections();
  for (const table of document.querySelectorAll("table")) splitWideTable(table);
});

addEventListener("afterprint", () => {
  undoSteps.forEach((undo) => undo());
  undoSteps = [];
});
