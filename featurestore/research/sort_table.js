// Clicking a heading sorts the table by that column, and clicking it again reverses the order. Blanks stay last.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = Array.from(body.rows, (row) => {
      const cell = row.cells[heading.cellIndex];
      return [cell.dataset.value === undefined ? cell.textContent : Number(cell.dataset.value), row];
    });
    const blank = (key) => key === "" || Number.isNaN(key);
    keyed.sort(([a], [b]) => blank(a) - blank(b) || sign * ((a > b) - (a < b)));
    body.replaceChildren(...keyed.map(([, row]) => row));
  });
}
