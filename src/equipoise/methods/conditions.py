"""What the methods that aim at balance have in common: their options, and the means that those ask to be balanced."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from weakref import WeakValueDictionary

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design, build_design, main_effects, with_higher_terms
from equipoise.data.formula import Expression, Formula, Term
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Treatment
from equipoise.data.width import check_higher_terms
from equipoise.errors import OptionError, listing
from equipoise.methods.base import KINDS, Fit, Method, Option, check_flag
from equipoise.methods.estimands import Estimand
from equipoise.numerics.arrays import Array, Mask
from equipoise.numerics.index_model import IndexModel
from equipoise.numerics.moments import column_moments, weighted_quantiles

MAX_MOMENTS = 6
VERIFIED = 1e-5  # A mean that misses by more standard deviations than this is not balanced. Fits reach about 1e-9.

OPTIONS = {"interactions": Option(KINDS, {"duplicated_column": "A column's product with its copy is its square."})}

# Subgroups are fitted one after another on the same rows, and must not each keep a copy of the same larger design.
_designs: WeakValueDictionary[tuple[int, Formula, bool], Design] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Conditions:
    """The columns whose means are to be balanced, which are the model's of `design`. Refits keep all of this."""

    design: Design
    sd: Array  # (..., columns), the denominators of their standardised differences.
    tolerance: float = 0.0  # On the standardised difference between any two arms.
    share: Array | float = 1.0  # The part of the tolerance that one fitted model may use.

    @property
    def allowance(self) -> Array | None:
        """How far each mean may miss, in its own units. It stops short of the tolerance by more than rounding."""
        return self.sd * (self.share * self.tolerance * (1 - 1e-7)) if self.tolerance else None

    def within(self, gaps: Array) -> Mask:
        """Which of these (..., columns) differences in means are small enough."""
        allowance = self.allowance
        slack = np.where(self.sd > 0, VERIFIED * self.sd, 1e-8)
        slack[..., 0] = VERIFIED  # The intercept's gap is the share by which the weights miss their total.
        return np.asarray(np.abs(gaps) <= slack + (0.0 if allowance is None else allowance))

    def met_by(self, model: IndexModel) -> Mask:
        """Whether each fit in a batch achieved balance, given that the gradient of its loss is the imbalance.

        A fit that levelled off counts: it has sent to 0 the weights of rows that the target has none like.
        """
        solution = model.solution
        with np.errstate(all="ignore"):
            _, gaps = model.objective.value_and_gradient(solution.coefficients)
        return np.asarray((solution.converged | solution.levelled) & self.within(gaps).all(axis=-1))


@dataclass(frozen=True, eq=False, kw_only=True)
class BalancedFit(Fit):
    """A fit that remembers its conditions, for refits."""

    conditions: Conditions


@dataclass(frozen=True)
class Balancing(Method):
    """A method that balances means. Its subclasses document the options."""

    moments: int = 1
    interactions: bool = False
    quantiles: Sequence[float] = ()
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.moments, bool) or not (
            isinstance(self.moments, Integral) and 1 <= self.moments <= MAX_MOMENTS
        ):
            raise OptionError(
                f"moments={self.moments!r} is not a whole number from 1 to {MAX_MOMENTS}.",
                "Pass 1 to balance means, or 2 to balance variances too.",
            )
        check_flag("interactions", self.interactions)
        given: object = self.quantiles
        levels = tuple(given) if isinstance(given, Iterable) else (given,)
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
            raise OptionError(
                f"quantiles={given!r} are not all between 0 and 1.", "For quartiles, pass quantiles=[0.25, 0.5, 0.75]."
            )
        object.__setattr__(self, "quantiles", tuple(sorted({float(level) for level in levels})))
        if isinstance(self.tolerance, bool) or not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < np.inf):
            raise OptionError(
                f"tolerance={self.tolerance!r} is not a number of 0 or more.",
                "Pass the largest standardised difference to allow, such as tolerance=0.02.",
            )

    def takes_wide(self, treatment: Treatment) -> bool:
        return self.tolerance > 0 and isinstance(treatment, Arms)

    def describe_conditions(self) -> str:
        """What follows the method's name in the summary."""
        balanced = ["means" if self.moments == 1 else f"the first {self.moments} moments"]
        balanced += ["two-way products"] * self.interactions
        balanced += [f"the {level:g} quantile" for level in self.quantiles]
        return f"of {listing(balanced)}" + (f", to within {self.tolerance:g} SD" if self.tolerance else "")

    def expanded_design(self, design: Design, target_weights: Array) -> Design:
        """The design with the terms that the options add. Quantiles are those of the target population."""
        if self.moments == 1 and not self.interactions and not self.quantiles:
            return with_every_column(design) if self.tolerance else design
        formula, scope = design.formula, design.scope
        check_higher_terms(len(main_effects(formula)), interactions=self.interactions)
        higher = with_higher_terms(formula, scope, self.moments, self.interactions).terms[len(formula.terms) :]
        # A tolerance is on the powers that a balance table reports. Exact balance is the same about any centre.
        formula = formula.plus(higher if self.tolerance else map(_centred, higher))
        formula = formula.plus(_quantile_terms(design, target_weights, self.quantiles))
        key = (id(scope), formula, bool(self.tolerance))
        if (expanded := _designs.get(key)) is None:
            expanded = build_design(formula, scope, purpose="higher moments, products or quantiles")
            expanded = _designs[key] = with_every_column(expanded) if self.tolerance else expanded
        return expanded

    def conditions(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None) -> Conditions:
        """For the arms of `sample`."""
        if isinstance(start, BalancedFit):
            return start.conditions
        target = case_weights if estimand.focal is None else case_weights * sample.arms.member[..., estimand.focal, :]
        design = self.expanded_design(sample.design, target)
        return Conditions(design, _pooled_sd(design, sample.arms, case_weights), self.tolerance)


def with_every_column(design: Design) -> Design:
    """With each factor's first level in the model. Under a tolerance or a penalty the others no longer imply it."""
    return replace(design, n_model=len(design.columns))


def _pooled_sd(design: Design, arms: Arms, case_weights: Array) -> Array:
    moments = column_moments(design.model, arms.codes, len(arms), [case_weights], [])
    return np.asarray(np.sqrt(moments.variance.mean(axis=-2)))


def _centred(term: Term) -> Term:
    """A power about the mean. The cube of a calendar year is otherwise, to rounding, a sum of its lower powers."""
    match term:
        case [Expression(node=ast.Call(_, [ast.BinOp(base, ast.Pow(), ast.Constant(int(exponent)))])) as power]:
            node = ast.BinOp(ast.Call(ast.Name("center"), [base], []), ast.Pow(), ast.Constant(exponent))
            label = power.label.removeprefix("I(").rpartition("**")[0]
            return _computed(node, f"center({label})**{exponent}", power)
    return term


def _quantile_terms(design: Design, weights: Array, levels: Sequence[float]) -> Iterator[Term]:
    """Whether each numeric covariate is at or below each of its quantiles."""
    for main in main_effects(design.formula) if levels else ():
        values = design.scope.evaluate(main)
        if isinstance(values, Factor) or values.ndim > 1:
            continue
        distinct = np.unique(values if design.scope.used is None else values[design.scope.used])
        present = weights > 0
        for cut in weighted_quantiles(values[present], weights[present], np.array(levels)).tolist():
            if len(distinct) > 2 and cut < distinct[-1]:
                node = ast.Compare(main.node, [ast.LtE()], [ast.Constant(cut)])
                yield _computed(node, f"{main.label} <= {cut:.10g}", main)


def _computed(node: ast.expr, label: str, source: Expression) -> Term:
    call = ast.Call(ast.Name("I"), [node], [])
    return (Expression(ast.dump(call), f"I({label})", call, source.variables),)
