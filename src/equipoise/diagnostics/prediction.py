"""How well scores predict the treatment. None of this says whether their weights balance anything."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.ranks import TIE


def modelled_arms(n_arms: int) -> range:
    """The arms whose probabilities are worth a look: of two, each determines the other."""
    return range(1 if n_arms == 2 else 0, n_arms)


def areas_under_curve(probabilities: Array, member: Mask, weight_sets: Sequence[Array]) -> Array:
    """The AUC under each set of weights, with ties counting half. With more arms, the mean of each against the rest."""
    areas = []
    for arm in modelled_arms(len(member)):
        order = probabilities[arm].argsort()
        ordered, inside = probabilities[arm][order], member[arm][order]
        starts = np.flatnonzero(np.r_[True, np.diff(ordered) > TIE * np.minimum(ordered, 1 - ordered)[1:]])
        for weights in (weights[order] for weights in weight_sets):
            cases, others = (np.add.reduceat(weights * rows, starts) for rows in (inside, ~inside))
            pairs = cases.sum() * others.sum()
            areas.append(cases.dot(others.cumsum() - others / 2) / pairs if pairs else np.nan)
    return np.asarray(np.reshape(areas, (-1, len(weight_sets))).mean(axis=0))


def prediction_metrics(probabilities: Array, member: Mask, case_weights: Array) -> dict[str, float]:
    """`auc`, `log_loss` and `brier`, of (arms, n) probabilities. Past two arms, the Brier score is their sum."""
    rows = case_weights > 0
    if not rows.all():
        probabilities, member, case_weights = probabilities[:, rows], member[:, rows], case_weights[rows]
    with np.errstate(divide="ignore"):
        losses = -np.log((probabilities * member).sum(axis=0))
    errors = sum(np.square(probabilities[arm] - member[arm]) for arm in modelled_arms(len(member)))
    return {
        "auc": float(areas_under_curve(probabilities, member, [case_weights])[0]),
        "log_loss": float(np.average(losses, weights=case_weights)),
        "brier": float(np.average(errors, weights=case_weights)),
    }


def calibration_table(scores: Array, received: Mask, case_weights: Array, bins: Codes) -> dict[str, Any]:
    """For each bin that has rows: `n`, its `share` of the weight, the mean `score` and the share `observed` in the arm.

    `lower` and `upper` are Wilson's 95% interval at the bin's effective sample size.
    """
    n, total, square, predicted, observed = (
        np.bincount(bins, values)
        for values in (case_weights > 0, case_weights, case_weights**2, case_weights * scores, case_weights * received)
    )
    n, total, square, predicted, observed = (values[n > 0] for values in (n, total, square, predicted, observed))
    share, spread = observed / total, 1.959963984540054**2 * square / total**2
    centre = (share + spread / 2) / (1 + spread)
    reach = np.sqrt(spread * np.maximum(share * (1 - share), 0) + spread**2 / 4) / (1 + spread)
    return {
        "n": n.astype(int),
        "share": total / total.sum(),
        "score": predicted / total,
        "observed": share,
        "lower": np.maximum(centre - reach, 0),
        "upper": np.minimum(centre + reach, 1),
    }
