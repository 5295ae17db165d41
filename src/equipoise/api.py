"""The public names."""

from equipoise.data.files import read
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import DataError, EquipoiseError, FitError, FormulaError, OptionError, SeparationError
from equipoise.methods.cbps import CBPS
from equipoise.methods.entropy import Entropy
from equipoise.methods.given import Scores, Weights
from equipoise.methods.glm import GLM
from equipoise.methods.ipt import IPT
from equipoise.methods.learning.boosting import Boosting
from equipoise.methods.learning.ensemble import Ensemble
from equipoise.methods.learning.estimator import Estimator
from equipoise.methods.learning.forest import Forest
from equipoise.methods.learning.splines import Splines
from equipoise.methods.sbw import SBW
from equipoise.weighting.balance import Balance
from equipoise.weighting.effect import Effect, Effects
from equipoise.weighting.overlap import Overlap
from equipoise.weighting.predictions import Comparison, Predictions
from equipoise.weighting.presenting import JointTest
from equipoise.weighting.regression import Regression
from equipoise.weighting.uncertainty import Bootstrap
from equipoise.weighting.weighting import Weighting, weight

__all__ = [
    "CBPS",
    "GLM",
    "IPT",
    "SBW",
    "Balance",
    "Boosting",
    "Bootstrap",
    "Comparison",
    "DataError",
    "Effect",
    "Effects",
    "Ensemble",
    "Entropy",
    "EquipoiseError",
    "Estimator",
    "FitError",
    "Forest",
    "FormulaError",
    "JointTest",
    "OptionError",
    "Overlap",
    "Predictions",
    "Regression",
    "Scores",
    "SeparationError",
    "Splines",
    "Verdict",
    "Weighting",
    "Weights",
    "read",
    "weight",
]
