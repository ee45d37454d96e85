// What every page does: show that the next one is loading, and help with the boxes for formulas and SQL.

const loading = document.getElementById("loading");

document.addEventListener("submit", () => (loading.hidden = false));
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download], [href^='#'])");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) loading.hidden = false;
});
window.addEventListener("pageshow", () => (loading.hidden = true));

for (const box of document.querySelectorAll("textarea")) {
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) box.form.requestSubmit();
  });
  if (box.dataset.select) {
    const [start, length] = box.dataset.select.split(",").map(Number);
    box.setSelectionRange(start, start + length);
  }
}
