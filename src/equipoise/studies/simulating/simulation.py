"""`simulate`, and the simulation that it returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from equipoise.data.tables import Frame, Library, make_frame
from equipoise.data.treatment import Arms
from equipoise.effects.scales import SCALES
from equipoise.errors import OptionError, check_choice, count, listing
from equipoise.inference.bootstrap import keep_memory_warm, list_failures
from equipoise.lazy import cached_property
from equipoise.methods.base import Method
from equipoise.methods.estimands import ESTIMANDS, MODEL_FREE
from equipoise.methods.registry import METHODS, resolve_method
from equipoise.numerics.arrays import Array
from equipoise.numerics.threads import in_parallel
from equipoise.progress import progress
from equipoise.report.charts import curve_plot
from equipoise.report.figure import Figure
from equipoise.report.summary import Facts, Grid, Paragraph, Part, Printable, Summary, fixed, number
from equipoise.studies.simulating.draws import TRUE_WEIGHTS, Batch, Draws, Plan, Trials
from equipoise.studies.simulating.performance import performance
from equipoise.studies.simulating.populations import TREATED, Population, find_population
from equipoise.weighting.estimation.estimating import EffectOptions
from equipoise.weighting.estimation.uncertainty import KINDS, MEANS_ONLY, Bootstrap
from equipoise.weighting.options import check_seed
from equipoise.weighting.weighting import Weighting

BATCH_ROWS = 131_072  # Smaller batches pay more for the interpreter, and larger ones fall out of the cache.
BATCH_CELLS = 2**22
MAX_ROWS, MAX_DRAWS = 10_000_000, 10_000_000


def simulate(
    scenario: Any = "two_covariates",
    *,
    n: int | Sequence[int] | None = None,
    draws: int = 1_000,
    seed: int = 0,
    weights: Any = None,
    estimators: str | Sequence[str] = ("hajek", "horvitz_thompson"),
    se: Any = ("fixed", "sandwich", "averaged"),
    estimand: str | None = None,
    scale: str = "difference",
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    **options: Any,
) -> "Simulation":
    """Draw many samples in which the truth is known, and see how each way of weighting does on the same samples.

    Args:
        scenario: `"two_covariates"`, `"kang_schafer"` or `"cohort"`; a function `(n, rng)` that returns a table of the
            covariates, `treated`, `outcome`, `true_score`, `mean_if_treated` and `mean_if_not`; or a `Weighting`, to
            draw from its rows with a planted `effect=` on an `outcome=`.
        n: The rows in a draw: by default 1,000, or as many as the weighting has. A list sweeps over it.
        draws: How many samples to draw, for each setting of a sweep.
        seed: The same seed gives the same answer, whatever the number of threads.
        weights: `"true"` for the true scores, and anything that `weight` takes as its method. A mapping names them.
            By default `"true"`, `"glm"` and, if it has the estimand, `"cbps"`.
        estimators: Any that `effect` takes.
        se: The kinds of error to judge; any that `effect` takes.
        estimand: The target population: by default the ATE's, or that of the weighting.
        scale: `"difference"`, `"ratio"` or `"odds_ratio"`. Ratios are judged by their logs.
        terms: What the analyst adjusts for, as the right-hand side of a formula. By default every covariate seen.
        level: The coverage that the intervals promise.
        options: The scenario's own, such as `strength=2`. A list sweeps over its values, and several lists are crossed.
    """
    if estimand is None:
        estimand = scenario.analysis.recipe.estimand.name if isinstance(scenario, Weighting) else "ATE"
    plan = _plan(weights, estimators, se, str(estimand).upper(), scale, level)
    check_seed(seed)
    given = options if n is None else {"n": n, **options}
    swept = {name: _listed(name, value) for name, value in given.items() if _is_sweep(scenario, name, value)}
    _check_whole("draws", draws, 2, MAX_DRAWS // prod(map(len, swept.values())))
    jobs = []
    for values in product(*swept.values()):
        setting = dict(zip(swept, values, strict=True))
        own = {**given, **setting}
        n_rows = own.pop("n", None)
        population = find_population(scenario, terms, own)
        n_rows = population.n_rows if n_rows is None else n_rows
        _check_whole("n", n_rows, 10, MAX_ROWS)
        jobs.append((setting, population, int(n_rows)))
    keep_memory_warm()
    with progress(draws * len(jobs), "Simulating") as advance:
        cells = tuple(_run(*job, plan, int(draws), int(seed), advance) for job in jobs)
    held = {name: value for name, value in given.items() if name not in swept and name != "n"}
    return Simulation(population.name, held, plan, int(draws), int(seed), cells, population.library)


@dataclass(frozen=True, eq=False)
class Cell:
    """All the draws at one setting of the swept options."""

    setting: dict[str, Any]
    n_rows: int
    truth: float
    trials: dict[tuple[str, str], Trials]
    imbalance: Array  # (draws, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Printable):
    """How each pair of weights and estimator did. On a ratio scale, every figure is for the log of the ratio."""

    scenario: str
    options: dict[str, Any]
    plan: Plan
    n_draws: int
    seed: int
    cells: tuple[Cell, ...]
    library: Library

    @property
    def table(self) -> Frame:
        """One row for each `weights` and `estimator`, at each setting of a sweep.

        The figures are `bias`, `variance`, `rmse`, `variance_ratio`, `explained_by_imbalance`, `residual_variance`,
        `rms_smd`, `ess` and, for each kind of error, `coverage_`, `width_` and `power_` before its name. Each has its
        Monte Carlo standard error under its own name and `_mc_error`. Draws that `failed` are left out of them.
        """
        return make_frame(self.columns, self.library)

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """`table` as a plain mapping from each column's name to its values."""
        plan, rows = self.plan, []
        true = next((label for label, method in plan.methods.items() if method == TRUE_WEIGHTS), "")
        for cell in self.cells:
            for (label, estimator), trials in cell.trials.items():
                paired, failed = cell.trials.get((true, estimator)), len(trials.failures)
                baseline = None if paired is None else paired.values[0]
                values = dict(zip(plan.measures, trials.values, strict=True))
                rows.append(
                    cell.setting
                    | {"weights": label, "estimator": estimator, "draws": self.n_draws - failed, "failed": failed}
                    | {"truth": cell.truth}
                    | performance(values, cell.truth, cell.imbalance, baseline, list(plan.errors))
                )
        return {name: [row[name] for row in rows] for name in rows[0]}

    @property
    def draws(self) -> Frame:
        """One row for each draw and row of `table`: the `estimate`, each interval, `smd` and `ess`."""
        keys = {name: self.columns[name] for name in self._keys}
        columns: dict[str, Any] = {name: [v for v in own for _ in range(self.n_draws)] for name, own in keys.items()}
        columns["draw"] = np.tile(np.arange(self.n_draws), len(keys["weights"]))
        values = np.hstack([trials.values for cell in self.cells for trials in cell.trials.values()])
        return make_frame(columns | dict(zip(self.plan.measures, values, strict=True)), self.library)

    @property
    def failures(self) -> dict[tuple[str, str], dict[str, int]]:
        """For each pair of weights and estimator that failed in some draws, how often for each cause."""
        causes: dict[tuple[str, str], Counter[str]] = {}
        for cell in self.cells:
            for pair, trials in cell.trials.items():
                causes.setdefault(pair, Counter()).update(trials.failures)
        return {pair: dict(own.most_common()) for pair, own in causes.items() if own}

    def plot(self, figure: str = "variance_ratio", *, estimator: str | None = None) -> Figure:
        """One figure of the table along a sweep, with a curve for each weighting and a band of Monte Carlo error.

        Args:
            figure: Its column's name; or `"coverage"`, `"width"` or `"power"`, for a curve for each kind of error too.
            estimator: By default the first.
        """
        columns, setting, estimator = self.columns, self.cells[0].setting, estimator or self.plan.estimators[0]
        families = ("coverage", "width", "power")
        check_choice("figure", figure, [*families, *(name for name in columns if f"{name}_mc_error" in columns)])
        check_choice("estimator", estimator, self.plan.estimators)
        along = next((name for name, value in setting.items() if isinstance(value, Real)), None)
        if along is None:
            raise OptionError("A plot needs a sweep over numbers.", "Pass a list, such as strength=[0.5, 1, 1.5, 2].")
        shown = {f"{figure}_{kind}": [kind] for kind in self.plan.errors} if figure in families else {figure: []}
        points = [(i, name) for name in shown for i, own in enumerate(columns["estimator"]) if own == estimator]
        values, errors = (np.array([columns[name + suffix][i] for i, name in points]) for suffix in ("", "_mc_error"))
        others = [name for name in setting if name != along]
        return curve_plot(
            [columns[along][i] for i, _ in points],
            values,
            x_title=along,
            y_title=figure.replace("_", " ").capitalize(),
            caption=f"{self.scenario}, {estimator}: {count(self.n_draws, 'draw')} a point, ± 2 Monte Carlo errors.",
            lower=values - 2 * errors,
            upper=values + 2 * errors,
            series=[
                ", ".join([columns["weights"][i], *shown[name], *(f"{key} = {columns[key][i]}" for key in others)])
                for i, name in points
            ],
            reference={"coverage": self.plan.level, "variance_ratio": 1.0, "bias": 0.0}.get(figure),
            points=True,
        )

    def summary(self) -> Summary:
        columns, plan = self.columns, self.plan
        keys = {name: columns[name] for name in self._keys}
        errors = {title: [number(value) for value in columns[name]] for title, name in _ERRORS.items()}
        errors |= {title: [fixed(value) for value in columns[name]] for title, name in _SHARES.items()}
        errors["ESS"] = [fixed(value, 0) for value in columns["ess"]]
        intervals = {
            kind: [
                "" if np.isnan(share) else f"{share:.1%} ({number(width, 2)})"
                for share, width in zip(columns[f"coverage_{kind}"], columns[f"width_{kind}"], strict=True)
            ]
            for kind in plan.errors
        }
        parts: list[Part] = [
            Facts(self._facts()),
            Grid(keys | errors, len(keys)),
            Paragraph(f"How often {100 * plan.level:g}% intervals covered the truth, and their median width:"),
            Grid(keys | intervals, len(keys)),
        ]
        if failed := self.failures:
            parts.append(
                Facts([("Failed", f"{', '.join(pair)}: {list_failures(own)}") for pair, own in failed.items()])
            )
        return Summary(f"Simulation: {self.scenario}", parts)

    def _facts(self) -> list[tuple[str, str]]:
        plan, level = self.plan, self.plan.level
        sizes = listing(f"{size:,}" for size in dict.fromkeys(cell.n_rows for cell in self.cells))
        truths = listing(dict.fromkeys(number(cell.truth) for cell in self.cells))
        scale = ("" if plan.scale == "difference" else "log ") + SCALES[plan.scale]
        held = "".join(f", {name} = {value}" for name, value in self.options.items())
        facts = [
            ("Draws", f"{self.n_draws:,} of {sizes} rows{held}; seed {self.seed}"),
            ("Truth", f"{truths}: the {plan.estimand}, as a {scale}"),
            ("Ratio", "of the variance to that with the true weights, on the same draws"),
            ("R²", "the share of the variance that the draws' chance imbalance explains"),
            ("Precision", f"a coverage of {level:.0%} is ± {(level * (1 - level) / self.n_draws) ** 0.5:.1%} (one SE)"),
        ]
        if absent := [w for w in plan.methods if any((w, e) not in self.cells[0].trials for e in plan.estimators)]:
            facts.append(("Left out", f"horvitz_thompson with {listing(absent)}, since it needs scores"))
        return facts

    @property
    def _keys(self) -> list[str]:
        return [*self.cells[0].setting, "weights", "estimator"]


_ERRORS = {"Bias": "bias", "Variance": "variance"}
_SHARES = {"Ratio": "variance_ratio", "R²": "explained_by_imbalance", "RMS SMD": "rms_smd"}


def _is_sweep(scenario: Any, option: str, value: Any) -> bool:
    """A tuple is one value for an option of the user's function, which may want a vector."""
    if isinstance(value, tuple):
        return option == "n" or not callable(scenario)
    return isinstance(value, list | range | np.ndarray)


def _plan(weights: Any, estimators: Any, se: Any, estimand: str, scale: str, level: float) -> Plan:
    check_choice("estimand", estimand, ESTIMANDS)
    names = tuple(_listed("estimators", estimators))
    for name in names:
        EffectOptions(scale=scale, estimator=name, level=level)
    errors: dict[str, Any] = {}
    for kind in _listed("se", se):
        name = "bootstrap" if isinstance(kind, Bootstrap) else kind
        check_choice("se", name, (*KINDS, *MEANS_ONLY))
        if errors.setdefault(name, kind) != kind:
            raise OptionError("se= lists two bootstraps.", "Simulate each with the same seed, to get the same draws.")
    if weights is None:
        weights = ["true", "glm", *(["cbps"] if estimand in MODEL_FREE else [])]
    methods = _methods(weights)
    for method in methods.values():
        method.check(Arms(TREATED, np.zeros(0, np.int8), (0, 1)), estimand)
    return Plan(methods, tuple(dict.fromkeys(names)), errors, estimand, scale, level)


def _methods(weights: Any) -> dict[str, Method]:
    named = isinstance(weights, Mapping)
    given = _listed("weights", list(weights.values()) if named else weights)
    for name in (method for method in given if isinstance(method, str)):
        check_choice("weights", name, ("true", *METHODS))
    methods = [TRUE_WEIGHTS if isinstance(own, str) and own == "true" else resolve_method(own) for own in given]
    labels = [*map(str, weights)] if named else ["true" if own == TRUE_WEIGHTS else own.name for own in methods]
    if repeated := [repr(label) for label, times in Counter(labels).items() if times > 1]:
        raise OptionError(f"weights= has more than one {listing(repeated)}.", "Name them, as {label: method, ...}.")
    return dict(zip(labels, methods, strict=True))


def _listed(option: str, value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not values:
        raise OptionError(f"{option}= is empty.", "List at least one value.")
    return values


def _check_whole(option: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise OptionError(f"{option}={value!r} is not a whole number from {least} to {most:,}.", "Pass one that is.")


def _run(
    setting: dict[str, Any],
    population: Population,
    n_rows: int,
    plan: Plan,
    n_draws: int,
    seed: int,
    advance: Callable[[int], object],
) -> Cell:
    size = max(1, min(BATCH_ROWS, BATCH_CELLS // population.n_columns) // n_rows)
    starts = range(0, n_draws, size)

    def run_batch(start: int) -> Batch:
        rng = np.random.default_rng([seed, start])
        return Draws(population, plan, n_rows, min(size, n_draws - start), rng).run()

    batches = []
    for start, batch in zip(starts, in_parallel(run_batch, starts), strict=True):
        batches.append(batch)
        advance(min(size, n_draws - start))
    trials = {
        pair: Trials(
            np.hstack([batch.trials[pair].values for batch in batches]),
            [cause for batch in batches for cause in batch.trials[pair].failures],
        )
        for pair in batches[0].trials
        if all(pair in batch.trials for batch in batches)
    }
    if not trials:
        raise OptionError("The Horvitz–Thompson estimator needs scores, and these methods have none.", 'Use "hajek".')
    size_of_target, *totals = np.sum([batch.target_totals for batch in batches], axis=0)
    truth = float(plan.contrast(np.array(totals) / size_of_target)[0])
    return Cell(setting, n_rows, truth, trials, _stack([batch.imbalance for batch in batches]))


def _stack(parts: Sequence[dict[str, Array]]) -> Array:
    """(draws, columns). A level that no row of a batch has contributes 0 there."""
    names: Iterable[str] = dict.fromkeys(name for part in parts for name in part)
    blanks = [np.zeros_like(next(iter(part.values()))) for part in parts]
    return np.hstack([[part.get(name, blank) for name in names] for part, blank in zip(parts, blanks, strict=True)]).T
