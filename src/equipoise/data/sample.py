"""All that a weighting method may see of the data, which includes no outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

from equipoise.data.design import Design, build_design
from equipoise.data.expressions import Scope
from equipoise.data.formula import Formula
from equipoise.data.rows import find_missing, make_scope, missing_error, scope_of
from equipoise.data.sampling import Clusters
from equipoise.data.tables import Table
from equipoise.data.treatment import Arms, Treatment
from equipoise.errors import OptionError
from equipoise.numerics.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Sample:
    """Every row of the table keeps its place. One that is left out has a case weight of 0."""

    table: Table
    design: Design
    treatment: Treatment
    case_weights: Array  # The sampling weights, before any trimming or resampling.
    clusters: Clusters | None = None
    missing: str = "error"
    seed: int = 0

    @property
    def n_rows(self) -> int:
        return self.design.matrix.shape[-1]

    @property
    def used(self) -> Mask | None:
        """The rows in the analysis, or None if all are."""
        return self.design.scope.used

    @property
    def arms(self) -> Arms:
        """The treatment, for work that is not defined for a dose."""
        if not isinstance(self.treatment, Arms):
            raise OptionError(
                f"This needs arms to compare, and {self.treatment.name!r} is continuous.",
                "Model the response to a dose with regress().",
            )
        return self.treatment

    def scope_for(self, variables: Sequence[str], used: Mask | None) -> Scope:
        """For a later model on the `used` rows. It may fill in missing covariates, but can no longer drop rows."""
        if not variables:
            return Scope({}, self.n_rows, used)
        if sparse := self.table.sparse(variables):
            return self.scope_for([name for name in variables if name not in sparse], used).with_sparse(sparse)
        columns = self.table.columns(variables)
        if self.missing == "indicator":
            return make_scope(columns, variables, used, "indicator")
        if missing := find_missing(columns, used):
            raise missing_error(missing, 'Drop those rows before weighting, or weight with missing="indicator".')
        return scope_of(columns, used)

    def design_for(self, formula: Formula, used: Mask | None) -> Design:
        """The design of another formula on this table."""
        return build_design(formula, self.scope_for(formula.variables, used))
