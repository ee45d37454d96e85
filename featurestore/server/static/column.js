// A column's histogram, and its coverage by month.

for (const box of document.querySelectorAll(".plot")) {
  const series = JSON.parse(box.dataset.series);
  const isCoverage = box.dataset.kind === "coverage";
  const trace = isCoverage ? { type: "scatter", mode: "lines+markers", fill: "tozeroy" } : { type: "bar" };
  const layout = {
    margin: { l: 50, r: 10, t: 10, b: 40 },
    yaxis: isCoverage ? { range: [0, 105], ticksuffix: "%" } : {},
  };
  const marker = { color: "#2b6cb0", size: 3 };
  Plotly.newPlot(box, [{ ...series, ...trace, marker }], layout, { responsive: true, displayModeBar: false });
}
