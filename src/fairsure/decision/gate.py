"""The gate: an out-of-distribution check, by which unfamiliar rows are sent to human review.

Its score, a row's *novelty*, says how unlike the training rows the row is. It is scaled so that 0
is typical of the validation rows and 1 is rare among them.

`Signals` is what a classifier gives for some rows: its `outputs`, which have the hidden states, and
the `embeddings` that it read, if those come from a frozen text encoder. A `State` is a dictionary
of fitted arrays. `class_gaussians` fits a Gaussian to each class's hidden states, and returns them
as one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairsure.sources.base import Signals
from fairsure.uncertainty.base import State
from fairsure.uncertainty.ddu import DeepDeterministicUncertainty, class_gaussians

# This scores a hidden state by its negative log density under a Gaussian for each class.
DENSITY = DeepDeterministicUncertainty()
# The standard deviation of noise that the Gaussians allow in each hidden unit, which lies between
# −1 and 1. With few input features the hidden states lie on a thin sheet, and without this the
# least rounding error would take a row off it.
NOISE = 0.02


@dataclass(frozen=True)
class Gate:
    """A fitted novelty score, which is the larger of up to two scaled detectors.

    The first detects a low density of the hidden state. The second detects an embedding that points
    away from every class's mean direction. The density alone would let long texts on any topic
    through, since their pooled embeddings are short vectors.
    """

    # The fitted arrays by name: the Gaussians', any "directions" (classes × dimensions), and for
    # each detector its median ("typical") and the distance to its 99th percentile ("spans").
    state: State

    @classmethod
    def fit(cls, train: Signals, validation: Signals, noise: float = NOISE) -> Self:
        """Fit the detectors on the training rows, and scale them on the validation rows.

        Both need hidden states in their outputs, and the training rows also their labels. `noise`
        is the standard deviation that the Gaussians are widened by in every direction.
        """
        unscaled = cls(state=class_gaussians(train.outputs, noise))
        if train.embeddings is not None:
            directions = _normalise_rows(train.embeddings)
            labels = train.outputs.labels
            class_means = [directions[labels == label].mean(axis=0) for label in np.unique(labels)]
            unscaled.state["directions"] = _normalise_rows(np.array(class_means))
        median, rare = np.quantile(unscaled._detector_scores(validation), [0.5, 0.99], axis=1)
        scales = {"typical": median, "spans": np.where(rare > median, rare - median, 1)}
        return replace(unscaled, state=unscaled.state | scales)

    def novelty(self, rows: Signals) -> np.ndarray:
        """Return each row's largest detector score, after scaling each by the validation rows.

        On that scale their median is 0 and their 99th percentile is 1.
        """
        scores = self._detector_scores(rows).T
        return ((scores - self.state["typical"]) / self.state["spans"]).max(axis=1)

    def _detector_scores(self, rows: Signals) -> np.ndarray:
        """Return the unscaled scores, as detectors × rows. Higher is less familiar."""
        scores = [DENSITY.score(rows.outputs, self.state)]
        if "directions" in self.state and rows.embeddings is not None:
            cosines = _normalise_rows(rows.embeddings) @ self.state["directions"].T
            scores.append(-cosines.max(axis=1))
        return np.array(scores)


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to a Euclidean length of 1. A row of zeros stays as it is."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)
