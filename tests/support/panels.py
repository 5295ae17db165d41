"""Made-up long tables in which treatment lowers a marker that prompts later treatment."""

from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit


@cache
def make_panel(n_units=250, n_periods=4, seed=0, regime=None):
    """Shuffled rows. Each treated period lowers the final `y` by 1.5: by 1 directly, and by 0.5 through the marker."""
    rng = np.random.default_rng(seed)
    female, frailty, size = rng.integers(2, size=n_units), rng.normal(size=n_units), rng.uniform(0.5, 2, n_units)
    a, marker, total = np.zeros((3, n_units))
    followed, periods = np.ones(n_units, bool), []
    for period in range(n_periods):
        marker = 0.7 * frailty - a + rng.normal(size=n_units)
        a = (rng.random(n_units) < expit(-0.3 + 0.6 * marker + 0.8 * a + 0.3 * female)) * 1.0
        a = a if regime is None else np.full(n_units, float(regime))
        total += -1.0 * a + 0.5 * marker
        lost = (rng.random(n_units) < expit(-3 + 0.5 * marker)) & (regime is None)
        columns = {
            "id": np.arange(n_units),
            "period": period,
            "clinic": np.arange(n_units) % 20,
            "size": size,
            "female": female,
            "marker": marker,
            "a": a.astype(int),
            "arm": np.array(["low", "none", "high"])[
                np.digitize(0.5 * marker + rng.logistic(size=n_units), [-0.7, 0.7])
            ],
            "dose": 0.3 * marker + rng.normal(size=n_units),
            "lost": lost * 1,
            "y": np.where(lost, np.nan, total - 0.5 * a + frailty + rng.normal(size=n_units)),
            "sick": (rng.random(n_units) < expit(-1.8 + 0.6 * marker - 0.5 * a)) * ~lost * 1,
        }
        periods.append(pl.DataFrame(columns, nan_to_null=True).filter(followed))
        followed = followed & ~lost
    return pl.concat(periods).sample(fraction=1, shuffle=True, seed=seed)


def until_sick(panel):
    """Without the rows after a unit's first event."""
    earlier = pl.col("sick").cum_sum().over("id", order_by="period") - pl.col("sick")
    return panel.filter(earlier == 0)
