"""Running bootstrap replicates: in batches where the fit allows, and with every failure accounted for."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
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
    failures: dict[str, int]


@dataclass(frozen=True, eq=False)
class Replicator:
    """Does a whole analysis again under the case weights of any replicate."""

    refit: Callable[[Array], AnalysisWeights]
    batched: bool
    estimator: Estimator
    point: Estimate
    case_weights: Array
    resampling: Resampling

    def run(self, n_replicates: int) -> Replicates:
        """Stops as soon as too many have failed."""
        n_rows = len(self.case_weights)
        size = batch_size(n_rows) if self.batched else 1
        batches = [range(start, min(start + size, n_replicates)) for start in range(0, n_replicates, size)]
        # A large fit, or one that takes no batch, uses every core itself, and one at a time bounds the memory.
        side_by_side = self.batched and n_rows <= 8 * BLOCK_ROWS
        keep_memory_warm()
        values: list[Array] = []
        failures: Counter[str] = Counter()
        with progress(n_replicates, "Bootstrap") as advance:
            for results in in_parallel(self._batch, batches) if side_by_side else map(self._batch, batches):
                values += [result for result in results if not isinstance(result, str)]
                failures.update(result for result in results if isinstance(result, str))
                if failures.total() > FAILURES_ALLOWED * n_replicates:
                    raise self._too_many(failures, len(values) + failures.total(), n_replicates)
                advance(len(results))
        return Replicates(np.stack(values, axis=-1), dict(failures.most_common()))

    @np.errstate(all="ignore")
    def _batch(self, replicates: Sequence[int]) -> list[Array | str]:
        """Each replicate's estimates, or the cause of its failure."""
        case_weights = multiply(self.resampling.multipliers(replicates), self.case_weights)
        if len(replicates) == 1:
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

    def _too_many(self, failures: Counter[str], n_tried: int, n_replicates: int) -> FitError:
        hint = "Merge rare levels or simplify the models."
        if not self.resampling.fractional:
            hint = f'Use kind="fractional", which keeps every row in every replicate. Or: {hint.lower()}'
        return FitError(
            f"{failures.total():,} of the first {count(n_tried, 'bootstrap replicate')} failed, which is more than "
            f"{FAILURES_ALLOWED:.0%} of the {n_replicates:,} asked for. {list_failures(dict(failures.most_common()))}",
            f"An interval from the rest would be biased. {hint}",
        )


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


def list_failures(failures: dict[str, int], limit: int = 3) -> str:
    """The commonest causes, with their counts."""
    causes = [f"({times:,}) {cause}" for cause, times in list(failures.items())[:limit]]
    if others := sum(list(failures.values())[limit:]):
        causes.append(f"({others:,}) Other causes.")
    return " ".join(causes)
