// Drawing charts as SVG. Text enters the page only as text nodes, so no label can become markup.

const INK = "#222222";
const GREY = "#767676";
const FAINT = "#e8e8e8";
const FONT = "Helvetica, Arial, Liberation Sans, sans-serif";
const DASHES = ["", "6 3", "2 2", "8 3 2 3"];

const sum = (values) => values.reduce((total, value) => total + value, 0);
const extent = (values) => values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
const positions = (length) => Array.from({ length }, (_, position) => position);
const counted = (value) => Math.round(value).toLocaleString("en");
const fixed = (value, decimals = 3) => (Number.isFinite(value) ? value.toFixed(decimals).replace(/^-(?=[0.]+$)/, "").replace("-", "−") : "–");

// Thousands are grouped only past 9,999, since smaller numbers may be years.
function brief(value, digits = 4, useGrouping = Math.abs(value) >= 1e4) {
  if (!Number.isFinite(value)) return "–";
  const rounded = Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits));
  const plain = rounded === 0 || (Math.abs(rounded) >= 1e-5 && Math.abs(rounded) < 1e12);
  const options = { maximumSignificantDigits: 15, useGrouping };
  return (plain ? (rounded + 0).toLocaleString("en", options) : rounded.toExponential(1)).replace("-", "−");
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function htmlTable(headings, rows) {
  const line = (tag, cells) => html("tr", {}, ...cells.map((cell, i) => html(tag, i ? {} : { class: "label" }, cell)));
  const body = html("tbody", {}, ...rows.map((cells) => line("td", cells)));
  return html("div", { class: "grid" }, html("table", {}, html("thead", {}, line("th", headings)), body));
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${FONT}`;
const textWidth = (text) => ruler.measureText(text).width;

function shortened(text, room) {
  if (textWidth(text) <= room) return text;
  const letters = [...text].slice(0, 200);
  while (letters.length > 1 && textWidth(`${letters.join("")}…`) > room) letters.pop();
  return `${letters.join("")}…`;
}

// Each group has its own shape as well as its own colour.
function symbol(shape, x, y, r) {
  const at = `M${x.toFixed(1)},${y.toFixed(1)}`;
  if (shape === "cross") return `${at}m${-r},${-r}l${2 * r},${2 * r}m0,${-2 * r}l${-2 * r},${2 * r}`;
  return [
    `${at}m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0z`,
    `${at}m0,${-1.25 * r}l${1.2 * r},${2.1 * r}h${-2.4 * r}z`,
    `${at}m${-0.9 * r},${-0.9 * r}h${1.8 * r}v${1.8 * r}h${-1.8 * r}z`,
    `${at}m0,${-1.3 * r}l${1.3 * r},${1.3 * r}l${-1.3 * r},${1.3 * r}l${-1.3 * r},${-1.3 * r}z`,
  ][shape % 4];
}

// An axis is { domain, title, format } for numbers, or { levels, title }, where level i lies from i to i + 1.
function ticksOf(axis, count) {
  if (axis.levels) return axis.levels.map((text, i) => ({ at: i + 0.5, text }));
  const [low, high] = axis.domain;
  if (axis.logged) return logTicks(low, high, count);
  const rough = (high - low) / Math.max(count, 2);
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= 0.8 * rough);
  const first = Math.ceil(low / step - 1e-9);
  const values = positions(Math.floor(high / step + 1e-9) - first + 1).map((i) => (first + i) * step);
  const format = axis.format ?? ((value) => brief(value, 10, Math.max(-low, high) >= 1e4));
  return values.map((at) => ({ at, text: format(at) }));
}

// For an axis of base-10 logarithms: the finest round values that leave room for their labels.
function logTicks(low, high, count) {
  const decades = positions(Math.floor(high) - Math.floor(low) + 1).map((i) => 10 ** (Math.floor(low) + i));
  const choices = [[1, 1.1, 1.25, 1.5, 2, 3, 4, 5, 6, 7, 8, 9], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1]].map((steps) =>
    decades
      .flatMap((decade) => steps.map((step) => ({ at: Math.log10(step * decade), text: brief(step * decade) })))
      .filter(({ at }) => at >= low && at <= high),
  );
  const ticks = choices.find((own) => own.length <= count + 2) ?? choices.at(-1);
  return ticks.filter((_, i) => i % Math.ceil(ticks.length / (count + 2)) === 0);
}

function padded([low, high], share = 0.05) {
  const pad = share * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - pad, high + pad];
}

class Chart {
  // `legend` holds { text, colour, shape } entries, and `height` is that of the plotting area.
  constructor(panel, { x, y, legend = [], height = 230, right = 14 }) {
    this.host = panel.querySelector(".chart");
    const width = Math.max(this.host.clientWidth, 260);
    const yTicks = ticksOf(y, height / 38);
    const room = Math.min(0.4 * width, Math.max(0, ...yTicks.map((tick) => textWidth(tick.text))));
    this.left = room + (y.title ? 32 : 12);
    this.right = width - right;
    this.root = svg("svg", { width, role: "img", "font-family": FONT, "font-size": 12, fill: INK });
    this.root.setAttribute("aria-label", panel.querySelector("h2").lastChild.textContent);
    this.add("rect", { width: "100%", height: "100%", fill: "white" });
    this.top = this.drawLegend(legend, width);
    this.bottom = this.top + height;
    const total = this.bottom + (x.title ? 42 : 24);
    fill(this.root, { height: total, viewBox: `0 0 ${width} ${total}` }, []);

    const [x0, x1] = x.levels ? [0, x.levels.length] : x.domain;
    const [y0, y1] = y.levels ? [y.levels.length, 0] : y.domain;
    const clamp = (share) => Math.min(1, Math.max(0, share));
    this.x = (value) => this.left + (this.right - this.left) * clamp((value - x0) / (x1 - x0));
    this.y = (value) => this.bottom - height * clamp((value - y0) / (y1 - y0));
    this.valueAt = (event) => x0 + ((x1 - x0) * (this.pointer(event)[0] - this.left)) / (this.right - this.left);
    this.drawAxes(x, y, yTicks, room);
    this.host.replaceChildren(this.root);
  }

  drawLegend(entries, width) {
    let [x, y] = [8, 10];
    for (const { text, colour, shape } of entries) {
      const words = shortened(text, width - 30);
      if (x > 8 && x + textWidth(words) + 14 > width) [x, y] = [8, y + 18];
      const paint = shape === "cross" ? { stroke: colour, "stroke-width": 1.5 } : { fill: colour };
      this.add("path", { d: symbol(shape, x, y, 4), ...paint });
      this.text(x + 10, y, words, "start");
      x += textWidth(words) + 30;
    }
    return entries.length ? y + 18 : 10;
  }

  drawAxes(x, y, yTicks, room) {
    const { left, right, top, bottom } = this;
    const xTicks = ticksOf(x, (right - left) / 80);
    let lines = `M${left},${y.levels ? bottom : top}V${bottom}H${right}`;
    for (const { at, text } of xTicks) {
      lines += `M${this.x(at)},${bottom}v4`;
      this.text(this.x(at), bottom + 14, x.levels ? shortened(text, (right - left) / xTicks.length - 2) : text);
    }
    for (const { at, text } of yTicks) {
      if (y.levels) this.add("path", { d: `M${left},${this.y(at)}H${right}`, stroke: FAINT });
      else lines += `M${left},${this.y(at)}h-4`;
      const words = shortened(text, room);
      const label = this.text(left - 8, this.y(at), words, "end");
      if (words !== text) label.append(svg("title", {}, text));
    }
    this.add("path", { d: lines, stroke: INK, fill: "none" });
    if (x.title) this.text((left + right) / 2, bottom + 33, shortened(x.title, right));
    if (y.title) {
      const middle = (top + bottom) / 2;
      this.text(8, middle, shortened(y.title, bottom)).setAttribute("transform", `rotate(-90 8 ${middle})`);
    }
  }

  add(tag, attributes, ...children) {
    return this.root.appendChild(svg(tag, attributes, ...children));
  }

  text(x, y, words, anchor = "middle") {
    return this.add("text", { x, y: y + 4, "text-anchor": anchor }, words);
  }

  pointer(event) {
    const box = this.root.getBoundingClientRect();
    const scale = this.root.getAttribute("width") / box.width;
    return [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
  }

  // The rest take values on the axes, not pixels.
  box(x0, x1, y0, y1, attributes) {
    return this.add("path", { d: `M${this.x(x0)},${this.y(y0)}H${this.x(x1)}V${this.y(y1)}H${this.x(x0)}z`, ...attributes });
  }

  stripe(x0, x1, attributes) {
    return this.box(x0, x1, -Infinity, Infinity, attributes);
  }

  line(points, attributes = {}) {
    const d = `M${points.map(([x, y]) => `${this.x(x).toFixed(1)},${this.y(y).toFixed(1)}`).join("L")}`;
    return this.add("path", { d, fill: "none", stroke: GREY, ...attributes });
  }

  steps(edges, heights, attributes) {
    const corners = heights.flatMap((height, i) => [[edges[i], height], [edges[i + 1], height]]);
    return this.line([[edges[0], 0], ...corners, [edges.at(-1), 0]], { "stroke-width": 1.6, ...attributes });
  }

  // Each point is [x, y], or [x, y, radius].
  points(points, shape, colour, radius = 4.5, attributes = {}) {
    const d = points.map(([x, y, own]) => symbol(shape, this.x(x), this.y(y), own ?? radius)).join("");
    const paint = shape === "cross" ? { stroke: colour, "stroke-width": 1.5, fill: "none" } : { fill: colour };
    return this.add("path", { d, ...paint, ...attributes });
  }
}
