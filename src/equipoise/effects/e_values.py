"""VanderWeele and Ding's E-value, from a risk ratio or from something that approximates one."""

import numpy as np

from equipoise.numerics.arrays import Array

LOG_RISK_RATIO_PER_SD = 0.91  # A standardised difference d is a log odds ratio of about 1.81 d, and RR ≈ √OR.


@np.errstate(over="ignore", divide="ignore")
def e_values(ratios: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """For risk ratios, and for the end of each interval that is nearer to 1; that is 1 if the interval holds 1."""

    def e_value(ratios: Array) -> Array:
        away = np.maximum(ratios, 1 / ratios)
        return np.asarray(away + np.sqrt(away * (away - 1)))

    return e_value(ratios), e_value(np.clip(1.0, lower, upper))


@np.errstate(invalid="ignore", divide="ignore")
def risk_ratio_of_hazards(ratios: Array) -> Array:
    """The approximation for an outcome that is common by the end of follow-up. For a rare one it errs towards 1."""
    return np.asarray((1 - 0.5 ** np.sqrt(ratios)) / (1 - 0.5 ** np.sqrt(1 / ratios)))
