"""What energy and kernel balancing share: the weights that bring whole distributions closest together.

With each kernel centred on the target population, either objective is vᵀQv, where v sums to 1 in each arm and Q is
the covariates' kernel times, entry by entry, a kernel of the treatments.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from equipoise.data.design import Design
from equipoise.data.sample import Sample
from equipoise.data.treatment import Arms, Dose, Treatment
from equipoise.errors import FitError, OptionError, count
from equipoise.methods.base import Fit, Method, Support, check_flag
from equipoise.methods.conditions import MAX_MOMENTS, BalancedFit
from equipoise.methods.density import dose_variance
from equipoise.methods.dose_entropy import dose_basis
from equipoise.methods.entropy import Entropy
from equipoise.methods.estimands import MODEL_FREE, Estimand
from equipoise.methods.numbers import check_number
from equipoise.numerics.arrays import Array, Codes, Mask
from equipoise.numerics.forms import Dense, Form, LowRank
from equipoise.numerics.kernels import LANDMARKS, MAX_EXACT_ROWS, Entries, RadialKernel, Rows, standardised
from equipoise.numerics.linear import independent_columns
from equipoise.numerics.quadratic import minimise_quadratic
from equipoise.numerics.residuals import Group, Residualised

MAX_RANK = 4096
MAX_FEATURES = 600_000_000  # Rows times rank: 4.8 GB.
ROWS_A_COLUMN = 3  # With a smaller effective sample, residuals are too shrunken to give a standard error.

_PRECONDITIONER_RANK = 288


@dataclass(frozen=True)
class WholeDistribution(Method):
    """Its subclasses give the kernel, and document the options."""

    ridge: float = 1e-4
    moments: int = 0
    interactions: bool = False
    rank: int | None = None

    support = Support(
        binary=MODEL_FREE,
        categorical=("ATE", "ATT"),
        continuous=("ATE",),
        batched=False,
        exemptions={
            "duplicated_column": "A repeated column counts twice in the distance.",
            "repeated_rows": "Sampling weights are scaled to mean 1 before the ridge.",
        },
    )

    def __post_init__(self) -> None:
        check_number("ridge", self.ridge, 1e-6, 1e6, "A larger ridge gives more even weights and less balance.")
        check_number("moments", self.moments, 0, MAX_MOMENTS, "Pass 1 to balance the means exactly too.", whole=True)
        check_flag("interactions", self.interactions)
        if self.rank is not None:
            hint = f"Leave it out for an exact fit of up to {MAX_EXACT_ROWS:,} rows, and a rank of {LANDMARKS} beyond."
            check_number("rank", self.rank, 2, MAX_RANK, hint, whole=True)

    @abstractmethod
    def kernel(self, points: Array) -> RadialKernel:
        """Between (columns, n) standardised points."""

    def describe_conditions(self) -> str:
        """What follows the method's name in the summary."""
        return f", with exact balance {exact.describe_conditions()}" if (exact := self._exact_part) else ""

    @property
    def _exact_part(self) -> Entropy | None:
        return Entropy(max(self.moments, 1), self.interactions) if self.moments or self.interactions else None

    def fit(self, sample: Sample, estimand: Estimand, case_weights: Array, start: Fit | None = None) -> Fit:
        if start is not None and isinstance(start.weights, Residualised):
            return Fit(start.weights.recalibrated(case_weights), start.tilt)
        treatment, population = sample.treatment, estimand.population(sample.treatment)
        assert population is not None, "these methods offer only the estimands that need no score"
        rank = self._rank(int(np.count_nonzero(case_weights)))
        target, bases = case_weights * population.values, _bases(treatment, estimand, case_weights)
        weighted = sum(basis[0] for basis in bases) > 0
        design, eligible = self._exact_conditions(sample, estimand, case_weights)
        eligible = eligible & weighted & (case_weights > 0)

        rows, form = self._objective(sample, estimand, case_weights, target, eligible, rank)
        ridge = 0.5 * self.ridge * case_weights[case_weights > 0].mean() / case_weights[rows]
        shares = minimise_quadratic(form, ridge, *_constraints(design, bases, rows, target))
        if shares is None:
            raise FitError(
                f"The search for the weights of {self.name} balancing did not converge.",
                f"Raise the ridge from {self.ridge:g}{', or balance fewer terms exactly' * (design is not None)}.",
            )
        values = np.where(weighted, 0.0, 1.0)
        values[rows] = shares * target.sum() / case_weights[rows]

        groups, notes = _groups(design or sample.design, bases, values * case_weights)
        if rank is not None:
            notes += (f"The weights are approximate: they use a form of the distances of rank {rank:,}.",)
        weights = Residualised(values, case_weights, population.values, groups)
        return Fit(weights, population, notes=notes, error_note="uses the residuals on the balanced covariates")

    def _rank(self, n_rows: int) -> int | None:
        """None for the exact form."""
        rank = LANDMARKS if self.rank is None and n_rows > MAX_EXACT_ROWS else self.rank
        if rank is not None and rank * n_rows > MAX_FEATURES:
            raise OptionError(
                f"A rank of {rank:,} with {count(n_rows)} is past the limit of {MAX_FEATURES:,} for their product.",
                f'Pass a rank of {MAX_FEATURES // n_rows:,} or less, or use method="entropy".',
            )
        return rank

    def _exact_conditions(self, sample: Sample, estimand: Estimand, case_weights: Array) -> tuple[Design | None, Mask]:
        """The design whose means are to be exact, and the rows that can have any weight if they are.

        Entropy balancing finds out quickly whether they can be, and says why not.
        """
        if (exact := self._exact_part) is None:
            return None, np.array(True)
        try:
            fit = exact.fit(sample, estimand, case_weights)
        except FitError as error:
            hint = "Merge rare levels or leave terms out, or leave out moments= and interactions=."
            raise FitError(error.problem, hint) from None
        assert isinstance(fit, BalancedFit)
        on_edge = any(named.model.solution.levelled for named in fit.models)
        return fit.conditions.design, fit.weights.values > 1e-8 if on_edge else np.array(True)

    def _objective(
        self, sample: Sample, estimand: Estimand, case_weights: Array, target: Array, eligible: Mask, rank: int | None
    ) -> tuple[Codes, Form]:
        """The rows to be weighted, and their matrix Q."""
        design, treatment, present = sample.design, sample.treatment, np.flatnonzero(case_weights)
        points = standardised(design.matrix.take(present)[list(design.reported)], case_weights[present])
        doses = np.zeros((0, len(present)))
        if isinstance(treatment, Dose):
            doses = standardised(treatment.values[None, present], case_weights[present])
        chosen = np.flatnonzero(eligible[present])
        placed = np.r_[points, doses][:, chosen]
        codes = treatment.codes[present[chosen]] if isinstance(treatment, Arms) else np.zeros(len(chosen), int)
        landmarks = _landmarks(placed, codes, rank or _PRECONDITIONER_RANK, sample.seed if rank else 0)

        def centred(points: Array) -> RadialKernel:
            anchors = None if rank is None else chosen[landmarks]
            return self.kernel(points).centred(target[present] / target.sum(), anchors).take(chosen)

        matrix: Entries
        if isinstance(treatment, Dose):
            matrix = _Dependence(centred(points), centred(doses))
        else:
            own, other = (len(treatment), 1) if estimand.focal is None else (1, 0)
            matrix = _BetweenArms(centred(points), codes, own, other)
        if rank is not None:
            return present[chosen], LowRank.of(matrix, landmarks, len(chosen))
        return present[chosen], Dense.of(matrix, landmarks, placed)


@dataclass(frozen=True, eq=False)
class _BetweenArms:
    """Each arm's distance from the target, plus perhaps the distances between the arms."""

    covariates: RadialKernel
    codes: Codes
    own: int  # The number of distances in which an arm takes part.
    other: int  # And in which a given pair of arms does.

    def block(self, rows: Rows, columns: Rows) -> Array:
        values = self.covariates.block(rows, columns)
        same = self.codes[rows][..., None] == self.codes[columns][..., None, :]
        values *= same * np.int8(self.own + self.other) - np.int8(self.other)
        return values

    def diagonal(self) -> Array:
        return np.asarray(self.covariates.diagonal() * self.own)


@dataclass(frozen=True, eq=False)
class _Dependence:
    """The distance covariance of dose and covariates, plus the distance of each from its own distribution.

    Distances among p covariates are about √p times those among doses, and the last two terms share in that ratio.
    """

    covariates: RadialKernel
    dose: RadialKernel

    def block(self, rows: Rows, columns: Rows) -> Array:
        return self._combine(self.covariates.block(rows, columns), self.dose.block(rows, columns))

    def diagonal(self) -> Array:
        return self._combine(self.covariates.diagonal(), self.dose.diagonal())

    def _combine(self, covariates: Array, dose: Array) -> Array:
        share = 1 / (1 + np.sqrt(len(self.covariates.points)))
        return np.asarray(covariates * (dose + (1 - share)) + share * dose)


def _bases(treatment: Treatment, estimand: Estimand, case_weights: Array) -> list[Array]:
    """The `Group.basis` of each group. An arm that is itself the target is not weighted."""
    if isinstance(treatment, Dose):
        return [
            dose_basis(treatment, case_weights) / np.sqrt(np.r_[1.0, dose_variance(treatment, case_weights)])[:, None]
        ]
    return [member[None] * 1.0 for arm, member in enumerate(treatment.member) if arm != estimand.focal]


def _landmarks(points: Array, codes: Codes, rank: int, seed: int) -> Codes:
    """Random rows, as evenly from each arm as their sizes allow. Outliers, such as a rare level's, are likelier."""
    chances = 1 + np.square(points).sum(axis=0)
    order = (np.random.default_rng(seed).exponential(size=len(codes)) / chances).argsort()
    turn = np.zeros(len(codes))
    for arm in np.unique(codes):
        own = codes[order] == arm
        turn[own] = np.arange(own.sum())
    return np.sort(order[turn.argsort(kind="stable")[:rank]])


def _constraints(design: Design | None, bases: list[Array], rows: Codes, target: Array) -> tuple[Array, Array]:
    """A and b: each group's shares sum to 1 and, given a design, have the target's means and no covariance."""
    if design is None:
        return np.array([basis[0, rows] for basis in bases]), np.ones(len(bases))
    columns, matrices, totals = design.model.take(rows), [], []
    for basis in bases:
        products = (basis[:, None, rows] * columns).reshape(-1, len(rows))
        gram = products @ products.T / len(rows)
        kept = independent_columns(gram)
        # Orthonormal constraints make the solver's thresholds free of the covariates' units.
        whitening = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(kept, kept)]))
        matrices.append(whitening @ products[kept])
        totals.append(whitening @ np.kron(*Group(design.model, basis).ideal(target))[kept])
    return np.concatenate(matrices), np.concatenate(totals)


def _groups(design: Design, bases: list[Array], weights: Array) -> tuple[tuple[Group, ...], tuple[str, ...]]:
    """The groups for the standard error, and a note if one has too few rows to take residuals in."""
    groups = []
    for basis in bases:
        own = weights * basis[0]
        enough = own.sum() ** 2 / (own @ own) >= ROWS_A_COLUMN * len(basis) * design.n_model
        groups.append(Group(design.model, basis) if enough else Group(design.model.select([0]), basis[:1]))
    if all(group.matrix is design.model for group in groups) or design.n_model == 1:
        return tuple(groups), ()
    note = "Where the effective sample is too small for residuals, standard errors take the weights as known."
    return tuple(groups), (note,)
