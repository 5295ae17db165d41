// Connecting the controls to the state, and the first drawing.

const control = (id) => document.getElementById(id);

function offer(id, names, chosen, choose) {
  control(id)?.append(...names.map((name, value) => html("option", { value }, name)));
  if (control(id)) control(id).value = chosen;
  control(id)?.addEventListener("change", (event) => choose(Number(event.target.value)));
}

function setBand(first, end) {
  const { edges } = view().score;
  state.band = [first, end];
  ["band-from", "band-to"].forEach((id, i) => {
    Object.assign(control(id), { max: edges.length - 2 + i, value: state.band[i] });
    control(id).setAttribute("aria-valuetext", brief(edges[state.band[i]], 3));
  });
}

function moveBand(first, end) {
  if (first === state.band[0] && end === state.band[1]) return;
  setBand(first, end);
  redraw("overlap", "band", "weights");
}

function nearestEdge(value) {
  const gaps = view().score.edges.map((edge) => Math.abs(edge - value));
  return gaps.indexOf(Math.min(...gaps));
}

function connectBand() {
  const { n, edges } = view().score;
  const half = sum(n.flat()) / 2;
  const median = n.findIndex((_, bin) => sum(n.slice(0, bin + 1).flat()) >= half);
  const reach = 0.025 * (edges.at(-1) - edges[0]);
  setBand(nearestEdge(edges[median] - reach), nearestEdge(edges[median + 1] + reach));
  control("band-from").addEventListener("input", ({ target }) => moveBand(+target.value, Math.max(state.band[1], +target.value + 1)));
  control("band-to").addEventListener("input", ({ target }) => moveBand(Math.min(state.band[0], target.value - 1), +target.value));

  const host = document.querySelector("#overlap .chart");
  const drag = (event) => {
    const { edges: own } = view().score;
    const width = state.band[1] - state.band[0];
    const under = own.findLastIndex((edge) => edge <= overlapChart.valueAt(event));
    const first = Math.min(Math.max(under - Math.floor(width / 2), 0), own.length - 1 - width);
    moveBand(first, first + width);
  };
  host.addEventListener("pointerdown", (event) => {
    host.setPointerCapture(event.pointerId);
    drag(event);
  });
  host.addEventListener("pointermove", (event) => host.hasPointerCapture(event.pointerId) && drag(event));
}

control("views")?.addEventListener("change", ({ target }) => {
  const scores = bandScores(view().score);
  state.view = Number(target.value);
  const first = Math.min(nearestEdge(scores[0]), view().score.n.length - 1);
  setBand(first, Math.max(nearestEdge(scores[1]), first + 1));
  redraw();
});

// Start with the covariates that were least balanced, and with numbers rather than factors.
const favourites = positions(data.paired.length).sort((a, b) => !!covariateAxis(a).levels - !!covariateAxis(b).levels);
state.plane = favourites.slice(0, 2);
state.bandMeasure = state.quintileMeasure = Math.max(0, measures.findIndex((own) => own.covariate === data.paired[favourites[0]]));

const measureNames = measures.map(({ name }) => name);
offer("band-measure", measureNames, state.bandMeasure, (chosen) => {
  state.bandMeasure = chosen;
  redraw("band");
});
offer("quintile-measure", measureNames, state.quintileMeasure, (chosen) => {
  state.quintileMeasure = chosen;
  redraw("quintiles");
});
offer("risk-outcome", data.outcomes, 0, (chosen) => {
  state.outcome = chosen;
  redraw("risk");
});
["plane-x", "plane-y"].forEach((id, axis, ids) =>
  offer(id, data.paired.map((covariate) => data.covariates[covariate].name), state.plane[axis], (chosen) => {
    // Choosing the other axis's covariate swaps the two.
    if (chosen === state.plane[1 - axis]) control(ids[1 - axis]).value = state.plane[1 - axis] = state.plane[axis];
    state.plane[axis] = chosen;
    redraw("plane");
  }),
);
for (const [id, step] of [["previous-page", -1], ["next-page", 1]]) {
  control(id)?.addEventListener("click", () => {
    state.page += step;
    redraw("participants");
  });
}
if (view().score) connectBand();

let drawnWidth = document.body.clientWidth;
addEventListener("resize", () => {
  if (drawnWidth !== (drawnWidth = document.body.clientWidth)) redraw();
});
redraw();
