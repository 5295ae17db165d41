"""How many columns a design may have."""

from collections.abc import Mapping

from equipoise.data.formula import Term, term_label
from equipoise.errors import DataError
from equipoise.numerics.products import MAX_GRAM_COLUMNS

MAX_WIDE_COLUMNS = 100_000


def check_higher_terms(n_variables: int, *, interactions: bool) -> None:
    """Refuse powers or products of too many variables, before any is computed."""
    if (n_variables * (n_variables + 1) // 2 if interactions else n_variables) > MAX_GRAM_COLUMNS:
        raise DataError(
            f"{'Products' if interactions else 'Powers and quantiles'} of {n_variables:,} covariates would pass the "
            f"limit of {MAX_GRAM_COLUMNS:,} columns.",
            "Write the terms that matter in a formula instead.",
        )


def check_width(widths: Mapping[Term, int], *, wide: bool, purpose: str) -> None:
    """Refuse terms that make too many columns. `wide` says that they are for something that forms no Hessian."""
    total, limit = sum(widths.values()), MAX_WIDE_COLUMNS if wide else MAX_GRAM_COLUMNS
    if total <= limit:
        return
    widest = max(widths, key=widths.__getitem__)
    cause = f"; {term_label(widest)} makes {widths[widest]:,}" if widths[widest] > 1 else ""
    hint = "Merge rare levels or leave terms out."
    if total <= MAX_WIDE_COLUMNS:
        hint += f" Weights for arms in memory, with a penalty or a tolerance, take up to {MAX_WIDE_COLUMNS:,}."
    raise DataError(f"The formula makes {total:,} columns, past the limit of {limit:,} for {purpose}{cause}.", hint)
