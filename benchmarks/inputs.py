"""The tables on which `run.py` times each feature. Nothing was tuned to any of them but `usual`."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import make_data

from equipoise.lazy import cached_property


@dataclass(frozen=True)
class Case:
    """One table in each form that a contender may want.

    Beside its covariates it has three treatments, `a` (0 or 1), `arm` (three labels) and `dose`; the outcomes `y`,
    `event` (0 or 1), and `time` with `died`; and `group` (four subgroups), `cluster` and `sampling_weight`.
    """

    pandas: pd.DataFrame
    covariates: list[str]

    @property
    def terms(self) -> str:
        return " + ".join(self.covariates)

    @property
    def formula(self) -> str:
        return f"a ~ {self.terms}"

    @cached_property
    def polars(self) -> pl.DataFrame:
        return pl.from_pandas(self.pandas)

    @cached_property
    def path(self) -> Path:
        """A Parquet file, which lasts as long as the case."""
        path = Path(self._folder.name) / "table.parquet"
        self.polars.write_parquet(path)
        return path

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory()

    @cached_property
    def dummies(self) -> pd.DataFrame:
        """The covariates as numbers. Peers are given these ready-made, outside their time."""
        return _dummies(self.pandas[self.covariates])

    @cached_property
    def x(self) -> np.ndarray:
        return np.ascontiguousarray(self.dummies, float)

    @cached_property
    def numeric(self) -> pd.DataFrame:
        """The whole table, with `dummies` in place of the covariates."""
        return pd.concat([self.dummies, self.pandas.drop(columns=self.covariates)], axis=1)


def make_case(kind: str, n_rows: int) -> Case:
    rng = np.random.default_rng(list(kind.encode()))
    draw, intercept, strength = KINDS[kind]
    return _with_responses(draw(n_rows, rng), rng, intercept, strength)


def file_case(path: Path, covariates: list[str], n_rows: int) -> Case:
    """Real covariates, drawn with replacement from a CSV file's complete rows."""
    rng = np.random.default_rng(0)
    real = pd.read_csv(path)[covariates].dropna().add_prefix("x_")
    return _with_responses(real.sample(n_rows, replace=True, random_state=rng, ignore_index=True), rng, -0.6, 0.9)


def _usual(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    data, covariates = make_data(n_rows, seed=int(rng.integers(1000)))
    return data[covariates]


def _skewed(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Costs that are often 0, counts, heavy tails and rare flags."""
    draws = (
        lambda: rng.lognormal(7, 1.2, n_rows) * (rng.random(n_rows) < 0.6),
        lambda: rng.negative_binomial(1, 0.3, n_rows),
        lambda: rng.standard_t(4, n_rows),
        lambda: (rng.random(n_rows) < 0.04).astype(np.int8),
    )
    return pd.DataFrame({f"x{j}": draws[j % 4]() for j in range(24)})


def _factors(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Eight columns of text, with uneven levels, and three of numbers."""
    columns = {f"x{j}": rng.normal(size=n_rows) for j in range(3)}
    for j, n_levels in enumerate((2, 2, 3, 4, 5, 8, 12, 20)):
        shares = 1 / np.arange(3, 3 + n_levels)
        columns[f"f{j}"] = rng.choice([f"level{k}" for k in range(n_levels)], n_rows, p=shares / shares.sum())
    return pd.DataFrame(columns)


# Each kind's covariates, and the intercept and the standard deviation of its treatment's log odds.
KINDS: dict[str, tuple[Callable[[int, np.random.Generator], pd.DataFrame], float, float]] = {
    "usual": (_usual, -0.6, 0.9),
    "skewed": (_skewed, -0.6, 0.7),
    "factors": (_factors, -0.6, 0.9),
    "rare": (_usual, -3.6, 0.7),
    "thin": (_usual, 0.0, 2.0),
}


def _dummies(covariates: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(covariates, drop_first=True, dtype=float)


def _with_responses(covariates: pd.DataFrame, rng: np.random.Generator, intercept: float, strength: float) -> Case:
    n_rows, x = len(covariates), _dummies(covariates).to_numpy(float)

    def index() -> np.ndarray:
        values = x @ (rng.normal(size=x.shape[1]) / x.std(axis=0))
        return ((values - values.mean()) / values.std()).clip(-5, 5)

    score, risk = index(), index()
    treated = intercept + strength * score + rng.logistic(size=n_rows) > 0
    utilities = np.array([np.zeros(n_rows), intercept + strength * score, strength * index() / 2])
    y = treated + score + risk + rng.normal(size=n_rows)
    death, end = rng.exponential(5 * np.exp(-0.3 * (treated + score))), rng.uniform(0, 15, n_rows)
    responses = {
        "a": treated * 1,
        "arm": np.array(["control", "drug", "surgery"])[(utilities + rng.gumbel(size=(3, n_rows))).argmax(axis=0)],
        "dose": 0.4 * strength * score + rng.normal(size=n_rows),
        "y": y,
        "event": (y + rng.logistic(size=n_rows) > 1.5) * 1,
        "time": np.minimum(death, end),
        "died": (death <= end) * 1,
        "group": rng.integers(4, size=n_rows),
        "cluster": rng.integers(n_rows // 20, size=n_rows),
        "sampling_weight": rng.lognormal(0, 0.5, n_rows),
    }
    return Case(covariates.assign(**responses), list(covariates))
