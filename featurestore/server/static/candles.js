// A symbol's chart. The x axis counts bars, and each pan or zoom fetches the candles around the new view.

const chart = document.getElementById("chart");
const statusLine = document.getElementById("status");
const choices = document.getElementById("choices");
const MARKS = {
  split: { symbol: "diamond", color: "#8a57b8", size: 12 },
  dividend: { symbol: "circle-open", color: "#3b9c6a", size: 7 },
  fault: { symbol: "x", color: "#c02626", size: 10 },
};
const EVENT_MARK = { symbol: "triangle-down", color: "#1f5fa8", size: 9 };
const CONFIG = { responsive: true, scrollZoom: true, displayModeBar: false, doubleClick: false };
// This script runs before Plotly's, so that the server reads the candles while the browser loads Plotly.
const plotlyLoaded = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
let data, timer, wanted;
let faults = [];
let requests = 0;
let shownQuery = location.search;

// Plotly reads some HTML tags in its texts, so text from the store is escaped.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const candleAt = (x) => Math.min(Math.max(Math.round((x - data.x[0]) / data.step), 0), data.x.length - 1);

async function fetchJson(address) {
  const response = await fetch(address);
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail);
  return body;
}

async function load(range, isMove = false) {
  const request = ++requests;
  chart.setAttribute("aria-busy", "true");
  try {
    const fetched = await fetchJson(`${chart.dataset.candles}&${new URLSearchParams(range)}`);
    await plotlyLoaded;
    if (request !== requests) return;
    const isFirst = !data;
    data = wanted = fetched;
    await draw();
    if (isFirst) listen();
    if (isMove) rememberView();
    const merged = data.step > 1 ? ` Each candle merges ${data.step.toLocaleString("en")} bars.` : "";
    const shown = (data.stop - data.first).toLocaleString("en");
    statusLine.textContent = `${shown} of ${data.total.toLocaleString("en")} bars, ${data.start} to ${data.end}.${merged}`;
    statusLine.className = "note";
  } catch (error) {
    statusLine.textContent = error.message;
    statusLine.className = "error";
  }
  if (request === requests) chart.removeAttribute("aria-busy");
}

// Put the view in the address, so that it can be shared and the back button returns to it.
function rememberView() {
  const address = new URL(location);
  for (const name of ["start", "end"]) address.searchParams.set(name, (choices[name].value = data[name]));
  history.replaceState(null, "", address);
  shownQuery = location.search;
}

// The range of some series among the candles in view, with a margin.
function visibleRange(...series) {
  const values = series.flatMap((y) => y.slice(candleAt(data.first), candleAt(data.stop - 1) + 1));
  const known = values.filter((value) => value !== null);
  if (!known.length) return [0, 1];
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const margin = (high - low || Math.abs(high) || 1) * 0.07;
  return [low - margin, high + margin];
}

function markTraces() {
  const first = data.x[0] - data.step / 2;
  const marks = [...data.marks, ...faults].filter(({ x }) => x >= first && x <= data.x.at(-1) + data.step / 2);
  const [low, high] = visibleRange(data.low, data.high);
  return [...new Set(marks.map(({ kind }) => kind))].map((kind, level) => {
    const own = marks.filter((mark) => mark.kind === kind);
    return {
      type: "scatter",
      mode: "markers",
      name: plain(kind),
      x: own.map(({ x }) => data.x[candleAt(x)]),
      y: own.map(({ x }) => data.high[candleAt(x)] + (high - low) * 0.025 * (level + 1)),
      text: own.map(({ text }) => plain(text)),
      hoverinfo: "name+text",
      cliponaxis: false,
      marker: Object.hasOwn(MARKS, kind) ? MARKS[kind] : EVENT_MARK,
    };
  });
}

// Columns in units of price lie over the candles. The volume and each other column get a panel below.
function draw() {
  const { x, open, high, low, close, labels } = data;
  const prices = data.lines.filter((line) => line.unit === "price");
  const panels = [{ name: "volume", y: data.volume, bars: true }, ...data.lines.filter((line) => line.unit !== "price")];
  const share = 1 / (panels.length + 3.5);
  const ticks = Math.max(Math.floor(chart.clientWidth / 170), 2);
  const tickvals = Array.from({ length: 2 * ticks + 1 }, (_, n) => x[Math.round((n * (x.length - 1)) / (2 * ticks))]);
  const height = 380 + 70 * panels.length;
  const layout = {
    height,
    margin: { l: 55, r: 10, t: 30, b: 30 },
    dragmode: "pan",
    hovermode: "x",
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: {
      range: [data.first - 0.5, data.stop - 0.5],
      rangeslider: { visible: false },
      anchor: `y${panels.length + 1}`,
      tickvals,
      ticktext: tickvals.map((value) => labels[candleAt(value)]),
      tickangle: 0,
      zeroline: false,
    },
    yaxis: {
      domain: [panels.length * share, 1],
      range: visibleRange(low, high, ...prices.map(({ y }) => y)),
      fixedrange: true,
    },
  };
  const text = labels.map((label, n) => `${label}<br>${[open, high, low, close].map((y, k) => `${"OHLC"[k]} ${y[n]?.toPrecision(6)}`).join(" ")}`);
  const lineOf = ({ name, y }) => ({ type: "scatter", mode: "lines", name: plain(name), x, y, line: { width: 1.4 }, hoverinfo: "y+name" });
  const traces = [{ type: "candlestick", x, open, high, low, close, text, hoverinfo: "text", showlegend: false, line: { width: 1 } }];
  traces.push(...prices.map(lineOf), ...markTraces());
  panels.forEach((panel, n) => {
    const top = (panels.length - n) * share;
    const range = visibleRange(panel.y, panel.bars ? x.map(() => 0) : []);
    layout[`yaxis${n + 2}`] = { domain: [top - share, top - 0.02], range, fixedrange: true, nticks: 4 };
    const style = panel.bars ? { fill: "tozeroy", fillcolor: "#b3bdcd", line: { shape: "hvh", width: 0, color: "#b3bdcd" } } : {};
    traces.push({ ...lineOf(panel), ...style, yaxis: `y${n + 2}` });
  });
  chart.style.height = `${height}px`;
  return Plotly.react(chart, traces, layout, CONFIG);
}

// Show the bars from `first` to before `stop`, moved if need be to stay within the history.
function show(first, stop) {
  const count = Math.min(Math.max(Math.round(stop - first), 5), data.total);
  first = Math.min(Math.max(Math.round(first), 0), data.total - count);
  wanted = { first, stop: first + count };
  load(wanted, true);
}

function openBar(candle) {
  document.getElementById("loading").hidden = false;
  location.assign(`${chart.dataset.bar}&${new URLSearchParams({ time: data.times[candle] })}`);
}

function press(key) {
  const { first, stop } = wanted;
  const quarter = (stop - first) / 4;
  const action = {
    ArrowLeft: () => show(first - quarter, stop - quarter),
    ArrowRight: () => show(first + quarter, stop + quarter),
    "+": () => show(first + 2 * quarter, stop),
    "-": () => show(first - 4 * quarter, stop),
    Home: () => show(0, data.total),
    Enter: () => openBar(candleAt(stop - 1)),
  }[key === "=" ? "+" : key];
  action?.();
  return Boolean(action);
}

function listen() {
  chart.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change)) return;
    clearTimeout(timer);
    timer = setTimeout(() => show(change["xaxis.range[0]"] + 0.5, change["xaxis.range[1]"] + 0.5), 80);
  });
  chart.on("plotly_click", ({ points: [{ x }] }) => (data.step > 1 ? show(x - 75, x + 75) : openBar(candleAt(x))));
  chart.addEventListener("keydown", (event) => {
    if (!(event.altKey || event.ctrlKey || event.metaKey) && press(event.key)) event.preventDefault();
  });
  for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => press(button.dataset.key);
}

async function loadFaults() {
  const item = (...content) => {
    const element = document.createElement("li");
    element.append(...content);
    return element;
  };
  const list = document.getElementById("faults");
  try {
    const address = chart.dataset.faults;
    const found = await fetchJson(address);
    if (address !== chart.dataset.faults) return; // Another symbol has been chosen meanwhile.
    faults = found.map(({ x, fault, detail }) => ({ kind: "fault", x, text: `${fault}: ${detail}` }));
    const items = found.slice(-200).map(({ x, date, fault, detail, serious }) => {
      const button = Object.assign(document.createElement("button"), { className: "plain", textContent: date });
      button.onclick = () => (chart.focus(), show(x - 40, x + 40));
      return item(button, ` ${fault}${serious ? " (serious)" : ""}: ${detail}`);
    });
    list.replaceChildren(...(found.length > 200 ? [item(`The latest 200 of ${found.length}:`)] : []), ...items);
    if (!found.length) list.append(item("None found."));
    else if (data) await draw();
  } catch (error) {
    list.replaceChildren(item(error.message));
  }
}

function start() {
  faults = [];
  return load({ start: choices.start.value, end: choices.end.value }).then(loadFaults);
}

// Choosing another symbol or column swaps the parts of the page that differ, which spares loading Plotly again.
async function choose(event) {
  event.preventDefault();
  const address = `?${new URLSearchParams(new FormData(choices))}`;
  const response = await fetch(address, { headers: { accept: "text/html" } }).catch(() => null);
  if (!response?.ok) return location.assign(address); // That page explains the error.
  const next = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = choices.contains(document.activeElement) && document.activeElement.id;
  const nextChart = next.getElementById("chart");
  for (const selector of ["title", "header", "h1", "#choices", "#status", "#faults"]) {
    document.querySelector(selector).replaceChildren(...next.querySelector(selector).childNodes);
  }
  Object.assign(chart.dataset, nextChart.dataset);
  chart.ariaLabel = nextChart.ariaLabel;
  if (focused) document.getElementById(focused).focus();
  history.pushState(null, "", address);
  shownQuery = location.search;
  document.getElementById("loading").hidden = true;
  await start();
}

choices.addEventListener("submit", choose);
// Back and Forward return to another symbol or view. A link within the page changes only the hash.
window.addEventListener("popstate", () => location.search === shownQuery || location.reload());
start();
