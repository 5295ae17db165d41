"""Odd tables, formulas and settings, drawn from a seed."""

import datetime
import random

import numpy as np
import polars as pl

N_PERIODS = 3
JUNK = [0, -1, 1, 2.5, 1e300, float("nan"), "", "x", "y ~", [], [0.5], ["x", "x"], [[1]], {}, {"name": 1}, True, False]
TERMS = [
    *("x", "z", "flag", "kind") * 4,
    *("log(z)", "I(x**2)", "x:z", "x * kind", "C(flag)", "kind:group", "poly(x, 2)", "bs(z, df=4)", "cr(x)"),
    *("scale(z)", "I(x > 0)", 'I(kind == "b")', "exp(x)", "I(1 / flag)", "1", "C(x)", "unit", "lag(x)"),
]
METHODS = [
    *["glm"] * 8,
    *("cbps", "ipt", "entropy", "sbw", "energy", "kernel", "stratify", "splines"),
    {"name": "glm", "link": "probit"},
    {"name": "glm", "firth": True},
    {"name": "glm", "penalty": "lasso"},
    {"name": "glm", "penalty": "ridge"},
    {"name": "cbps", "over_identified": True},
    {"name": "entropy", "moments": 2, "tolerance": 0.1},
    {"name": "sbw", "tolerance": 0.05},
    {"name": "boosting", "trees": 3, "folds": 2},
    {"name": "scores", "column": "chance"},
    {"name": "weights", "column": "size"},
]


class Odd(random.Random):
    def sometimes(self, chance=0.15, **choices):
        """Each setting with that chance, from its choices or, now and then, from junk."""
        chosen = {name: values for name, values in choices.items() if self.random() < chance}
        return {name: self.choice(JUNK if self.random() < 0.08 else values) for name, values in chosen.items()}

    def table(self):
        """A sound table of a cohort that is also a panel, up to three of whose columns are then spoilt."""
        n = self.choice([1, 2, 3, 6, 12, 30, 90, 90, 90, 180, 180, 180])
        rng = np.random.default_rng(self.getrandbits(32))
        x, period = rng.normal(size=n), np.arange(n) % N_PERIODS
        a = (x * self.choice([0, 0.5, 0.5, 3, 100]) + rng.logistic(size=n) > self.choice([0, 0, 0, 3])) * 1
        columns = {
            "a": a,
            "arm": rng.choice(["p", "q", "r"], n),
            "dose": x / 3 + rng.normal(size=n),
            "x": x,
            "z": rng.lognormal(size=n),
            "flag": rng.integers(2, size=n),
            "kind": rng.choice(["a", "b", "c"], n, p=[0.6, 0.35, 0.05]),
            "y": a + x + rng.normal(size=n),
            "event": rng.integers(2, size=n),
            "count": rng.poisson(2, n),
            "time": rng.exponential(3, n).round(self.choice([0, 3])),
            "died": rng.integers(2, size=n) * (period == N_PERIODS - 1),
            "lost": (rng.random(n) < 0.3) * (period == N_PERIODS - 1) * 1,
            "size": rng.lognormal(size=n),
            "chance": rng.uniform(0.1, 0.9, n),
            "group": rng.integers(2, size=n),
            "unit": np.arange(n) // N_PERIODS,
            "period": period,
        }
        table = pl.DataFrame(columns)
        for name in self.sample(list(columns), self.choice([0, 1, 2, 3])):
            table = table.with_columns(self._spoilt(pl.col(name), table[name].dtype.is_numeric()).alias(name))
        return table

    def _spoilt(self, column, numeric):
        row = pl.int_range(pl.len())
        ways = [
            column.first(),
            pl.lit(None),
            pl.when(row % 7 != 1).then(column),
            pl.when(pl.col("a").cast(str) == "1").then(column),
            pl.col("a"),
            row,
            row == 0,
            pl.format("<b>={}\n$\\", column),
            column.cast(str).cast(pl.Categorical),
            pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=row % 3),
        ]
        if numeric:
            ways += [pl.when(row == 0).then(value).otherwise(column) for value in (np.inf, np.nan, 1e12, 1e140, -1)]
            ways += [column * factor for factor in (0, -1, 1e-30, 1e-200, 1e30, 1e140)]
            ways += [column + 1e9, column > 0, column.abs().cast(pl.UInt8), column.cast(pl.Float32)]
            ways += [(column.cast(pl.Int64) + 2**62), column.cast(pl.Decimal(20, 2))]
        return self.choice(ways)

    def terms(self):
        text = " + ".join(self.sample(TERMS, self.choice([1, 2, 2, 3, 4])))
        if self.random() < 0.1:  # A slip of the hand.
            at = self.randrange(len(text))
            text = text[:at] + self.choice(["", "", *"()+-*:~,.`'\"=[]0 é\n\\%|/"]) + text[at + self.randrange(2) :]
        return text

    def weights(self, over_time=False):
        """Arguments of `weight` or `weight_over_time`."""
        settings = {"formula": f"{self.choice(['a'] * 5 + ['arm', 'dose'])} ~ {self.terms()}"}
        settings["method"] = self.choice(METHODS[:8] * 6 * over_time + METHODS)
        settings |= self.sometimes(
            stabilize=[True, False, "group", 0.4],
            sampling_weights=["size"],
            missing=["drop", "drop", "indicator"],
            censoring=["lost ~ x", "lost ~ a + flag"],
        )
        settings |= self.sometimes(0.07, cluster=["unit", "group"], strata=["group"], seed=[1], reference=[0, "q"])
        if over_time:
            return settings | {"id": "unit", "time": "period"} | self.sometimes(absorbing=[True], pooled=[False])
        settings |= self.sometimes(0.25, estimand=["ATT", "ATC", "ATO", "ATM", "ATEN"])
        return settings | self.sometimes(0.07, by=["group"], treated=[1, "p"], id=["unit"])

    def error(self):
        return self.sometimes(0.3, se=["fixed", "averaged", "bias_aware", {"replicates": 100}]) | self.sometimes(
            0.05, level=[0.5]
        )

    def effect(self):
        settings = {"outcome": self.choice(["y", "y", "event", "count"])} | self.error()
        settings |= self.sometimes(0.5, estimator=["aipw", "ipwra", "tmle", "horvitz_thompson"])
        settings |= self.sometimes(scale=["ratio", "odds_ratio"], by=["group", "kind"])
        return settings | self.sometimes(0.07, adjust=[self.terms(), "splines"], quantiles=[0.5], pairs=[True])

    def regression(self, treatment):
        outcome, family = self.choice(
            [
                ("y", "gaussian"),
                ("event", "binomial"),
                ("count", "poisson"),
                ("count", "ordinal"),
                ("kind", "multinomial"),
            ]
        )
        formula = f"{outcome} ~ {treatment}{self.choice(['', '', ' * group', ' + ' + self.terms()])}"
        return {"formula": formula, "family": family} | self.error() | self.sometimes(0.07, link=["log"], offset=["z"])

    def survival(self):
        settings = {"time": "time", "event": self.choice(["event", "event", "count"])} | self.error()
        return settings | self.sometimes(cause=[1], entry=["chance"], censoring=["x"])

    def trim(self):
        rules = [{"rule": rule} for rule in ("crump", "sturmer", "common_support", "separation")]
        return self.choice([*rules, {"scores": [0.3, 0.7]}, {"scores": self.choice(JUNK)}])

    def truncation(self):
        return self.choice([{"cap": 2}, {"cap": 0.5}, {"quantiles": [0.1, 0.9]}, {"cap": self.choice(JUNK)}])
