// The kernel table and the machine's meters.

import { byId, element } from "./elements.js";

const COLUMNS = [
  { title: "Kernel", of: (row) => `${row.name} ${row.shapes}`.trim() },
  { title: "Device", of: (row) => (row.on_gpu ? "GPU" : "CPU") },
  { title: "Calls", of: (row) => row.calls, digits: 0 },
  { title: "Total ms", of: (row) => 1e3 * row.seconds, digits: 1 },
  { title: "Mean µs", of: (row) => (1e6 * row.seconds) / row.timed_calls, digits: 1 },
  { title: "% of time", of: (row, total) => (100 * row.seconds) / total, digits: 1 },
  { title: "GB/s", of: (row) => row.bytes / row.seconds / 1e9, digits: 1 },
  { title: "TFLOP/s", of: (row) => row.flops / row.seconds / 1e12, digits: 2 },
  { title: "% of limit", of: (row) => (100 * row.limit_seconds) / row.seconds, digits: 0 },
];

// A long name breaks after an underscore.
function cellParts(value, { digits }) {
  if (digits === undefined) return String(value).split(/(?<=_)/).flatMap((word) => [word, element("wbr", "")]);
  if (!value) return ["–"];
  return [value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })];
}

export class KernelTable {
  constructor(table) {
    this.rows = [];
    this.order = { column: 3, descending: true };
    this.headers = COLUMNS.map(({ title }, column) => {
      const button = element("button", "", title);
      button.onclick = () => this.sortBy(column);
      return element("th", "", button);
    });
    this.caption = element("caption", "hint", "Call novatorch.Profiler.instance().enable() in a run to time its kernels.");
    this.head = element("thead", "", element("tr", "", ...this.headers));
    this.body = element("tbody", "");
    table.append(this.caption, this.head, this.body);
  }

  sortBy(column) {
    const isNumber = COLUMNS[column].digits !== undefined;
    this.order = { column, descending: column === this.order.column ? !this.order.descending : isNumber };
    this.show(this.rows);
  }

  show(rows) {
    this.rows = rows;
    this.head.hidden = rows.length === 0;
    this.caption.hidden = rows.length > 0;
    const { column, descending } = this.order;
    this.headers.forEach((header, i) => (header.ariaSort = i !== column ? null : descending ? "descending" : "ascending"));
    const total = rows.reduce((sum, row) => sum + row.seconds, 0);
    const lines = rows.map((row) => COLUMNS.map(({ of }) => of(row, total) || 0));
    const compare = (a, b) => (a[column] > b[column]) - (a[column] < b[column]);
    lines.sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
    const cells = (line) => line.map((value, i) => element("td", "", ...cellParts(value, COLUMNS[i])));
    this.body.replaceChildren(...lines.map((line) => element("tr", "", ...cells(line))));
  }
}

function meter(title, value, limit, text) {
  const fill = element("div", "");
  fill.style.width = `${value !== null && limit ? Math.min((100 * value) / limit, 100) : 0}%`;
  const reading = element("span", "", value === null ? "not reported" : text());
  return element("div", "meter", element("span", "", title), reading, element("div", "bar", fill));
}

function loadMeters({ percent, used_bytes: used, total_bytes: total }, memoryTitle) {
  const gibibytes = (bytes) => (bytes / 2 ** 30).toFixed(1);
  return [
    meter("Utilisation", percent, 100, () => `${Math.round(percent)}%`),
    meter(memoryTitle, used, total, () => `${gibibytes(used)} of ${gibibytes(total)} GiB`),
  ];
}

export function showMachine({ host, gpus }) {
  const parts = gpus.flatMap((gpu) => [
    element("h3", "", `GPU ${gpu.index}: ${gpu.name ?? "unknown"}`),
    ...loadMeters(gpu, "Memory"),
    meter("Temperature", gpu.celsius, 100, () => `${gpu.celsius} °C`),
    meter("Power", gpu.watts, gpu.limit_watts, () => {
      return `${Math.round(gpu.watts)}${gpu.limit_watts ? ` of ${Math.round(gpu.limit_watts)}` : ""} W`;
    }),
  ]);
  parts.push(element("h3", "", `CPU, ${host.cores} cores`), ...loadMeters(host, "RAM"));
  if (gpus.length === 0) parts.push(element("p", "hint", "No NVIDIA GPU was found, so only the CPU is shown."));
  byId("machine").replaceChildren(...parts);
}
