// The panels on a covariate within ranges of the score. Its bins come merged into runs, as privacy needed.

// The counts, the means and their standardised difference in the runs from `first` up to `end`.
function summarise(measure, first, end) {
  const { n, mass, means } = view().score.strata[measure.covariate];
  const runs = positions(end).slice(first);
  const total = (value) => data.groups.map((_, group) => sum(runs.map((run) => value(run, group))));
  const masses = total((run, group) => mass[run][group]);
  const averages = total((run, group) => mass[run][group] * means[measure.level][run][group]).map((own, group) => own / masses[group]);
  const difference = averages.length === 2 ? averages[1] - averages[0] : Math.max(...averages) - Math.min(...averages);
  return { n: total((run, group) => n[run][group]), means: averages, smd: difference / measure.sd };
}

function valueOf(measure, row) {
  const value = rows.values[measure.covariate][row];
  return measure.isShare ? Number(value === measure.level) : value;
}

function measureAxis(measure, summaries, more = []) {
  const [low, high] = extent([...summaries.flatMap((summary) => summary.means).filter(Number.isFinite), ...more]);
  const reach = Math.max(0.25 * measure.sd, 0.08 * (high - low)); // So that a trifling gap does not fill the chart.
  const domain = padded([low - reach, high + reach], 0);
  if (!measure.isShare) return { domain, title: measure.name };
  const format = (share) => `${brief(100 * share)}%`;
  return { domain: [Math.max(0, domain[0]), Math.min(1, domain[1])], title: `Share with ${measure.name}`, format };
}

function summaryTable(measure, corner, labels, summaries) {
  const decimals = Math.min(12, Math.max(0, 3 - Math.floor(Math.log10(3 * measure.sd || 1))));
  const mean = (value) => (measure.isShare && Number.isFinite(value) ? `${fixed(100 * value, 1)}%` : fixed(value, decimals));
  const cells = ({ n, means, smd }) => [...means.map((value, group) => `${mean(value)} (${counted(n[group])})`), fixed(smd)];
  return htmlTable([corner, ...data.groups, "SMD"], summaries.map((summary, i) => [labels[i], ...cells(summary)]));
}

function hasStrata(panel) {
  const shown = !!view().score.strata;
  for (const part of panel.querySelectorAll("figure, .controls")) part.hidden = !shown;
  if (!shown) {
    readout(panel, `Shown only for “${data.views[0].name}”: subtracting the bins of two scores could single someone out.`);
  }
  return shown;
}

panels.band = (panel) => {
  if (!hasStrata(panel)) return;
  const { score } = view();
  const measure = measures[state.bandMeasure];
  const { starts } = score.strata[measure.covariate];
  const first = starts.findLastIndex((bin) => bin <= state.band[0]);
  const end = starts.filter((bin) => bin < state.band[1]).length;
  const [low, high] = [score.edges[starts[first]], score.edges[starts[end] ?? score.n.length]];
  const summaries = [summarise(measure, 0, starts.length), summarise(measure, first, end)];
  const labels = ["Everyone", describeBand([low, high])];

  const inBand = (row) => score.values[row] >= low && score.values[row] <= high;
  const listed = rows && !measure.isShare ? positions(rows.ids.length).filter(inBand) : [];
  const x = measureAxis(measure, summaries, [...listed, ...(rows ? [state.selected] : [])].map((row) => valueOf(measure, row)));
  const chart = new Chart(panel, { x, y: { levels: ["Everyone", "In the band"] }, legend: groupLegend(), height: 200 });
  const lane = (level, group) => level + 0.5 + (0.7 * (group + 0.5)) / data.groups.length - 0.35;
  if (listed.length) {
    const height = (row) => lane(1, rows.groups[row]) + (0.55 * jitter(row, 1)) / data.groups.length;
    scatter(chart, (row) => inBand(row) && [valueOf(measure, row), height(row)]);
  }
  summaries.forEach(({ means }, level) => {
    const points = means.map((mean, group) => [mean, lane(level, group)]);
    if (means.every(Number.isFinite)) chart.line(points, { stroke: INK });
    points.forEach((point, group) => {
      if (Number.isFinite(point[0])) chart.points([point], group, data.colours[group], 7, { stroke: INK });
    });
  });
  if (rows && !listed.includes(state.selected)) {
    markSelected(chart, [valueOf(measure, state.selected), lane(Number(inBand(state.selected)), rows.groups[state.selected])]);
  }
  const widened = low < score.edges[state.band[0]] || high > score.edges[state.band[1]];
  readout(
    panel,
    summaryTable(measure, "Scores: mean (rows)", labels, summaries),
    widened && html("p", { class: "note" }, `The band is widened here, so that no level rests on fewer than ${data.least} people.`),
  );
};

panels.quintiles = (panel) => {
  if (!hasStrata(panel)) return;
  const { score } = view();
  const measure = measures[state.quintileMeasure];
  const { starts, blocks, quintiles } = score.strata[measure.covariate];
  const summaries = blocks.map((run, i) => summarise(measure, run, blocks[i + 1] ?? starts.length));
  const lasts = quintiles.map((_, i) => (quintiles[i + 1] ?? 6) - 1);
  const labels = quintiles.map((first, i) => (first === lasts[i] ? `${first}` : `${first}–${lasts[i]}`));

  const own = rows ? [valueOf(measure, state.selected)] : [];
  const y = measureAxis(measure, summaries, own);
  const chart = new Chart(panel, { x: { levels: labels, title: "Quintile of the score" }, y, legend: groupLegend(), height: 180 });
  data.colours.forEach((colour, group) => {
    const points = summaries.map(({ means }, i) => [i + 0.5, means[group]]).filter(([, mean]) => Number.isFinite(mean));
    chart.line(points, { stroke: colour, "stroke-dasharray": DASHES[group % DASHES.length], opacity: 0.6 });
    chart.points(points, group, colour, 5, { opacity: 0.9 });
  });
  if (rows) {
    const block = quintiles.findLastIndex((first) => first <= score.quintiles[state.selected]);
    markSelected(chart, [block + 0.5, valueOf(measure, state.selected)]);
  }
  const why = `Quintiles are joined where scores are tied${rows ? "" : `, or a level had fewer than ${data.least} people in an arm`}.`;
  readout(panel, summaryTable(measure, "Quintile: mean (rows)", labels, summaries), blocks.length < 5 && html("p", { class: "note" }, why));
};
