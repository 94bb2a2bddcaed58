// Keeps the page in step with the server.

import { Chart } from "./chart.js";
import { byId, element, numberText } from "./elements.js";
import { KernelTable, showMachine } from "./panels.js";

const MAX_SHOWN = 8;
const RECONNECT_MS = 1000;
const TITLES = new Map([["memory_gib", "Memory reserved (GiB)"]]);
const DATE = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const RATE = Symbol("steps a second");

let socket = null;
let runs = [];
const seen = new Set();
const shown = new Map(); // id -> the number of its colour, in the order of choosing
const details = new Map();
const items = new Map();
const cards = new Map();
const lossChart = new Chart(byId("loss"));
const kernelTable = new KernelTable(byId("kernels"));

const colorOf = (id) => `var(--run-${shown.get(id)})`;
const isLoss = (name) => /(^|[_/])loss$/.test(name);

function sendChoice() {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify([...shown.keys()]));
}

function choose(id, isShown) {
  if (isShown && shown.size === MAX_SHOWN) choose(shown.keys().next().value, false);
  if (isShown) {
    const taken = new Set(shown.values());
    shown.set(id, [...Array(MAX_SHOWN).keys()].find((color) => !taken.has(color)));
  } else {
    shown.delete(id);
    details.delete(id);
  }
  sendChoice();
}

// At first the newest run is shown, and those still running. Later each new one is.
function adopt(latest) {
  const isFirst = seen.size === 0;
  runs = latest;
  for (const id of shown.keys()) if (!runs.some((run) => run.id === id)) choose(id, false);
  for (const run of runs.toReversed()) {
    if (!seen.has(run.id) && (!isFirst || run === runs[0] || run.status === "running")) choose(run.id, true);
    seen.add(run.id);
  }
}

function newItem(id) {
  const box = Object.assign(element("input", ""), { type: "checkbox" });
  box.onchange = () => {
    choose(id, box.checked);
    showAll();
  };
  const parts = { box, name: element("span", "name"), status: element("span", ""), facts: element("span", "hint") };
  return { ...parts, row: element("li", "", element("label", "", ...Object.values(parts))) };
}

// Rows are updated in place, so that a click or the keyboard's focus is not lost.
function showRuns() {
  const list = byId("runs");
  runs.forEach((run, position) => {
    if (!items.has(run.id)) items.set(run.id, newItem(run.id));
    const { row, box, name, status, facts } = items.get(run.id);
    box.checked = shown.has(run.id);
    box.style.accentColor = shown.has(run.id) ? colorOf(run.id) : "";
    name.textContent = name.title = run.name;
    status.textContent = run.status;
    status.className = `badge ${run.status}`;
    const started = new Date(1000 * run.started).toLocaleString([], DATE);
    const step = run.step === null ? [] : [`step ${run.step.toLocaleString("en")}`];
    const loss = run.loss === null ? [] : [`loss ${numberText(run.loss)}`];
    facts.textContent = [started, ...step, ...loss].join(" · ");
    facts.classList.toggle("bad", typeof run.loss === "string");
    if (list.children[position] !== row) list.insertBefore(row, list.children[position] ?? null);
  });
  while (list.children.length > runs.length) list.lastChild.remove();
  byId("no-runs").hidden = runs.length > 0;
}

function showAlerts(chosen) {
  const alerts = chosen.flatMap((run) => {
    const alert = (problem, more) => element("p", "", element("b", "bad", `${run.name} ${problem}. `), more);
    const found = run.error ? [alert(run.status === "crashed" ? "crashed" : "cannot be read", run.error)] : [];
    if (typeof run.loss === "string") {
      found.push(alert(`has a loss of ${numberText(run.loss)}`, "Red flags on the chart mark the steps."));
    }
    return found;
  });
  const box = byId("alerts");
  if (alerts.map((alert) => alert.textContent).join("") !== box.textContent) box.replaceChildren(...alerts);
}

function cardFor(key) {
  if (!cards.has(key)) {
    const title = key === RATE ? "Throughput (steps a second)" : (TITLES.get(key) ?? key);
    const [area, latest] = [element("div", "chart"), element("span", "hint")];
    const card = element("section", "card", element("div", "title", element("h2", "", title), latest), area);
    cards.set(key, { card, title, latest, chart: new Chart(area) });
    byId("others").append(card);
  }
  return cards.get(key);
}

function showCharts(chosen) {
  const losses = [];
  const others = new Map([[RATE, []]]);
  for (const run of chosen.filter(({ id }) => details.has(id))) {
    const { metrics, rate } = details.get(run.id);
    const line = { name: run.name, color: colorOf(run.id) };
    if (rate) others.get(RATE).push({ ...line, curve: rate });
    for (const [key, curve] of Object.entries(metrics)) {
      if (isLoss(key)) losses.push({ ...line, name: `${key} of ${run.name}`, curve, dashed: !/^(train\w*[_/])?loss$/.test(key) });
      else others.set(key, [...(others.get(key) ?? []), { ...line, curve }]);
    }
  }
  const empty = chosen.length > 0 ? "Nothing has been logged for this yet." : "Choose a run.";
  const smoothing = Number(byId("smoothing").value);
  lossChart.show(losses, { empty, smoothing, label: "Loss", logScale: byId("log-scale").checked });
  for (const [key, { card }] of cards) card.hidden = !others.has(key);
  for (const [key, lines] of others) {
    const { chart, title, latest } = cardFor(key);
    latest.textContent = lines.length === 1 ? numberText(lines[0].curve.last) : "";
    chart.show(lines, { empty, label: title });
  }
}

function showAll() {
  const chosen = runs.filter((run) => shown.has(run.id));
  showRuns();
  showAlerts(chosen);
  showCharts(chosen);
  const profiled = chosen.find((run) => details.get(run.id)?.kernels.length > 0);
  byId("kernels-run").textContent = profiled?.name ?? "";
  kernelTable.show(profiled ? details.get(profiled.id).kernels : []);
}

function showConnection(state) {
  Object.assign(byId("connection"), { textContent: state, className: `badge ${state}` });
}

function receive(update) {
  const isNew = Object.keys(update.details).length > 0 || JSON.stringify(update.runs) !== JSON.stringify(runs);
  adopt(update.runs);
  for (const [id, latest] of Object.entries(update.details)) {
    if (latest && shown.has(id)) details.set(id, latest);
  }
  byId("folder").textContent = update.folder;
  showMachine(update.machine);
  if (isNew || runs.length === 0) showAll();
}

function connect() {
  socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/live`);
  socket.onopen = () => {
    showConnection("live");
    sendChoice();
  };
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = () => {
    showConnection("reconnecting");
    setTimeout(connect, RECONNECT_MS);
  };
}

byId("smoothing").oninput = byId("log-scale").onchange = showAll;
// A cookie now holds the token, so it need not stay in the address bar.
if (location.search) history.replaceState(null, "", location.pathname);
connect();
