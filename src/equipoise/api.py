"""The public names."""

from equipoise.data.files import read
from equipoise.data.reshape import wide_to_long
from equipoise.data.sparse_table import with_sparse
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import DataError, EquipoiseError, FitError, FormulaError, OptionError, SeparationError
from equipoise.methods.cbps import CBPS
from equipoise.methods.energy import Energy
from equipoise.methods.entropy import Entropy
from equipoise.methods.given import Scores, Weights
from equipoise.methods.glm import GLM
from equipoise.methods.ipt import IPT
from equipoise.methods.kernel import Kernel
from equipoise.methods.learning.auto import Auto
from equipoise.methods.learning.boosting import Boosting
from equipoise.methods.learning.ensemble import Ensemble
from equipoise.methods.learning.estimator import Estimator
from equipoise.methods.learning.forest import Forest
from equipoise.methods.learning.learner import Learner
from equipoise.methods.learning.network import Network
from equipoise.methods.learning.rules import Rules
from equipoise.methods.learning.splines import Splines
from equipoise.methods.sbw import SBW
from equipoise.methods.stratify import Stratify
from equipoise.report.figure import Figure
from equipoise.studies.comparing.compare import compare
from equipoise.studies.comparing.comparison import MethodComparison
from equipoise.studies.simulating.simulation import Simulation, simulate
from equipoise.weighting.estimation.effect import Effect, Effects
from equipoise.weighting.estimation.presenting import JointTest
from equipoise.weighting.estimation.uncertainty import Bootstrap
from equipoise.weighting.imputed.weighting import PooledWeighting
from equipoise.weighting.over_time.balance import BalanceOverTime
from equipoise.weighting.over_time.periods import Periods
from equipoise.weighting.over_time.structural import StructuralModel
from equipoise.weighting.over_time.weighting import WeightingOverTime, weight_over_time
from equipoise.weighting.regression.predictions import Comparison, Predictions
from equipoise.weighting.regression.result import Regression
from equipoise.weighting.robustness.e_value import EValue
from equipoise.weighting.robustness.influence import Influence
from equipoise.weighting.robustness.sensitivity import SensitivityAnalysis
from equipoise.weighting.survival.contrasts import SurvivalEffect
from equipoise.weighting.survival.result import Survival
from equipoise.weighting.trace import Trace, trace
from equipoise.weighting.views.balance import Balance
from equipoise.weighting.views.by_score import BalanceByScore
from equipoise.weighting.views.candidates import Candidates
from equipoise.weighting.views.fit_and_balance import FitAndBalance
from equipoise.weighting.views.overlap import Overlap
from equipoise.weighting.views.table_one import TableOne
from equipoise.weighting.weighting import Weighting, weight

__all__ = [
    "CBPS",
    "GLM",
    "IPT",
    "SBW",
    "Auto",
    "Balance",
    "BalanceByScore",
    "BalanceOverTime",
    "Boosting",
    "Bootstrap",
    "Candidates",
    "Comparison",
    "DataError",
    "EValue",
    "Effect",
    "Effects",
    "Energy",
    "Ensemble",
    "Entropy",
    "EquipoiseError",
    "Estimator",
    "Figure",
    "FitAndBalance",
    "FitError",
    "Forest",
    "FormulaError",
    "Influence",
    "JointTest",
    "Kernel",
    "Learner",
    "MethodComparison",
    "Network",
    "OptionError",
    "Overlap",
    "Periods",
    "PooledWeighting",
    "Predictions",
    "Regression",
    "Rules",
    "Scores",
    "SensitivityAnalysis",
    "SeparationError",
    "Simulation",
    "Splines",
    "Stratify",
    "StructuralModel",
    "Survival",
    "SurvivalEffect",
    "TableOne",
    "Trace",
    "Verdict",
    "Weighting",
    "WeightingOverTime",
    "Weights",
    "compare",
    "read",
    "simulate",
    "trace",
    "weight",
    "weight_over_time",
    "wide_to_long",
    "with_sparse",
]
