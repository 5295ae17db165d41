"""The rows in which the treatment was open. No model covers the others, and their factor is 1."""

import numpy as np

from equipoise.data.panel import Panel
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Mask, ratio

BY_DESIGN = 1e-4  # What has less chance than this of being the same for all in a period is so by design.
FEWEST_BY_DESIGN = 5


def not_yet_treated(treatment: Treatment, panel: Panel) -> Mask:
    """The rows that follow none with a treatment. Of several arms, the reference is the untreated one."""
    if not isinstance(treatment, Arms):
        raise OptionError(f"absorbing=True needs arms, and {treatment.name!r} is continuous.", "Leave it out.")
    before = np.where(panel.previous < 0, treatment.reference, treatment.codes[panel.previous])
    started = before != treatment.reference
    panel.refuse(
        started & (treatment.codes != before),
        f"absorbing=True says that {treatment.name!r} never stops once started, but it stops",
        f"Carry the treatment forward from its start, or leave absorbing out and add lag({treatment.name}).",
    )
    return np.asarray(~started)


def fixed_periods(treatment: Treatment, panel: Panel, among: Mask) -> Mask:
    """The periods in which these rows all have one treatment, and chance cannot explain that.

    A pooled model would give them probabilities that vary with the covariates, and so weights that bias the sample.
    A period in which a rare treatment merely happens not to start stays in the model.
    """
    values = treatment.codes if isinstance(treatment, Arms) else treatment.values
    periods, size = panel.periods.codes, panel.n_periods
    example = np.zeros(size, values.dtype)
    example[periods[among]] = values[among]
    counts = np.bincount(periods, among, size)
    uniform = (counts >= FEWEST_BY_DESIGN) & (np.bincount(periods, among & (values == example[periods])) == counts)
    fixed = np.zeros(size, bool)
    for value in np.unique(example[uniform]):
        has = values == value
        untreated = isinstance(treatment, Arms) and value == treatment.reference
        had = np.where(panel.previous < 0, untreated, has[panel.previous]) * 1  # Treatments tend to carry on.
        chances = ratio(np.bincount(had, among & has), np.bincount(had, among))
        log_chance = np.bincount(periods, np.log(np.where(among & has, chances[had], 1.0)))
        fixed |= uniform & (example == value) & (log_chance < np.log(BY_DESIGN))
    return fixed
