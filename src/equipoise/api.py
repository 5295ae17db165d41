"""The public names."""

from equipoise.data.files import read
from equipoise.diagnostics.verdict import Verdict
from equipoise.errors import DataError, EquipoiseError, FitError, FormulaError, OptionError, SeparationError
from equipoise.methods.given import Scores, Weights
from equipoise.methods.glm import GLM
from equipoise.weighting.balance import Balance
from equipoise.weighting.effect import Effect
from equipoise.weighting.overlap import Overlap
from equipoise.weighting.predictions import Comparison, Predictions
from equipoise.weighting.presenting import JointTest
from equipoise.weighting.regression import Regression
from equipoise.weighting.uncertainty import Bootstrap
from equipoise.weighting.weighting import Weighting, weight

__all__ = [
    "GLM",
    "Balance",
    "Bootstrap",
    "Comparison",
    "DataError",
    "Effect",
    "EquipoiseError",
    "FitError",
    "FormulaError",
    "JointTest",
    "OptionError",
    "Overlap",
    "Predictions",
    "Regression",
    "Scores",
    "SeparationError",
    "Verdict",
    "Weighting",
    "Weights",
    "read",
    "weight",
]
