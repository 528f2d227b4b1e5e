"""How unlike the training rows a row is: 0 is typical of the validation rows, and 1 rare."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.ddu import DeepDeterministicUncertainty

DENSITY = DeepDeterministicUncertainty()


@dataclass(frozen=True)
class Seen:
    """Rows as the gate sees them."""

    outputs: Outputs  # with hidden states, and for training rows their labels
    features: np.ndarray | None = None  # of a frozen text encoder


@dataclass(frozen=True)
class Gate:
    """The worse of two signs: a low density of the hidden state, and features that point elsewhere.

    The density alone lets long texts on any topic through, since their pooled features are short.
    """

    state: State

    @classmethod
    def fit(cls, train: Seen, validation: Seen) -> Self:
        gate = cls(DENSITY.fit(train.outputs, Outputs()))
        if train.features is not None:
            units, labels = _unit(train.features), train.outputs.labels
            means = [units[labels == label].mean(axis=0) for label in np.unique(labels)]
            gate.state["directions"] = _unit(np.array(means))
        typical, rare = np.quantile(gate._signs(validation), [0.5, 0.99], axis=1)
        scales = {"typical": typical, "spans": np.where(rare > typical, rare - typical, 1)}
        return replace(gate, state=gate.state | scales)

    def novelty(self, rows: Seen) -> np.ndarray:
        return ((self._signs(rows).T - self.state["typical"]) / self.state["spans"]).max(axis=1)

    def _signs(self, rows: Seen) -> np.ndarray:
        signs = [DENSITY.score(rows.outputs, self.state)]
        if "directions" in self.state and rows.features is not None:
            signs.append(-(_unit(rows.features) @ self.state["directions"].T).max(axis=1))
        return np.array(signs)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
