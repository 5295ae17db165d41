// The Love plot.

const some = (names) => names.slice(0, 12).join(", ") + (names.length > 12 ? ` and ${names.length - 12} more` : "");

panels.balance = (panel) => {
  const { title, limit, rows: table, withheld, merged, partial } = view().balance;
  const notes = [
    partial && `These are the ${table.length} least balanced, before or after weighting.`,
    merged.length && `Rare levels of ${some(merged)} are merged here; the verdict checks each of them.`,
    withheld.length &&
      `Not drawn, since they would describe fewer than ${data.least} people in an arm: ${some(withheld)}. The verdict checks them too.`,
    data.groups.length > 2 && title.includes("difference") && "Each difference is between the two arms furthest apart.",
  ].filter(Boolean);
  const note = notes.length && html("p", { class: "note" }, notes.join(" "));
  panel.querySelector("figure").hidden = !table.length;
  if (!table.length) return readout(panel, note || "There are no covariates to check.");

  // A covariate that gives the treatment away has no finite difference, and is drawn at the edge.
  const stages = [1, 2].map((stage) => table.map((row) => row[stage] ?? Infinity));
  const edge = 1.05 * Math.max(1.5 * limit, ...stages.flat().filter(Number.isFinite));
  const legend = [
    { text: "Before weighting", colour: GREY, shape: 0 },
    { text: "After weighting", colour: data.colours[0], shape: 1 },
  ];
  panel.classList.toggle("tall", table.length > 50); // Other panels then stack beside it.
  const height = Math.max(16 * table.length, Math.min(30 * table.length, 290));
  const chart = new Chart(panel, { x: { domain: [0, edge], title }, y: { levels: table.map(([name]) => name) }, legend, height });
  chart.line([[limit, 0], [limit, table.length]], { "stroke-dasharray": "4 3" });
  stages.forEach((values, stage) => chart.points(values.map((value, i) => [value, i + 0.5]), stage, legend[stage].colour, 4));
  const [before, after] = stages.map((values) => {
    const worst = values.indexOf(extent(values)[1]);
    return `${Number.isFinite(values[worst]) ? fixed(values[worst]) : "infinite"} (${table[worst][0]})`;
  });
  readout(panel, `The largest drawn is ${before} before weighting, and ${after} after.`, note);
};
