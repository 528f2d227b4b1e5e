"""Getting what a policy needs from any scikit-learn classifier."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from fairsure.common.errors import FairsureError
from fairsure.data.copies import find_copies
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import attributes_of
from fairsure.metrics.cells import Attribute
from fairsure.sources.base import LEAST_PROBABILITY, Signals, Source
from fairsure.uncertainty.base import Outputs
from fairsure.uncertainty.probabilities import softmax


def seeded(estimator: Any, rng: np.random.RandomState) -> Any:
    """A copy in which no random state is left open."""
    names = [
        k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
    ]
    twin = clone(estimator)
    if names:
        twin.set_params(**{name: rng.randint(2**31 - 1) for name in names})
    return twin


def balanced_fit(
    estimator: Any, X: Any, y: np.ndarray, joint: Attribute, rng: np.random.RandomState
) -> Any:
    """With equal weight for the groups within each class; by resampling if it takes no weights."""
    weights = joint.balancing_weights()[joint.cells.labels, joint.cells.groups]
    last, prefix = estimator, ""
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        prefix += f"{name}__"
    if has_fit_parameter(last, "sample_weight"):
        with config_context(enable_metadata_routing=False):  # no step has asked for these weights
            return estimator.fit(X, y, **{f"{prefix}sample_weight": weights})
    rows = rng.choice(len(y), len(y), p=weights / weights.sum())
    return estimator.fit(_safe_indexing(X, rows), y[rows])


@dataclass(frozen=True)
class GroupFits:
    """Copies of the estimator that tell an attribute's groups apart, one for each class."""

    sizes: list[int]  # each attribute's number of groups
    fits: list[list[Any]]  # by attribute and class; None where there is nothing to tell apart

    @classmethod
    def of(cls, blank: Any, X: Any, rows: pd.DataFrame) -> "GroupFits":
        """`X` and `rows` are the training rows."""
        by_class = [name for name in blank.get_params() if name.endswith("class_weight")]

        def fitted(attribute: Attribute, label: int) -> Any:
            own = np.flatnonzero(
                (attribute.cells.labels == label)
                & attribute.is_large_cell[label][attribute.cells.groups]
            )
            if not attribute[own].has_two_groups:
                return None
            # Some estimators take only codes with no gaps.
            groups, codes = np.unique(attribute.cells.groups[own], return_inverse=True)
            twin = clone(blank).set_params(**dict.fromkeys(by_class))
            return twin.fit(_safe_indexing(X, own), codes), groups

        attributes = attributes_of(rows)
        fits = [[fitted(a, label) for label in range(a.cells.n_classes)] for a in attributes]
        return cls([len(attribute.groups) for attribute in attributes], fits)

    def group_probabilities(self, X: Any, size: int) -> np.ndarray:
        """As `GroupModel.group_probabilities`, for the `size` rows of `X`."""
        parts = [np.zeros((size, len(self.fits[0]), groups), np.float32) for groups in self.sizes]
        for part, fits in zip(parts, self.fits, strict=True):
            for label, fit in enumerate(fits):
                if fit is None:
                    part[:, label] = 1 / part.shape[2]
                else:
                    model, groups = fit
                    part[:, label, groups] = softmax(logits_of(model, X, np.arange(len(groups))))
        return np.concatenate(parts, axis=2)


def logits_of(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """A column for each of the sorted `classes`, of which the model may know only some."""
    if hasattr(model, "predict_proba"):
        known = np.log(np.asarray(model.predict_proba(X), float).clip(LEAST_PROBABILITY))
    elif hasattr(model, "decision_function"):
        settings = model.get_params().items()
        if len(classes) > 2 and any(
            k.endswith("function_shape") and v == "ovo" for k, v in settings
        ):
            raise FairsureError("Pairwise scores are no logits: set decision_function_shape='ovr'.")
        known = np.asarray(model.decision_function(X), float)
        known = np.column_stack([np.zeros(len(known)), known]) if known.ndim == 1 else known
    else:
        raise FairsureError("Abstaining needs predict_proba or decision_function in the estimator.")
    logits = np.repeat(
        known.min(axis=1, keepdims=True) + np.log(LEAST_PROBABILITY), len(classes), 1
    )
    logits[:, np.searchsorted(classes, model.classes_)] = known
    return logits


@dataclass
class FittedEstimator(Source):
    """A fitted scikit-learn classifier, as the source of outputs. Its rows are any `X`."""

    estimator: Any
    classes: np.ndarray
    group_fits: GroupFits | None = None
    kind = "logits"

    def signals(self, rows: Any, reads: set[str]) -> Signals:
        logits = logits_of(self.estimator, rows, self.classes)
        groups = self.group_fits.group_probabilities(rows, len(logits)) if self.group_fits else None
        return Signals(Outputs(logits=logits), groups=groups)


def copies_among(X: Any, rows: pd.DataFrame) -> np.ndarray | None:
    """A unit for each row of `X`, if some are copies. `rows` has their labels and groups."""
    if issparse(X):  # equal rows have equal projections, and others all but never
        return find_copies([X @ np.random.default_rng(0).normal(size=X.shape[1])], rows)
    if not isinstance(X := as_pandas(X), pd.DataFrame):
        values = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        X = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    columns = [
        column.to_numpy(float, na_value=np.nan)
        if pd.api.types.is_numeric_dtype(column)
        else column.map(str).to_numpy(object)
        for _, column in X.items()
    ]
    return find_copies(columns, rows)


def check_own_predictions(model: Any, X: Any, logits: np.ndarray, classes: np.ndarray) -> None:
    """The policy goes by the logits, which an estimator's own `predict` need not."""
    own = np.take_along_axis(logits, np.searchsorted(classes, model.predict(X))[:, None], axis=1)
    if (share := np.mean(own[:, 0] < logits.max(axis=1))) > 0.01:
        warnings.warn(
            f"In {share:.0%} of the rows the estimator's own predict is not its likeliest class. "
            "The policy goes by the likeliest class; for a rule of your own, use fairsure.audit.",
            stacklevel=4,
        )
