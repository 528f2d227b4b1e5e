"""A small model of p(group | row, class), so that a row's group need not be known at prediction.

An *attribute* is one way to group the rows, such as by sex, and a *cell* is the rows of one class
in one group. `attributes_of` builds an `Attribute` for each attribute of a frame. It has the names
of its `groups`, and each row's class and group as integer *codes*, in `cells.labels` and
`cells.groups`. A group is *large* if it is known and has enough rows to learn from, and
`in_large_group` marks the rows of such groups. `has_two_groups` says that an attribute has at least
two of them. A frame has the true class in "label", and the groups in its `attribute_columns`.

A `FeatureMatrix` has `values`, as rows × columns, in which a categorical column holds codes. Its
`levels` give each column's number of categories, or 0 for a numeric one, and may be empty if all
are numeric. Its `width` is the number of columns after one-hot encoding, and `sparse()` gives that
encoding as a SciPy matrix. A `State` is a dictionary of fitted arrays.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import attribute_columns, attributes_of
from fairsure.metrics.cells import Attribute
from fairsure.uncertainty.base import State

MAX_CELLS = 256  # each cell takes a probability in memory for every row
MAX_FITTING_ROWS = 100_000
MAX_FITTING_VALUES = 20_000_000  # rows × columns
INVERSE_L2_PENALTY = 0.1  # scikit-learn's C
# The one-hot class is multiplied by this, so that its coefficients are small and barely penalised.
# They carry the groups' shares of each class.
CLASS_INPUT_SCALE = 10.0
IMPOSSIBLE_LOGIT = -1e4  # for a group with too few rows to learn from


def can_infer(rows: pd.DataFrame) -> bool:
    """Say whether a model that infers the rows' groups can be fitted.

    Some attribute must have at least two large groups, and all the attributes together must have no
    more than `MAX_CELLS` cells.
    """
    n_groups = sum(len(rows[column].cat.categories) for column in attribute_columns(rows))
    n_classes = len(rows["label"].cat.categories)
    if n_groups * n_classes > MAX_CELLS:
        return False
    return any(attribute.has_two_groups for attribute in attributes_of(rows))


@dataclass(frozen=True)
class GroupModel:
    """For each attribute, a logistic regression of the group on the features and the class."""

    # The fitted arrays by name. "mean" and "spread" standardise the features. "weights" is groups ×
    # features, and "biases" is classes × groups. The groups of all attributes follow each other,
    # and "ends" has the position just past each attribute's last group.
    state: State

    @classmethod
    def fit(cls, features: FeatureMatrix, rows: pd.DataFrame) -> Self:
        """Fit the regressions on a random sample of the rows, which have the classes and groups."""
        from scipy.sparse import hstack

        sample_size = min(MAX_FITTING_ROWS, MAX_FITTING_VALUES // features.values.shape[1])
        sample = np.random.default_rng(0).permutation(len(rows))[:sample_size]
        features = features[sample]
        # Indexing selects rows. Which groups are large stays as it was judged on all the rows.
        attributes = [attribute[sample] for attribute in attributes_of(rows)]
        scaling = _fit_scaling(features)
        cells = attributes[0].cells  # the classes are the same in every attribute
        class_inputs = CLASS_INPUT_SCALE * np.eye(cells.n_classes)
        blocks = [_standardise(features, scaling), class_inputs[cells.labels]]
        inputs = hstack(blocks, format="csr") if any(features.levels) else np.hstack(blocks)

        coefficients = [_fit_coefficients(inputs, attribute) for attribute in attributes]
        feature_weights, class_weights, intercepts = np.split(
            np.vstack(coefficients), [features.width, -1], axis=1
        )
        # A class only adds a constant to each group's logit, so it is folded into the biases.
        regression = {
            "weights": feature_weights,
            "biases": (class_weights @ class_inputs + intercepts).T,
            "ends": np.cumsum([len(by_group) for by_group in coefficients]),
        }
        return cls(state=scaling | regression)

    def group_probabilities(self, features: FeatureMatrix) -> np.ndarray:
        """Return p(group | row, class) for every class, as rows × classes × groups.

        The last axis has the groups of all attributes, and those of each attribute sum to 1.
        """
        from scipy.special import softmax

        row_logits = _standardise(features, self.state) @ self.state["weights"].T
        logits = row_logits.astype(np.float32)[:, None] + self.state["biases"].astype(np.float32)
        by_attribute = np.split(logits, self.state["ends"][:-1], axis=2)
        return np.concatenate([softmax(block, axis=2) for block in by_attribute], axis=2)


def _fit_coefficients(inputs: Any, attribute: Attribute) -> np.ndarray:
    """Fit one attribute's logistic regression on the rows of its large groups.

    `inputs` is a dense or sparse matrix. The result is groups × (inputs + 1), with the intercept
    last. With fewer than two large groups it is all zeros, which makes the groups equally likely.
    """
    from sklearn.linear_model import LogisticRegression

    n_groups = len(attribute.groups)
    coefficients = np.zeros((n_groups, inputs.shape[1] + 1))
    if not attribute.has_two_groups:
        return coefficients
    in_large_group = attribute.in_large_group
    with warnings.catch_warnings(action="ignore"):  # a fit that has not converged will do
        regression = LogisticRegression(C=INVERSE_L2_PENALTY, max_iter=200)
        regression.fit(inputs[in_large_group], attribute.cells.groups[in_large_group])
    fitted_groups = regression.classes_
    coefficients[:, -1] = np.where(np.isin(np.arange(n_groups), fitted_groups), 0, IMPOSSIBLE_LOGIT)
    # Of two groups, scikit-learn gives coefficients only for the second. The first's logit is 0.
    with_coefficients = fitted_groups[-len(regression.coef_) :]
    coefficients[with_coefficients] = np.column_stack([regression.coef_, regression.intercept_])
    return coefficients


def _fit_scaling(features: FeatureMatrix) -> State:
    """Return the "mean" to subtract from each column, and the "spread" to divide it by.

    A categorical column gets 0 and 1, which leave its codes as they are. A nearly constant column
    also gets a spread of 1, since it holds only rounding errors, which must not be magnified.
    """
    if features.levels:
        is_numeric = np.array(features.levels) == 0
    else:
        is_numeric = np.ones(features.values.shape[1], bool)
    deviations = features.values.std(axis=0, dtype=float)
    varies = deviations > 1e-4 * np.median(deviations)
    return {
        "mean": features.values.mean(axis=0) * is_numeric,
        "spread": np.where(is_numeric & varies, deviations, 1),
    }


def _standardise(features: FeatureMatrix, scaling: State) -> Any:
    """Standardise the features. With categorical columns, the result is sparse and one-hot."""
    values = (features.values - scaling["mean"]) / scaling["spread"]
    if any(features.levels):
        return FeatureMatrix(values, features.levels).sparse()
    return values
