"""An effect's standard errors side by side: what fitting the weights gained, and whether to trust the sandwich."""

from contextlib import suppress

import numpy as np

from equipoise.effects.scales import Contrasts
from equipoise.errors import EquipoiseError, listing
from equipoise.inference.estimator import Estimator
from equipoise.inference.intervals import jacobian
from equipoise.numerics.arrays import Array, ratio
from equipoise.report.summary import number
from equipoise.weighting.analysis import PointAnalysis
from equipoise.weighting.estimation.outcomes import read_outcome
from equipoise.weighting.estimation.working import WorkingModels, estimate_means

THIN_SUPPORT = 1.1  # The averaged error over the sandwich, past which the reader is told.
_ROUNDING = 1e-14  # An error this small beside the means is that of a constant outcome, and compares with nothing.
MAX_COLUMNS = 500  # Past this the averaged error's working models would take far longer than the effect did.
_SHOWN = 4  # Contrasts named in a sentence.


def compare_errors(
    analysis: PointAnalysis, outcome: str, function: Estimator, contrasts: Contrasts
) -> dict[str, Array]:
    """For each contrast: `se_fixed`, `se_sandwich`, `variance_removed`, and `se_averaged` (NaN if left out)."""
    models = WorkingModels.of(analysis, outcome, read_outcome(analysis, outcome))
    point = function(analysis.weights)
    rounding = _ROUNDING * np.abs(jacobian(contrasts, point.values)) @ np.abs(point.values)

    def errors(kinds: list[str]) -> list[Array]:
        found = [own.intervals(0.95, contrasts).se for own in estimate_means(analysis, function, kinds, models, point)]
        return [np.where(se <= rounding, 0.0, se) for se in found]

    found = None
    if not _too_wide(analysis):
        with suppress(EquipoiseError):
            found = errors(["fixed", "sandwich", "averaged"])
    fixed, sandwich, averaged = found or [*errors(["fixed", "sandwich"]), np.full_like(rounding, np.nan)]
    removed = ratio(np.square(fixed) - np.square(sandwich), np.square(fixed))
    return {"se_fixed": fixed, "se_sandwich": sandwich, "variance_removed": removed, "se_averaged": averaged}


def error_facts(analysis: PointAnalysis, errors: dict[str, Array]) -> list[tuple[str, str]]:
    """The lines of an effect's summary that `compare_errors` gives."""
    fixed, sandwich, averaged = errors["se_fixed"], errors["se_sandwich"], errors["se_averaged"]
    facts = []
    if not np.allclose(fixed, sandwich, rtol=1e-6, atol=0):
        shares = errors["variance_removed"]
        verb, shares = ("added", -shares) if (shares < 0).all() else ("removed", shares)
        words = (
            f"with the weights held fixed the SE is {_numbers(fixed)}, beside the sandwich's {_numbers(sandwich)}: "
            f"fitting them {verb} {listing((f'{share:z.0%}' for share in shares), _SHOWN)} of that variance"
        )
        facts.append(("Fitting", words))
    if (thin := averaged > THIN_SUPPORT * sandwich).any():
        words = (
            f"The data barely support this target population: the averaged SE is {_numbers(averaged[thin])}, beside "
            f'the sandwich\'s {_numbers(sandwich[thin])}. The interval of se="bias_aware" allows for that.'
        )
        if analysis.recipe.estimand.name != "ATO":
            words += ' Consider estimand="ATO", whose population they support best.'
        facts.append(("Caution", words))
    if _too_wide(analysis):
        words = (
            f'not checked, with over {MAX_COLUMNS} columns; se="averaged" gives the error to set beside the sandwich'
        )
        facts.append(("Support", words))
    return facts


def _too_wide(analysis: PointAnalysis) -> bool:
    return analysis.sample.design.n_model > MAX_COLUMNS


def _numbers(values: Array) -> str:
    return listing(map(number, values), _SHOWN)
