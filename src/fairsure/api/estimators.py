"""This module gets from any scikit-learn classifier what `SelectiveClassifier` needs of it.

That class certifies a *policy*: a classifier's decision rule together with checks that send some
rows to a person for review. `Signals` holds what a policy reads about each row: the model's
`Outputs`, such as its logits, and any estimated probabilities of the row's groups. A `Source` is an
object that computes the signals.

An *attribute*, such as sex, divides the rows into demographic *groups*, and a *cell* is the rows of
one class in one group. A cell is *large* if it has enough rows to be compared with others. An
`Attribute` has each row's class and group as integer *codes*, in `cells.labels` and `cells.groups`,
and the groups' names in `groups`. `attribute[indices]` selects some of its rows. `rows` is a frame
with the label and the groups of each row of `X`, and `attributes_of(rows)` builds its `Attribute`s.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import attributes_of
from fairsure.metrics.cells import Attribute
from fairsure.sources.base import LEAST_PROBABILITY, Signals, Source
from fairsure.uncertainty.base import Outputs
from fairsure.uncertainty.probabilities import softmax

N_SPARSE_PROJECTIONS = 16
AUTOMATIC_NAME = re.compile(r"(Column_)?\d+")  # pandas and LightGBM name an array's columns so.


def clone_with_seeds(estimator: Any, rng: np.random.RandomState) -> Any:
    """Return an unfitted copy in which each `random_state` that was None has a seed from `rng`.

    That includes those of nested estimators, such as a pipeline's steps.
    """
    unseeded_parameters = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    seeded = clone(estimator)
    if unseeded_parameters:
        seeded.set_params(**{name: rng.randint(2**31 - 1) for name in unseeded_parameters})
    return seeded


def fit_balanced(
    estimator: Any, X: Any, y: np.ndarray, attribute: Attribute, rng: np.random.RandomState
) -> Any:
    """Fit the estimator so that within each class the large cells have equal total weight.

    The rows of other cells, and those of unknown group, get the weight 1. An estimator that takes
    no `sample_weight` is fitted on rows drawn with replacement, in proportion to their weights. Of
    a pipeline, only the last step gets the weights. So one that oversamples, and gives that step
    other rows, is fitted on drawn rows too.
    """
    cell_weights = attribute.balancing_weights()  # a row's weight, as classes × groups
    row_weights = cell_weights[attribute.cells.labels, attribute.cells.groups]
    last_step = estimator
    parameter_prefix = ""
    resamples = False
    while isinstance(last_step, Pipeline):
        resamples |= any(hasattr(step, "fit_resample") for _, step in last_step.steps)
        step_name, last_step = last_step.steps[-1]
        parameter_prefix += f"{step_name}__"
    if has_fit_parameter(last_step, "sample_weight") and not resamples:
        # Metadata routing would refuse these weights, since no step has requested them.
        with config_context(enable_metadata_routing=False):
            return estimator.fit(X, y, **{f"{parameter_prefix}sample_weight": row_weights})
    drawn_rows = rng.choice(len(y), len(y), p=row_weights / row_weights.sum())
    return estimator.fit(_safe_indexing(X, drawn_rows), y[drawn_rows])


# A fitted classifier of groups, and for each of its own classes the code of that group.
GroupClassifier = tuple[Any, np.ndarray]


@dataclass(frozen=True)
class GroupFits:
    """Copies of the user's estimator that were fitted to predict a row's group, given its class.

    With them a policy can use a row's likely group, and needs no group when it predicts.
    """

    sizes: list[int]  # each attribute's number of groups
    # The classifiers, by attribute and then by class. None where no two groups can be told apart.
    fits: list[list[GroupClassifier | None]]

    @classmethod
    def of(cls, estimator: Any, X: Any, rows: pd.DataFrame) -> "GroupFits":
        """Fit a copy of the estimator for each attribute and class, on these training rows."""
        attributes = attributes_of(rows)
        fits = []
        for attribute in attributes:
            class_codes = range(attribute.cells.n_classes)
            fits.append([_fit_groups(estimator, X, attribute, code) for code in class_codes])
        return cls(sizes=[len(attribute.groups) for attribute in attributes], fits=fits)

    def group_probabilities(self, X: Any, n_rows: int) -> np.ndarray:
        """Estimate p(group | row, class) for `X`, as rows × classes × groups.

        The last axis has the groups of all attributes side by side. Where an attribute and class
        have no classifier, all the attribute's groups are equally likely.
        """
        by_attribute = []
        for n_groups, fits_by_class in zip(self.sizes, self.fits, strict=True):
            probabilities = np.zeros((n_rows, len(fits_by_class), n_groups), np.float32)
            for class_code, fit in enumerate(fits_by_class):
                if fit is None:
                    probabilities[:, class_code] = 1 / n_groups
                    continue
                classifier, group_codes = fit
                logits = compute_logits(classifier, X, np.arange(len(group_codes)))
                probabilities[:, class_code, group_codes] = softmax(logits)
            by_attribute.append(probabilities)
        return np.concatenate(by_attribute, axis=2)


def _fit_groups(
    estimator: Any, X: Any, attribute: Attribute, class_code: int
) -> GroupClassifier | None:
    """Fit a copy of the estimator to predict the group among the rows of one class's large cells.

    Return it with the codes of the groups that it knows, or None if there are fewer than two.
    """
    is_in_class = attribute.cells.labels == class_code
    is_in_large_cell = attribute.is_large_cell[class_code][attribute.cells.groups]  # by row
    row_indices = np.flatnonzero(is_in_class & is_in_large_cell)
    if not attribute[row_indices].has_two_groups:  # Those rows must span two or more groups.
        return None
    # The groups are numbered anew, since some estimators take only targets 0, 1, ... with no gaps.
    group_codes, targets = np.unique(attribute.cells.groups[row_indices], return_inverse=True)
    # The user's class weights are for their classes, and make no sense for groups.
    no_class_weights = {
        name: None for name in estimator.get_params() if name.endswith("class_weight")
    }
    classifier = clone(estimator).set_params(**no_class_weights)
    return classifier.fit(_safe_indexing(X, row_indices), targets), group_codes


def compute_logits(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return a fitted classifier's logits, with a column for each of the sorted `classes`.

    A class that the model never saw gets a logit so far below the row's lowest that their odds are
    LEAST_PROBABILITY, a tiny positive number.
    """
    known_logits = _compute_known_logits(model, X, len(classes))
    unseen_logits = known_logits.min(axis=1, keepdims=True) + np.log(LEAST_PROBABILITY)
    logits = np.repeat(unseen_logits, len(classes), axis=1)
    logits[:, np.searchsorted(classes, model.classes_)] = known_logits
    return logits


def _compute_known_logits(model: Any, X: Any, n_classes: int) -> np.ndarray:
    """Return logits for a model's own `classes_`: its log-probabilities, or its decision function.

    Those are the classes *known* to it from its training rows. `n_classes` counts any others too.
    Probabilities are clipped from below, at LEAST_PROBABILITY, so that their logarithms are finite.
    """
    if hasattr(model, "predict_proba"):
        return np.log(np.asarray(model.predict_proba(X), float).clip(LEAST_PROBABILITY))
    if not hasattr(model, "decision_function"):
        raise FairsureError("Abstaining needs predict_proba or decision_function in the estimator.")
    is_one_versus_one = any(
        name.endswith("function_shape") and value == "ovo"
        for name, value in model.get_params().items()
    )
    if is_one_versus_one and n_classes > 2:
        raise FairsureError("Pairwise scores are no logits: set decision_function_shape='ovr'.")
    scores = np.asarray(model.decision_function(X), float)
    if scores.ndim == 1:  # With two classes there is one score, which is for the second class.
        return np.column_stack([np.zeros(len(scores)), scores])
    return scores


@dataclass
class FittedEstimator(Source):
    """A fitted scikit-learn classifier, wrapped so that a policy can get its outputs on any `X`."""

    estimator: Any
    classes: np.ndarray  # sorted
    group_fits: GroupFits | None = None  # None if the policy does not use a row's likely group
    uses_predict: bool = False  # whether the estimator's `predict` decides, and not its logits
    kind = "logits"  # what the model gives for each row

    def signals(self, rows: Any, reads: set[str]) -> Signals:
        """Compute the logits, and any probabilities of groups, for `rows`, which here is an `X`.

        `reads` names the optional outputs that the policy needs, such as hidden states. It is
        ignored, since a scikit-learn classifier gives none.
        """
        logits = compute_logits(self.estimator, rows, self.classes)
        group_probabilities = None
        if self.group_fits:
            group_probabilities = self.group_fits.group_probabilities(rows, len(logits))
        outputs = Outputs(logits=logits)
        if self.uses_predict:
            outputs = replace(outputs, decisions=predict_codes(self.estimator, rows, self.classes))
        return Signals(outputs, groups=group_probabilities)


def columns_of(X: Any) -> list[np.ndarray]:
    """Return the columns of any `X` as arrays of floats or of texts, by which rows can be compared.

    A sparse matrix gives a few random projections instead. Those keep equal rows equal and rows on
    a line on a line, and almost never make other rows so.
    """
    if issparse(X):
        directions = np.random.default_rng(0).normal(size=(N_SPARSE_PROJECTIONS, X.shape[1]))
        return [X @ direction for direction in directions]
    X = as_pandas(X)  # This converts a Polars or Arrow frame, and leaves anything else.
    if not isinstance(X, pd.DataFrame):
        values = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        X = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    return [
        column.to_numpy(float, na_value=np.nan)
        if pd.api.types.is_numeric_dtype(column)
        else column.map(str).to_numpy(object)
        for _, column in X.items()
    ]


def column_names_of(X: Any) -> list[Any]:
    """Return the column names of a pandas, Polars or Arrow frame, or none for any other `X`."""
    return list(X.column_names if isinstance(X, pa.Table) else getattr(X, "columns", ()))


def in_training_order(X: Any, estimator: Any, training_names: Sequence[Any] = ()) -> Any:
    """Return a data frame with the columns that a fitted estimator was trained on, in that order.

    Their `training_names` are by default those that the estimator has kept. Some estimators, such
    as LightGBM's, go by position and ignore the names. So it is an error if another column stands
    in place of one of those. Anything but a frame is returned as it is.
    """
    names = column_names_of(X)
    training_names = list(training_names or getattr(estimator, "feature_names_in_", ()))
    if not names or not training_names or names == training_names:
        return X
    # LightGBM keeps a name with its spaces written as underscores.
    position_by_name = {str(name).replace(" ", "_"): index for index, name in enumerate(names)}
    position_by_name |= {name: index for index, name in enumerate(names)}
    absent_names = [str(name) for name in training_names if name not in position_by_name]
    if not absent_names:
        return _safe_indexing(X, [position_by_name[name] for name in training_names], axis=1)
    had_no_names = all(AUTOMATIC_NAME.fullmatch(str(name)) for name in training_names)
    selects_by_name = any(
        isinstance(part, ColumnTransformer) for part in estimator.get_params().values()
    )
    # With too few or too many columns, an estimator that goes by position fails by itself.
    if had_no_names or selects_by_name or len(names) != len(training_names):
        return X
    raise FairsureError(f"X lacks columns that were there in `fit`: {short_list(absent_names)}.")


def predict_codes(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return the class that a model's own `predict` gives each row, by its place in `classes`."""
    return np.searchsorted(classes, np.ravel(model.predict(X)))


def departs_from_logits(predicted_codes: np.ndarray, logits: np.ndarray) -> bool:
    """Say whether any row's predicted class has a lower logit than another, as with a threshold."""
    predicted_logits = np.take_along_axis(logits, predicted_codes[:, None], axis=1)[:, 0]
    return bool(np.any(predicted_logits < logits.max(axis=1)))
