// The nearest pair and the table, which exist only in a report made with participants.

const PAGE_ROWS = 15;

// Each column has a name, a value to sort a row by, and its text.
function participantColumns() {
  const { score, weights } = view();
  const numbers = (name, values, format = (value) => brief(value, 6)) => ({
    name,
    value: (row) => values[row] ?? -Infinity,
    text: (row) => format(values[row]),
  });
  const scores = (own) => numbers(own.name, own.score.values, (value) => fixed(value, 4));
  const covariates = data.covariates.map(({ name, levels }, i) => {
    const column = numbers(name, rows.values[i], levels ? (code) => levels[code] : undefined);
    return { ...column, isCovariate: true, text: (row) => (rows.filled[i].includes(row) ? "missing" : column.text(row)) };
  });
  return [
    { name: "Id", value: (row) => rows.ids[row], text: (row) => rows.ids[row] },
    numbers("Group", rows.groups, (group) => data.groups[group]),
    ...rows.others.map(([name, values]) => numbers(name, values)),
    ...covariates,
    ...(score ? [...data.views.map(scores), numbers("Quintile", score.quintiles)] : []),
    numbers("Weight", weights, brief),
  ];
}

const collator = new Intl.Collator("en", { numeric: true });

function sortedRows() {
  const order = positions(rows.ids.length);
  if (state.sort.column === null) return order;
  const values = order.map(participantColumns()[state.sort.column].value);
  const compare = typeof values[0] === "string" ? collator.compare : (a, b) => (a > b) - (a < b);
  return order.sort((a, b) => state.sort.sign * compare(values[a], values[b]));
}

panels.participants = (panel) => {
  const columns = participantColumns();
  const first = state.page * PAGE_ROWS;
  const listed = sortedRows().slice(first, first + PAGE_ROWS);
  const sorter = ({ name }, column) => {
    const button = html("button", { id: `sort-${column}` }, name);
    button.addEventListener("click", () => {
      state.sort = { column, sign: state.sort.column === column ? -state.sort.sign : 1 };
      state.page = 0;
      redraw("participants");
      document.getElementById(button.id).focus({ preventScroll: true });
    });
    return button;
  };
  const table = htmlTable(columns.map(sorter), listed.map((row) => columns.map((column) => column.text(row))));
  table.querySelectorAll("th")[state.sort.column]?.setAttribute("aria-sort", state.sort.sign > 0 ? "ascending" : "descending");
  table.querySelectorAll("tbody tr").forEach((line, i) => {
    line.classList.toggle("selected", listed[i] === state.selected);
    line.tabIndex = 0;
    line.addEventListener("click", () => select(listed[i]));
    line.addEventListener("keydown", (event) => event.key === "Enter" && select(listed[i]));
  });
  panel.querySelector(".grid").replaceChildren(...table.children);
  const end = first + listed.length;
  document.getElementById("page-range").textContent = `${counted(first + 1)} to ${counted(end)} of ${counted(rows.ids.length)}`;
  document.getElementById("previous-page").disabled = first === 0;
  document.getElementById("next-page").disabled = end === rows.ids.length;
};

panels.pair = (panel) => {
  const { values: scores, title } = view().score;
  const gap = (row) => Math.abs(scores[row] - scores[state.selected]);
  const others = positions(rows.ids.length).filter((row) => rows.groups[row] !== rows.groups[state.selected]);
  const pair = [state.selected, ...(others.length ? [others.reduce((best, row) => (gap(row) < gap(best) ? row : best))] : [])];
  const columns = participantColumns().filter((column) => column.isCovariate);
  const lines = [
    ...columns.map(({ name, text }, i) => ({ name, text, values: rows.values[i] })),
    { name: title, text: (row) => fixed(scores[row], 4), values: scores },
  ];

  const legend = pair.map((row, i) => ({
    text: `${i ? "Nearest" : "Selected"}: ${rows.ids[row]} (${data.groups[rows.groups[row]]})`,
    colour: data.colours[rows.groups[row]],
    shape: rows.groups[row],
  }));
  const x = { domain: [0, 1], title: "Percentile among the participants", format: (share) => brief(100 * share) };
  const y = { levels: lines.map(({ name }) => name) };
  const chart = new Chart(panel, { x, y, legend, height: Math.max(26 * lines.length, Math.min(42 * lines.length, 290)), right: 18 });
  lines.forEach(({ text, values }, line) => {
    const rank = (row) => sum(values.map((value) => (value < values[row]) + (value === values[row]) / 2)) / values.length;
    const points = pair.map((row) => [rank(row), line + 0.5]);
    chart.line(points, { "stroke-width": 2, opacity: 0.5 });
    pair.forEach((row, i) => {
      chart.points([points[i]], legend[i].shape, legend[i].colour, i ? 4.5 : 6, { stroke: "white" });
      // The lower value is written to the left and the higher to the right, or above if there is no room there.
      const words = shortened(text(row), 110);
      const leftward = i ? points[1][0] < points[0][0] : points[0][0] <= points.at(-1)[0];
      const start = chart.x(points[i][0]) + (leftward ? -10 - textWidth(words) : 10);
      const inside = Math.min(Math.max(start, chart.left), chart.right + 16 - textWidth(words));
      const label = chart.text(inside, chart.y(line + 0.5) - (inside === start ? 0 : 12), words, "start");
      fill(label, { stroke: "white", "stroke-width": 4, "paint-order": "stroke" }, []);
    });
  });
};
