// What the reader has chosen, and the helpers that every panel shares.

const data = JSON.parse(document.getElementById("data").textContent);
const { rows } = data;
const BAND = { fill: "#e69f00", "fill-opacity": 0.16, stroke: "#a87400" };

const state = {
  view: 0,
  band: [0, 0], // The first bin, and the one past the last.
  bandMeasure: 0,
  quintileMeasure: 0,
  plane: [0, 1], // Positions in data.paired.
  outcome: 0,
  selected: 0, // A position in rows.
  sort: { column: null, sign: 1 },
  page: 0,
};

// Each panel's drawing function, by the id of its section. One whose section is absent is never called.
const panels = {};

const view = () => data.views[state.view];
const groupLegend = () => data.groups.map((text, group) => ({ text, colour: data.colours[group], shape: group }));
const swatches = () => groupLegend().map((entry) => ({ ...entry, shape: 2 }));
const scoreAxis = (score) => ({ domain: [score.edges[0], score.edges.at(-1)], title: score.title });
const bandScores = (score) => state.band.map((bin) => score.edges[bin]);
const describeBand = ([low, high]) => `${brief(low, 3)} to ${brief(high, 3)}`;

// What can be averaged: each number, each level of a factor, and the "yes" of a flag.
const measures = data.covariates.flatMap(({ name, levels, flag, sd }, covariate) =>
  sd
    .map((own, level) => ({ covariate, level, sd: own, isShare: !!levels, name: levels && !flag ? `${name}: ${levels[level]}` : name }))
    .slice(flag ? 1 : 0),
);

function redraw(...names) {
  for (const name of names.length ? names : Object.keys(panels)) {
    const section = document.getElementById(name);
    if (section) panels[name](section);
  }
}

function readout(panel, ...parts) {
  const nodes = parts.filter(Boolean).map((part) => (typeof part === "string" ? html("p", {}, part) : part));
  panel.querySelector(".readout").replaceChildren(...nodes);
}

function select(row) {
  state.selected = row;
  state.page = Math.floor(sortedRows().indexOf(row) / PAGE_ROWS);
  redraw();
}

// A fixed scatter for each participant, so that equal values do not hide each other.
const jitter = (row, salt) => (((Math.sin(12.9898 * row + 78.233 * salt) * 43758.5453) % 1) + 1) % 1 - 0.5;

function markSelected(chart, [x, y]) {
  chart.points([[x, y]], 0, "none", 7, { stroke: "white", "stroke-width": 5 });
  chart.points([[x, y]], 0, "none", 7, { stroke: INK, "stroke-width": 2, class: "selected", "data-id": rows.ids[state.selected] });
}

// Draws the participants for whom `place` gives a position, and selects the nearest one on a click.
function scatter(chart, place) {
  const placed = positions(rows.ids.length).map((row) => [row, place(row)]).filter(([, at]) => at);
  const [radius, opacity] = placed.length > 1000 ? [1.7, 0.5] : [2.6, 0.6];
  // Groups take turns in layers, so that none lies wholly on top of another.
  for (const layer of positions(4)) {
    data.colours.forEach((colour, group) => {
      const own = placed.filter(([row]) => row % 4 === layer && rows.groups[row] === group);
      chart.points(own.map(([, at]) => at), group, colour, radius, { opacity });
    });
  }
  if (place(state.selected)) markSelected(chart, place(state.selected));
  chart.host.classList.add("clickable");
  chart.root.addEventListener("click", (event) => {
    const [x, y] = chart.pointer(event);
    const distance = ([, at]) => Math.hypot(chart.x(at[0]) - x, chart.y(at[1]) - y);
    const near = placed.filter((point) => distance(point) < 20);
    if (near.length) select(near.reduce((best, point) => (distance(point) < distance(best) ? point : best))[0]);
  });
}
