// A line chart. A line is {name, color, dashed, curve}, where curve has a value for each bucket of
// steps in step, mean, low, high and broken.

import { element, numberText, shape } from "./elements.js";

const MARGIN = { left: 48, right: 14, top: 12, bottom: 22 };

function roundTicks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 50);
  return Array.from({ length }, (_, i) => (first + i) * step + 0);
}

function logTicks(low, high, count) {
  if (high - low < 1) return roundTicks(10 ** low, 10 ** high, count);
  const factors = high - low < 3 ? [1, 2, 5] : [1];
  const powers = roundTicks(Math.floor(low), high, count).filter(Number.isInteger);
  return powers.flatMap((power) => factors.map((factor) => factor * 10 ** power));
}

// A moving average that leans on no value before the first.
function smoothed(values, weight) {
  let sum = 0;
  let total = 0;
  return values.map((value) => {
    if (value === null) return null;
    sum = sum * weight + value;
    total = total * weight + 1;
    return sum / total;
  });
}

function extent(values, padding) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  if (low > high) return [0, 1];
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const room = isFlat ? Math.abs(high) * 0.05 || 1 : (high - low) * padding;
  return [low - room, high + room];
}

// The runs of neighbouring points that can be drawn.
function stretches(points) {
  const found = [[]];
  for (const point of points) {
    if (point.every(Number.isFinite)) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length > 0);
}

const pathOf = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;

export class Chart {
  constructor(container) {
    this.container = container;
    this.lines = [];
    this.options = {};
    this.pointer = null;
    const follow = (offset) => {
      this.pointer = offset;
      this.draw();
    };
    container.onpointermove = (event) => follow(event.clientX - container.getBoundingClientRect().left);
    container.onpointerleave = () => follow(null);
    new ResizeObserver(() => this.draw()).observe(container);
  }

  show(lines, options) {
    Object.assign(this, { lines, options });
    this.draw();
  }

  frame() {
    const { clientWidth: width, clientHeight: height } = this.container;
    const lift = (value) => (value === null ? NaN : this.options.logScale ? Math.log10(value) : value);
    const curves = this.lines.map((line) => line.curve);
    const [first, last] = extent(curves.flatMap((curve) => curve.step), 0);
    const values = curves.flatMap((curve) => [...curve.low, ...curve.high]);
    const [low, high] = extent(values.map(lift).filter(Number.isFinite), 0.05);
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const x = (step) => MARGIN.left + ((step - first) / (last - first)) * (right - MARGIN.left);
    const y = (value) => bottom - ((lift(value) - low) / (high - low)) * (bottom - MARGIN.top);
    return { first, last, low, high, right, bottom, x, y };
  }

  axes({ first, last, low, high, right, bottom, x, y }) {
    const levels = (this.options.logScale ? logTicks : roundTicks)(low, high, bottom / 40);
    const steps = roundTicks(first, last, right / 90).filter(Number.isInteger);
    const label = (value, at, anchor) => shape("text", { ...at, "text-anchor": anchor }, numberText(value));
    return [
      ...levels
        .filter((level) => y(level) >= MARGIN.top && y(level) <= bottom)
        .flatMap((level) => [
          shape("line", { class: "rule", x1: MARGIN.left, x2: right, y1: y(level), y2: y(level) }),
          label(level, { x: MARGIN.left - 6, y: y(level) + 4 }, "end"),
        ]),
      ...steps.map((step) => label(step, { x: x(step), y: bottom + 16 }, "middle")),
    ];
  }

  // The band of extremes keeps the spikes that the mean and the smoothing hide.
  marks({ curve, color, dashed }, { x, y, right }) {
    const means = smoothed(curve.mean, dashed ? 0 : (this.options.smoothing ?? 0));
    const band = stretches(curve.step.map((step, i) => [x(step), y(curve.high[i]), y(curve.low[i])]));
    const outline = (part) => pathOf([...part, ...part.map(([at, , low]) => [at, low]).reverse()]);
    const line = stretches(curve.step.map((step, i) => [x(step), y(means[i])]));
    const broken = curve.step.filter((_, i) => curve.broken[i]).map(x);
    const dashes = dashed ? "5 5" : "none";
    const parts = [
      shape("path", { class: "spread", fill: color, stroke: color, d: dashed ? "" : band.map(outline).join("") }),
      shape("path", { class: "curve", stroke: color, "stroke-dasharray": dashes, d: line.map(pathOf).join("") }),
      ...line.map((part) => shape("circle", { cx: part.at(-1)[0], cy: part.at(-1)[1], r: 2.5, fill: color })),
    ];
    if (broken.length === 0) return parts;
    const flags = shape("path", { class: "broken", d: broken.map((at) => `M${at - 3} 2h6l-3 7z`).join("") });
    const where = { class: "broken", x: Math.min(broken[0] + 30, right), y: 22, "text-anchor": "end" };
    return [...parts, flags, shape("text", where, "not finite")];
  }

  tip({ x, right }) {
    const rows = this.lines.map(({ name, color, curve }) => {
      const distances = curve.step.map((step) => Math.abs(x(step) - this.pointer));
      const i = distances.indexOf(Math.min(...distances));
      const dot = element("span", "", "● ");
      dot.style.color = color;
      const value = numberText(curve.mean[i] ?? "nan");
      return element("div", "", dot, element("b", "", value), ` at step ${curve.step[i].toLocaleString("en")}, ${name}`);
    });
    const tip = element("div", "tip", ...rows);
    tip.style[this.pointer > right / 2 ? "left" : "right"] = `${MARGIN.left + 8}px`;
    return tip;
  }

  draw() {
    if (this.lines.length === 0) {
      this.container.replaceChildren(element("p", "hint", this.options.empty ?? ""));
      return;
    }
    const frame = this.frame();
    const marks = this.lines.flatMap((line) => this.marks(line, frame));
    const picture = shape("svg", { role: "img", "aria-label": this.options.label }, ...this.axes(frame), ...marks);
    this.container.replaceChildren(picture);
    if (this.pointer === null || this.pointer < MARGIN.left) return;
    picture.append(shape("line", { class: "cursor", x1: this.pointer, x2: this.pointer, y1: MARGIN.top, y2: frame.bottom }));
    this.container.append(this.tip(frame));
  }
}
