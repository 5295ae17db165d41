"""Any scikit-learn classifier, regressor or pipeline as a method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equipoise.data.columns import Factor
from equipoise.data.design import Design
from equipoise.data.tables import Library, make_frame
from equipoise.errors import EquipoiseError, FitError, OptionError, count
from equipoise.methods.base import check_flag
from equipoise.methods.learning.learner import Learner
from equipoise.methods.learning.task import Predictions, Predictor, Split, Task
from equipoise.numerics.arrays import Array


def is_estimator(candidate: object) -> bool:
    """Whether it follows scikit-learn's conventions. That library is not imported to find out."""
    return not isinstance(candidate, type) and all(hasattr(candidate, name) for name in ("fit", "get_params"))


@dataclass(frozen=True)
class Estimator(Learner):
    """A scikit-learn classifier for arms or a 0/1 outcome, or a regressor for a dose or any outcome.

    A model passed bare as `method=` or `adjust=` is wrapped in this with the defaults. It is copied, never fitted in
    place, and a `random_state` left at None takes the weighting's seed. An outcome is modelled in each arm apart.

    Args:
        model: The estimator or pipeline. It gets the formula's columns in their own units, with no intercept and with
            factors as 0/1 columns; a pipeline gets them as a table, under the names in `balance()`.
        raw: Give it the formula's variables as they are in the table, for a pipeline that does its own encoding.
        folds, calibrate, bounds, density: As for every `Learner`.
    """

    model: Any
    raw: bool = False

    name = "estimator"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("raw", self.raw)
        if not is_estimator(self.model):
            raise OptionError(
                f"{self.model!r} is not a scikit-learn estimator.", "Pass an instance, such as LogisticRegression()."
            )

    def title(self) -> str:
        return type(_last_step(self.model)[1]).__name__ + (" in a pipeline" if _last_step(self.model)[0] else "")

    def predict(self, task: Task) -> Predictions:
        from sklearn.base import is_classifier

        classifies = is_classifier(self.model)
        if classifies and not task.n_classes:
            raise OptionError(f"{self.title()} is a classifier, and {task.name!r} is a number.", "Use a regressor.")
        if (classifies or task.estimand is not None) and not hasattr(self.model, "predict_proba"):
            raise OptionError(
                f"{self.title()} gives no probabilities for {task.name!r}.", "Use a classifier with predict_proba."
            )
        if task.arms is None:
            return Predictions(self._predict(task))
        plain = replace(task, arms=None, n_classes=task.n_classes if classifies else 0)
        by_arm = (replace(plain, case_weights=task.case_weights * rows) for rows in task.arms.member)
        return Predictions(np.array([self._predict(own)[-1] for own in by_arm]))

    def _predict(self, task: Task) -> Array:
        features = self._features(task)

        def rows(positions: Array) -> Any:
            return features.iloc[positions] if hasattr(features, "iloc") else features[positions]

        def learn(split: Split) -> Predictor:
            return fit_model(self.model, rows(split.train), task, split)

        try:
            predictions = self._cross_fit(task, rows, learn)
        except EquipoiseError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            hint = (
                "With raw=True it must deal with text and missing values itself."
                if self.raw
                else "If it encodes the covariates itself, use eq.Estimator(model, raw=True)."
            )
            problem = f"{self.title()} failed on {task.name!r}: {str(error).rstrip('.')}."
            raise FitError(problem, f"Check the model's settings. {hint}") from error
        if n_failed := int((~np.isfinite(predictions).all(axis=0)).sum()):
            raise FitError(f"{self.title()} predicted no finite value in {count(n_failed)}.", "Check its settings.")
        return predictions

    def _features(self, task: Task) -> Any:
        design = task.design
        library: Library = "pandas" if task.sample.table.library == "pandas" else "polars"
        if self.raw:
            return _raw_features(design, library)
        features = task.features(every_level=False)
        has_pipeline = any(hasattr(part, "steps") for part in (self.model, *self.model.get_params().values()))
        if not has_pipeline or design.n_model == 1:
            return features
        return make_frame(dict(zip(design.model_names[1:], features.T, strict=True)), library)


def _raw_features(design: Design, library: Library) -> Any:
    """The formula's variables. A column of categories stays one, since some models look for that type."""
    used = design.scope.used
    # A row outside the analysis may hold anything, so it borrows the values of one inside.
    source = slice(None) if used is None else np.where(used, np.arange(len(used)), used.argmax())
    columns = {name: design.scope.variables[name] for name in design.formula.variables}
    frame = make_frame({name: c.labels() if isinstance(c, Factor) else c for name, c in columns.items()}, library)
    categories = {name: list(c.levels) for name, c in columns.items() if isinstance(c, Factor) and c.declared}
    if library == "pandas":
        import pandas as pd

        return frame.astype({name: pd.CategoricalDtype(levels) for name, levels in categories.items()}).iloc[source]
    import polars as pl

    return frame.cast({name: pl.Enum(levels) for name, levels in categories.items()})[source]


def fit_model(model: Any, features: Any, task: Task, split: Split) -> Predictor:
    """A fresh copy of a scikit-learn model, fitted to a split's training rows."""
    from sklearn.base import clone

    response, weights = task.training(split)
    if task.n_classes and response.min() == response.max():  # A rare outcome that these rows never had.
        return lambda rows: np.eye(task.n_classes)[:, np.full(len(rows), int(response[0]))]
    model = clone(model)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, task.seed))
    prefix, last = _last_step(model)
    if weights is not None and not _takes_weights(last):
        raise OptionError(
            f"{type(last).__name__} takes no sample weights, which sampling weights and the bootstrap need.",
            "Choose a model that does.",
        )
    model.fit(features, response, **({} if weights is None else {f"{prefix}sample_weight": weights}))
    if task.n_classes:
        return lambda rows: np.asarray(model.predict_proba(rows), float).T
    return lambda rows: np.asarray(model.predict(rows), float).reshape(1, -1)


def _takes_weights(model: Any) -> bool:
    """Scikit-learn's searches and committees pass them on, unnamed, to the models inside."""
    from sklearn.utils.validation import has_fit_parameter

    inside = [part for _, part in getattr(model, "estimators", ())] or [getattr(model, "estimator", None)]
    passes_on = type(model).__module__.startswith("sklearn.") and all(map(is_estimator, inside))
    return has_fit_parameter(model, "sample_weight") or (passes_on and all(map(_takes_weights, inside)))


def _last_step(model: Any) -> tuple[str, Any]:
    """The model that ends a pipeline, and the prefix that routes an argument to it."""
    if not hasattr(model, "steps"):
        return "", model
    name, step = model.steps[-1]
    prefix, last = _last_step(step)
    return f"{name}__{prefix}", last
