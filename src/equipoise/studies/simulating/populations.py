"""Where a simulation's rows come from: a built-in scenario, the user's function, or the user's own covariates."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.data.formula import Formula, parse_terms
from equipoise.data.rows import read_event, read_numbers
from equipoise.data.tables import Library, Table, make_frame, open_table
from equipoise.data.treatment import Arms
from equipoise.errors import DataError, OptionError, check_choice, count, listing, suggestion
from equipoise.methods.likelihood import fit_likelihood
from equipoise.numerics.arrays import Array
from equipoise.numerics.links import Logit
from equipoise.studies.simulating import cohort, scenarios
from equipoise.weighting.estimation.outcomes import read_outcome
from equipoise.weighting.estimation.working import WorkingModels
from equipoise.weighting.weighting import Weighting

TREATED, OUTCOME, TRUE_SCORE = "treated", "outcome", "true_score"
TRUE_MEANS = ("mean_if_not", "mean_if_treated")
RESERVED = (TREATED, OUTCOME, TRUE_SCORE, *TRUE_MEANS)
DEFAULT_ROWS = 1_000

# Each scenario's function, and the terms that its analyst adjusts for.
SCENARIOS: dict[str, tuple[Callable[..., Mapping[str, Any]], str]] = {
    "two_covariates": (scenarios.two_covariates, "x1 + x2"),
    "kang_schafer": (scenarios.kang_schafer, "x1 + x2 + x3 + x4"),
    "cohort": (scenarios.cohort, cohort.FORMULA.partition("~")[2]),
}


@dataclass(frozen=True, eq=False)
class Population:
    """A source of draws."""

    name: str
    function: Callable[..., Any]
    terms: Formula | None = None  # None for every column that is not reserved.
    independent: bool = True  # Its rows are known to be independent, so one call can make many draws.
    n_rows: int = DEFAULT_ROWS
    n_columns: int = 1  # Of the design, where that is known to be many.
    library: Library = "polars"

    def draw(self, n_rows: int, n_draws: int, rng: np.random.Generator) -> Table:
        """The draws, one below another."""
        if self.independent:
            return open_table(make_frame(self.function(n_rows * n_draws, rng), "polars"))
        import polars as pl

        return open_table(pl.concat([self._one(n_rows, rng) for _ in range(n_draws)], how="vertical_relaxed"))

    def _one(self, n_rows: int, rng: np.random.Generator) -> Any:
        made = self.function(n_rows, rng)
        if hasattr(made, "to_pydict"):
            made = made.to_pydict()
        elif hasattr(made, "columns"):
            made = {name: made[name].to_numpy() for name in made.columns}
        hint = f"It must return {count(n_rows)} with the covariates and {listing(map(repr, RESERVED))}."
        if not isinstance(made, Mapping):
            raise DataError(f"The scenario returned a {type(made).__name__}, not a table or a mapping.", hint)
        if absent := [repr(name) for name in RESERVED if name not in made]:
            raise DataError(f"The scenario returned no column {listing(absent, conjunction='or')}.", hint)
        columns = {str(name): np.asarray(values) for name, values in made.items()}
        if misfits := [repr(name) for name, values in columns.items() if values.shape != (n_rows,)]:
            raise DataError(f"The scenario's {listing(misfits)} did not have one value a row.", hint)
        return make_frame({name: v.tolist() if v.dtype == object else v for name, v in columns.items()}, "polars")

    def formula(self, table: Table) -> Formula:
        terms = self.terms or parse_terms([name for name in table.names if name not in RESERVED])
        if hidden := [repr(name) for name in terms.variables if name in RESERVED and name != TRUE_SCORE]:
            raise OptionError(f"The terms include {listing(hidden)}, which is not a covariate.", "Remove it.")
        return Formula(terms.terms, TREATED)


def read_truth(table: Table) -> tuple[Array, Array, Array, Array]:
    """Who was treated, the outcome, the true score, and the (arms, n) true means."""
    outcome, score, *means = (
        read_numbers(table, name, None, "the column", "The scenario must give every row a value.")
        for name in RESERVED[1:]
    )
    if n_outside := int(np.count_nonzero((score < 0) | (score > 1))):
        raise DataError(f"{TRUE_SCORE!r} is outside 0 to 1 in {count(n_outside)}.", "It is the chance of treatment.")
    return read_event(TREATED, table.column(TREATED), None, "treated"), outcome, score, np.array(means)


def find_population(scenario: Any, terms: str | Sequence[str] | None, options: Mapping[str, Any]) -> Population:
    """The population that `simulate`'s arguments describe."""
    given = None if terms is None else parse_terms(terms)
    if isinstance(scenario, Weighting):
        if given is not None:
            raise OptionError("Draws built on a weighting use its own terms.", "Leave terms= out.")
        return _plant(scenario, **_checked(_plant, 1, options))
    if callable(scenario):
        name = getattr(scenario, "__name__", type(scenario).__name__)
        return Population(name, partial(scenario, **_checked(scenario, 2, options)), given, independent=False)
    if not isinstance(scenario, str):
        raise OptionError(
            f"A {type(scenario).__name__} is not a scenario.",
            "Pass a scenario's name or a function. To draw from data, pass eq.weight(data, formula) for one table.",
        )
    if Path(scenario).suffix:
        hint = "To draw from a file, pass eq.weight(file, formula), or on the command line --formula and --outcome."
        raise OptionError(f"{scenario!r} is not a scenario.", hint)
    check_choice("scenario", scenario, SCENARIOS)
    function, usual = SCENARIOS[scenario]
    return Population(scenario, partial(function, **_checked(function, 2, options)), given or parse_terms(usual))


def _checked(function: Callable[..., Any], n_positional: int, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Options that the function takes, with a finite number wherever its default is a float."""
    signature = inspect.signature(function)
    parameters = dict(list(signature.parameters.items())[n_positional:])
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name, value in options.items():
        if name not in parameters:
            if not takes_any:
                hint = suggestion(name, parameters) if parameters else "It has none."
                raise OptionError(f"The scenario has no option {name!r}.", hint)
        elif isinstance(parameters[name].default, float) and not (
            isinstance(value, Real) and np.isfinite(float(value))
        ):
            raise OptionError(f"{name}={value!r} is not a number.", "Pass one, or a list of them to sweep over.")
    try:
        signature.bind(*range(n_positional), **options)
    except TypeError as error:
        hint = "It is called as scenario(n, rng), with any other option of simulate by name."
        raise OptionError(f"The scenario cannot be called: {error}.", hint) from None
    return options


def _plant(weighting: Weighting, *, outcome: str | None = None, effect: float = 0.0) -> Population:
    """Rows drawn from the weighting's own, treated at random by its scores, with an outcome like the untreated's."""
    analysis = weighting.analysis
    sample, arms, case_weights = analysis.sample, analysis.sample.arms, analysis.weights.case_weights
    if outcome is None:
        raise OptionError("Draws built on a weighting need an outcome to imitate.", "Name it in outcome=.")
    if len(arms) > 2:
        raise OptionError(f"Simulations are for two arms, and {arms.name!r} has {len(arms)}.", "Keep two of them.")
    if sample.clusters is not None:
        raise OptionError("Simulated rows are independent, unlike clustered ones.", "Weight without cluster or strata.")
    if analysis.recipe.by is not None:
        raise OptionError(
            "Each draw is weighted whole, unlike a weighting with by=.", "Put that column in the formula."
        )
    values, kept = read_outcome(analysis, outcome), np.flatnonzero(analysis.kept)
    models = WorkingModels.of(analysis, outcome, values)
    untreated = models.case_weights * arms.member[0]
    scores = (analysis.fit.scores or models.logistic).probabilities[1, kept]
    if binary := bool(((values == 0) | (values == 1)).all()):
        events = Arms(outcome, values.astype(np.int8), (0, 1))
        if_not = fit_likelihood(sample.design, events, Logit(), untreated).probabilities[1, kept]
        if_treated = if_not / (if_not + (1 - if_not) * np.exp(-effect))
    else:
        if_not = models.least_squares.means[0, kept]
        if_treated, residuals = if_not + effect, values - models.least_squares.means[0]
    names = [f"{name}_" if name in RESERVED else name for name in sample.design.model_names[1:]]
    covariates, chances = sample.design.model.take(kept)[1:], case_weights[kept] / case_weights.sum()

    def draw(n: int, rng: np.random.Generator) -> dict[str, Array]:
        rows = rng.choice(len(kept), n, p=chances)
        columns = scenarios.assign(scores[rows], if_not[rows], if_treated[rows], rng)
        if binary:
            columns[OUTCOME] = (rng.random(n) < columns[OUTCOME]).astype(float)
        else:
            columns[OUTCOME] += rng.choice(residuals, n, p=untreated / untreated.sum())
        return dict(zip(names, covariates.take(rows, axis=1), strict=True)) | columns

    name = f"{outcome} with a planted effect of {arms.name}"
    return Population(name, draw, n_rows=len(kept), n_columns=len(names) + 1, library=sample.table.library)
