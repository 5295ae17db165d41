// The scatter plots: participants as points if the file has them, and otherwise as a density for each group.

const OUTSIDE = { text: "outside the common support", colour: INK, shape: "cross" };
const DENSITY_NOTE = `Darker is denser. Each rectangle holds at least ${data.least} people, and the outer ones include everyone beyond the axes.`;

// A binned axis is { title, edges } or { title, levels }. This is where bin i begins.
const edgeOf = (axis, i) => (axis.levels ? i : axis.edges[i]);

// Groups lie side by side in one plot, each over the whole of the x axis. `tiles` has five numbers a rectangle.
function drawDensities(panel, x, y, tiles, marks = []) {
  const count = data.groups.length;
  const nBins = x.levels?.length ?? x.edges.length - 1;
  const yAxis = y.levels ? y : { title: y.title, domain: [y.edges[0], y.edges.at(-1)] };
  const legend = [...swatches(), ...(marks.flat().length ? [OUTSIDE] : [])];
  const chart = new Chart(panel, { x: { levels: [], title: x.title }, y: yAxis, legend, height: 250 });
  const gap = 14;
  const width = (chart.right - chart.left - gap * (count - 1)) / count;
  const [low, high] = [edgeOf(x, 0), edgeOf(x, nBins)];

  tiles.forEach((flat, group) => {
    const left = chart.left + group * (width + gap);
    chart.x = (value) => left + (width * (value - low)) / (high - low);
    const boxes = positions(flat.length / 5).map((i) => flat.slice(5 * i, 5 * i + 5));
    const density = ([x0, x1, y0, y1, n]) => n / ((x1 - x0) * (y1 - y0));
    const densest = Math.max(...boxes.map(density));
    for (const box of boxes) {
      const paint = { fill: data.colours[group], "fill-opacity": (density(box) / densest) ** 0.5, stroke: "white", "stroke-width": 0.5 };
      const drawn = chart.box(edgeOf(x, box[0]), edgeOf(x, box[1]), edgeOf(y, box[2]), edgeOf(y, box[3]), paint);
      drawn.append(svg("title", {}, `About ${counted(box[4])} people: ${data.groups[group]}`));
    }
    const middle = (axis, bin) => (edgeOf(axis, bin) + edgeOf(axis, bin + 1)) / 2;
    chart.points((marks[group] ?? []).map(([xBin, yBin]) => [middle(x, xBin), middle(y, yBin)]), "cross", INK, 4);
    for (const { at, text } of ticksOf(x.levels ? x : { domain: [low, high] }, Math.max(width / 60, 3))) {
      const words = x.levels ? shortened(text, width / nBins - 2) : text;
      if (group < count - 1 && chart.x(at) + textWidth(words) / 2 > left + width + gap / 2) continue;
      chart.add("path", { d: `M${chart.x(at)},${chart.bottom}v4`, stroke: INK });
      chart.text(chart.x(at), chart.bottom + 14, words);
    }
    if (group) chart.add("rect", { x: left - gap, y: chart.top, width: gap, height: chart.bottom - chart.top + 1, fill: "white" });
  });
}

function covariateAxis(paired) {
  const { name, levels } = data.covariates[data.paired[paired]];
  return { title: name, levels, edges: data.edges[paired], values: rows?.values[data.paired[paired]] };
}

panels.plane = (panel) => {
  const [x, y] = state.plane.map(covariateAxis);
  const { outside, nOutside } = view();
  if (rows) {
    const axis = (own) => (own.levels ? own : { title: own.title, domain: padded(extent(own.values), 0.03) });
    const legend = [...groupLegend(), ...(nOutside ? [OUTSIDE] : [])];
    const chart = new Chart(panel, { x: axis(x), y: axis(y), legend, height: 270 });
    const along = (own, row, salt) => own.values[row] + (own.levels ? 0.5 + 0.7 * jitter(row, salt) : 0);
    const place = (row) => [along(x, row, 1), along(y, row, 2)];
    scatter(chart, place);
    chart.points(positions(rows.ids.length).filter((row) => outside?.[row]).map(place), "cross", INK, 3);
    return;
  }
  // Each pair is stored once, with the earlier covariate first.
  const [i, j] = extent(state.plane);
  const pair = (i * (2 * data.paired.length - i - 1)) / 2 + j - i - 1;
  const swapped = i !== state.plane[0];
  const tiles = data.densities[pair].map((flat) => (swapped ? flat.map((_, k) => flat[k + [2, 2, -2, -2, 0][k % 5]]) : flat));
  const marks = (outside ?? []).map((own) => own[pair].map(([a, b]) => (swapped ? [b, a] : [a, b])));
  drawDensities(panel, x, y, tiles, marks);
  const notes = [
    DENSITY_NOTE,
    outside && nOutside !== 0 && `Rows outside the common support are marked only where ${data.least} or more of an arm can share a cross.`,
    data.paired.length < data.covariates.length && "The lists leave out factors with many levels, and the best balanced of many covariates.",
  ];
  readout(panel, html("p", { class: "note" }, notes.filter(Boolean).join(" ")));
};

panels.risk = (panel) => {
  const { score } = view();
  const risk = score.risks[state.outcome];
  const title = `Predicted ${data.outcomes[state.outcome]}`;
  if (rows) {
    const predicted = rows.untreated[state.outcome];
    const y = { domain: padded(extent(predicted), 0.03), title };
    const chart = new Chart(panel, { x: scoreAxis(score), y, legend: groupLegend(), height: 270 });
    scatter(chart, (row) => [score.values[row], predicted[row]]);
  } else {
    drawDensities(panel, { title: score.title, edges: risk.x }, { title, edges: risk.y }, risk.tiles);
  }
  readout(
    panel,
    `Their correlation is ${fixed(risk.correlation, 2)}. The further it is from 0, the more a crude comparison is confounded.`,
    !rows && html("p", { class: "note" }, DENSITY_NOTE),
  );
};
