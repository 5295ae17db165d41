"""Running bootstrap replicates: in batches where the fit allows, and with every failure accounted for."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from equipoise.errors import EquipoiseError, FitError, count
from equipoise.inference.estimator import Estimate, Estimator
from equipoise.inference.resampling import Resampling
from equipoise.numerics.arrays import Array, multiply
from equipoise.numerics.blocks import BLOCK_ROWS
from equipoise.numerics.threads import in_parallel
from equipoise.numerics.weights import AnalysisWeights
from equipoise.progress import progress

FAILURES_ALLOWED = 0.01
MAX_BATCH = 100
CACHED_CELLS = (
    160_000  # A batch's values for one block of rows: enough for fast products, and few enough for the cache.
)
MAX_CELLS = 2**22  # A batch's values for all rows, 32 MB, of which a refit holds about a dozen.


@dataclass(frozen=True, eq=False)
class Replicates:
    """(q, replicates) estimates from those that succeeded, and how many failed for each cause."""

    values: Array
    failures: Counter[str]


@dataclass(frozen=True, eq=False)
class Replicator:
    """Does a whole analysis again, with its case weights multiplied by others."""

    refit: Callable[[Array], AnalysisWeights]
    batched: bool
    case_weights: Array
    estimator: Estimator
    point: Estimate

    def results(
        self, multipliers: Callable[[range], Array], n_replicates: int, title: str
    ) -> Generator[Array | str, None, None]:
        """Each replicate's estimates in turn, or the cause of its failure. `multipliers` gives (replicates, n)."""
        n_rows = len(self.case_weights)
        size = batch_size(n_rows) if self.batched else 1
        batches = [range(start, min(start + size, n_replicates)) for start in range(0, n_replicates, size)]

        def run(batch: range) -> list[Array | str]:
            return self._batch(multiply(multipliers(batch), self.case_weights))

        # A large fit, or one that takes no batch, uses every core itself, and one at a time bounds the memory.
        side_by_side = self.batched and n_rows <= 8 * BLOCK_ROWS
        keep_memory_warm()
        with progress(n_replicates, title) as advance:
            for results in in_parallel(run, batches) if side_by_side else map(run, batches):
                yield from results
                advance(len(results))

    @np.errstate(all="ignore")
    def _batch(self, case_weights: Array) -> list[Array | str]:
        if len(case_weights) == 1:
            return [self._alone(case_weights[0])]
        try:
            values, sound = self._estimate(case_weights)
        except EquipoiseError:
            return [self._alone(member) for member in case_weights]
        return [values[:, i] if sound[i] else self._alone(member) for i, member in enumerate(case_weights)]

    def _alone(self, case_weights: Array) -> Array | str:
        try:
            values, sound = self._estimate(case_weights)
        except EquipoiseError as error:
            return failure_cause(error)
        return values if sound else "An estimate was undefined, as when a group is left with no rows."

    def _estimate(self, case_weights: Array) -> tuple[Array, Array]:
        """The estimates, and which members' can be used. A quantity that the sample leaves undefined may stay so."""
        weights = self.refit(case_weights)
        values, total = self.estimator(weights, self.point).values, weights.values.sum(axis=-1)
        defined = np.isfinite(values[np.isfinite(self.point.values)]).all(axis=0)
        return values, defined & np.isfinite(total) & (total > 0)


def draw_replicates(replicator: Replicator, resampling: Resampling, n_replicates: int) -> Replicates:
    """Stops as soon as too many have failed."""
    values: list[Array] = []
    failures: Counter[str] = Counter()
    with closing(replicator.results(resampling.multipliers, n_replicates, "Bootstrap")) as results:
        for n_tried, result in enumerate(results, 1):
            if not isinstance(result, str):
                values.append(result)
                continue
            failures[result] += 1
            if failures.total() > FAILURES_ALLOWED * n_replicates:
                other = "" if resampling.fractional else ', or use kind="fractional", which keeps every row in'
                raise FitError(
                    f"{failures.total():,} of the first {count(n_tried, 'bootstrap replicate')} failed, which is more "
                    f"than {FAILURES_ALLOWED:.0%} of the {n_replicates:,} asked for. {list_failures(failures)}",
                    f"An interval from the rest would be biased. Merge rare levels or simplify the models{other}.",
                )
    return Replicates(np.stack(values, axis=-1), failures)


def batch_size(n_rows: int) -> int:
    """It depends on the rows alone, since the members of a batch affect one another's last digits."""
    return max(1, min(MAX_BATCH, CACHED_CELLS // min(n_rows, BLOCK_ROWS), MAX_CELLS // n_rows))


def keep_memory_warm() -> None:
    """glibc hands free memory back to the system once there is twice the largest block freed so far (up to 32 MB).
    Touching it afresh in every batch can double a bootstrap's time, so free one large block, which is never touched.
    """
    np.empty(31 * 2**20, np.uint8)


def failure_cause(error: EquipoiseError) -> str:
    """The problem without its counts of rows, which differ between failures that have one reason."""
    return re.sub(r"\b\d[\d,]* rows?\b", "some rows", error.problem)


def list_failures(failures: Mapping[str, int], limit: int = 3) -> str:
    """The commonest causes, with their counts."""
    commonest = Counter(failures).most_common(limit)
    others = sum(failures.values()) - sum(times for _, times in commonest)
    return " ".join(f"({times:,}) {cause}" for cause, times in [*commonest, ("Other causes.", others)] if times)
