// The panels on the scores, their calibration, and the weights.

let overlapChart; // Kept so that a drag can be read against its axis.

const byGroup = (table, group) => table.map((bin) => bin[group]);

function densityOf(edges, totals) {
  const whole = sum(totals);
  return totals.map((total, bin) => total / whole / (edges[bin + 1] - edges[bin]));
}

panels.overlap = (panel) => {
  const { score, nOutside } = view();
  const { edges, support } = score;
  const mirrored = data.groups.length === 2;
  const heights = data.groups.map((_, group) => densityOf(edges, byGroup(score.mass, group)));
  const top = 1.05 * Math.max(...heights.flat());
  const y = { domain: [mirrored ? -top : 0, top], title: "Density", format: (value) => brief(Math.abs(value)) };
  const chart = (overlapChart = new Chart(panel, { x: scoreAxis(score), y, legend: swatches() }));

  const outside = support.length ? [[edges[0], support[0]], [support[1], edges.at(-1)]] : [[edges[0], edges.at(-1)]];
  for (const [from, to] of outside) chart.stripe(from, to, { fill: INK, opacity: 0.09 });
  chart.stripe(...bandScores(score), BAND);
  heights.forEach((own, group) => {
    const colour = data.colours[group];
    if (!mirrored) return chart.steps(edges, own, { stroke: colour, "stroke-dasharray": DASHES[group % DASHES.length] });
    own.forEach((height, bin) => {
      const inside = bin >= state.band[0] && bin < state.band[1];
      // An outline would hide the low bars of the tails.
      const paint = { fill: colour, opacity: inside ? 1 : 0.7, stroke: height > 0.04 * top ? "white" : "none", "stroke-width": 0.6 };
      chart.box(edges[bin], edges[bin + 1], 0, group ? height : -height, paint);
    });
  });
  chart.stripe(...bandScores(score), { ...BAND, fill: "none" });
  if (rows) markSelected(chart, [score.values[state.selected], 0]);

  const inBand = data.groups.map((_, group) => sum(byGroup(score.n.slice(...state.band), group)));
  const about = score.strata ? "" : "about ";
  const beyond = nOutside === null ? `fewer than ${data.least}` : `${rows || !nOutside ? "" : "about "}${counted(nOutside)}`;
  readout(
    panel,
    htmlTable(
      ["Arm", "Rows", "Scores", `In ${describeBand(bandScores(score))}`],
      data.groups.map((name, group) => [
        name,
        counted(data.sizes[group]),
        score.ranges[group].map((value) => brief(value, 6)).join(" to "),
        about + counted(inBand[group]),
      ]),
    ),
    support.length
      ? `Common support: ${support.map((value) => brief(value, 6)).join(" to ")}. Rows outside it${mirrored ? "" : " for some arm's score"}: ${beyond}.`
      : "There is no common support.",
  );
};

panels.calibration = (panel) => {
  const { score, prediction } = view();
  const { score: means, observed, lower, upper } = score.calibration;
  const domain = [0, Math.min(1, 1.05 * Math.max(...upper, ...means))];
  const chart = new Chart(panel, {
    x: { domain, title: "Mean score" },
    y: { domain, title: `Share in the arm: ${data.groups[score.arm]}` },
    height: 260,
  });
  const colour = data.colours[score.arm];
  chart.line([[0, 0], [domain[1], domain[1]]], { "stroke-dasharray": "4 3" });
  means.forEach((mean, i) => chart.line([[mean, lower[i]], [mean, upper[i]]], { stroke: colour, "stroke-width": 1.4 }));
  chart.points(means.map((mean, i) => [mean, observed[i]]), score.arm, colour);
  if (rows) markSelected(chart, [score.values[state.selected], score.values[state.selected]]);
  readout(panel, prediction.metrics.map(([name, value]) => `${name} ${fixed(value)}`).join(" · "), ...prediction.notes);
};

panels.weights = (panel) => {
  const { score, ess, largest } = view();
  if (score) drawWeightsAgainstScore(panel);
  else drawWeightHistogram(panel);
  const table = data.groups.map((name, group) => [
    name,
    counted(data.sizes[group]),
    counted(ess[group]),
    largest[group].slice(0, 3).map((weight) => brief(weight, 3)).join(", "),
  ]);
  const key = score
    ? "Pale marks are the mean weights of bins, sized by their counts. Solid ones are each arm's five largest."
    : "Marks are each group's five largest weights. The first bar also holds all weights below the axis.";
  readout(panel, htmlTable(["Group", "Rows", "ESS", "Largest weights"], table), !(score && rows) && html("p", { class: "note" }, key));
};

function drawWeightsAgainstScore(panel) {
  const { score, largest, weights } = view();
  const y = { domain: [0, 1.08 * Math.max(...largest.flat(), ...score.weight.flat()) || 1], title: "Weight" };
  const chart = new Chart(panel, { x: scoreAxis(score), y, legend: groupLegend() });
  chart.stripe(...bandScores(score), BAND);
  const radius = (n) => 2.5 + 5 * Math.sqrt(n / Math.max(...score.n.flat()));
  data.colours.forEach((colour, group) => {
    const bins = positions(score.n.length).filter((bin) => score.n[bin][group] && !rows);
    const means = bins.map((bin) => [score.mean[bin][group], score.weight[bin][group], radius(score.n[bin][group])]);
    chart.points(means, group, colour, 0, { opacity: 0.45 });
    chart.points(largest[group].map((weight, i) => [score.largest[group][i], weight]), group, colour, 3);
  });
  if (rows) scatter(chart, (row) => [score.values[row], weights[row]]);
}

// A lane for each group, on a log scale.
function drawWeightHistogram(panel) {
  const { spread, largest, weights } = view();
  const x = { domain: [spread[0].edges[0], spread[0].edges.at(-1)], title: "Weight (log scale)", logged: true };
  const chart = new Chart(panel, { x, y: { levels: data.groups }, height: Math.max(220, 60 * data.groups.length) });
  spread.forEach(({ edges, n }, group) => {
    const heights = densityOf(edges, n);
    const [colour, floor, top] = [data.colours[group], group + 0.95, Math.max(...heights)];
    heights.forEach((height, bin) => chart.box(edges[bin], edges[bin + 1], floor, floor - (0.85 * height) / top, { fill: colour, opacity: 0.7 }));
    chart.points(largest[group].map((weight) => [Math.log10(weight), group + 0.5]), group, colour, 3.5, { stroke: "white" });
  });
  if (rows) markSelected(chart, [Math.log10(weights[state.selected]), rows.groups[state.selected] + 0.5]);
}
