// On paper nothing can be opened or scrolled: all is unfolded, and a wide table comes in pieces.
const COLUMNS_ON_A_PAGE = 12;
let undo = [];

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details:not([open])")) {
    details.open = true;
    undo.push(() => (details.open = false));
  }
  for (const table of document.querySelectorAll("table")) {
    const [stubs, width] = [Number(table.dataset.stubs), table.rows[0].cells.length];
    if (width - stubs <= COLUMNS_ON_A_PAGE) continue;
    for (let start = stubs; start < width; start += COLUMNS_ON_A_PAGE) {
      const piece = table.cloneNode(true);
      for (const row of piece.rows) {
        const cells = [...row.cells];
        row.replaceChildren(...cells.slice(0, stubs), ...cells.slice(start, start + COLUMNS_ON_A_PAGE));
      }
      table.before(piece);
      undo.push(() => piece.remove());
    }
    table.hidden = true;
    undo.push(() => (table.hidden = false));
  }
});

addEventListener("afterprint", () => {
  undo.forEach((step) => step());
  undo = [];
});
