"""How unlike the training rows a row is: 0 is typical of the validation rows, and 1 rare."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsure.sources.base import Signals
from fairsure.uncertainty.base import State
from fairsure.uncertainty.ddu import DeepDeterministicUncertainty, class_gaussians

DENSITY = DeepDeterministicUncertainty()
# Few features leave the hidden states on a thin sheet, and the least rounding error would take a
# row off it. So the density allows for this much noise in each unit, which lies between -1 and 1.
NOISE = 0.02


@dataclass(frozen=True)
class Gate:
    """The worse of two signs: a low density of the hidden state, and features that point elsewhere.

    The density alone lets long texts on any topic through, since their pooled features are short.
    """

    state: State

    @classmethod
    def fit(cls, train: Signals, validation: Signals, noise: float = NOISE) -> Self:
        """The outputs need hidden states, and those of the training rows their labels."""
        gate = cls(class_gaussians(train.outputs, noise))
        if train.embeddings is not None:
            units, labels = _unit(train.embeddings), train.outputs.labels
            means = [units[labels == label].mean(axis=0) for label in np.unique(labels)]
            gate.state["directions"] = _unit(np.array(means))
        typical, rare = np.quantile(gate._signs(validation), [0.5, 0.99], axis=1)
        scales = {"typical": typical, "spans": np.where(rare > typical, rare - typical, 1)}
        return replace(gate, state=gate.state | scales)

    def novelty(self, rows: Signals) -> np.ndarray:
        return ((self._signs(rows).T - self.state["typical"]) / self.state["spans"]).max(axis=1)

    def _signs(self, rows: Signals) -> np.ndarray:
        signs = [DENSITY.score(rows.outputs, self.state)]
        if "directions" in self.state and rows.embeddings is not None:
            signs.append(-(_unit(rows.embeddings) @ self.state["directions"].T).max(axis=1))
        return np.array(signs)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
