"""A small model of p(group | row, class). With it a policy needs no group when it predicts."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import attribute_columns, attributes_of
from fairsure.uncertainty.base import State

MOST_CELLS = 256  # each takes a number for every row
MOST_ROWS, MOST_VALUES = 100_000, 20_000_000  # to fit on
STRENGTH = 0.1  # scikit-learn's C
CLASS_SCALE = 10.0  # so that the penalty all but spares the groups' shares of each class
NEVER = -1e4  # the logit of a group with too few rows to learn from


def can_infer(rows: pd.DataFrame) -> bool:
    """Whether these rows have groups to tell apart, and not too many."""
    groups = sum(len(rows[column].cat.categories) for column in attribute_columns(rows))
    has_room = groups * len(rows["label"].cat.categories) <= MOST_CELLS
    return has_room and any(attribute.has_two_groups for attribute in attributes_of(rows))


@dataclass(frozen=True)
class GroupModel:
    """For each attribute, a logistic regression on the features and the class."""

    state: State

    @classmethod
    def fit(cls, features: FeatureMatrix, rows: pd.DataFrame) -> Self:
        from scipy.sparse import hstack
        from sklearn.linear_model import LogisticRegression

        size = min(MOST_ROWS, MOST_VALUES // features.values.shape[1])
        sample = np.random.default_rng(0).permutation(len(rows))[:size]
        features, attributes = features[sample], [a[sample] for a in attributes_of(rows)]
        is_number = np.array(features.levels or 0) == 0
        spread = features.values.std(axis=0, dtype=float)
        # A unit that is all but constant holds only rounding errors.
        spread = np.where(is_number & (spread > 1e-4 * np.median(spread)), spread, 1)
        state = {"mean": features.values.mean(axis=0) * is_number, "spread": spread}
        classes = CLASS_SCALE * np.eye(attributes[0].cells.n_classes)
        parts = [_standardised(state, features), classes[attributes[0].cells.labels]]
        inputs = hstack(parts, format="csr") if any(features.levels) else np.hstack(parts)
        layers = []
        for attribute in attributes:
            layer = np.zeros((len(attribute.groups), inputs.shape[1] + 1))
            known = attribute.in_large_group
            if attribute.has_two_groups:
                with warnings.catch_warnings(action="ignore"):  # a rough fit will do
                    fitted = LogisticRegression(C=STRENGTH, max_iter=200)
                    fitted.fit(inputs[known], attribute.cells.groups[known])
                layer[:, -1] = np.where(np.isin(np.arange(len(layer)), fitted.classes_), 0, NEVER)
                # Of two groups, the first has a logit of 0.
                own = fitted.classes_[-len(fitted.coef_) :]
                layer[own] = np.column_stack([fitted.coef_, fitted.intercept_])
            layers.append(layer)
        weights, by_class, bias = np.split(np.vstack(layers), [features.width, -1], axis=1)
        ends = np.cumsum([len(layer) for layer in layers])
        biases = (by_class @ classes + bias).T
        return cls(state | {"weights": weights, "biases": biases, "ends": ends})

    def group_probabilities(self, features: FeatureMatrix) -> np.ndarray:
        """Rows × classes × the groups of all attributes."""
        from scipy.special import softmax

        by_row = _standardised(self.state, features) @ self.state["weights"].T
        logits = by_row.astype(np.float32)[:, None] + self.state["biases"].astype(np.float32)
        parts = np.split(logits, self.state["ends"][:-1], axis=2)
        return np.concatenate([softmax(part, axis=2) for part in parts], axis=2)


def _standardised(state: State, features: FeatureMatrix) -> Any:
    scaled = FeatureMatrix((features.values - state["mean"]) / state["spread"], features.levels)
    return scaled.sparse() if any(features.levels) else scaled.values
