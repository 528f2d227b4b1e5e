"""Choosing among epochs, iterations or grid points by their validation results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairsure.cells import Cells
from fairsure.metrics.parity import fairness_of, true_positive_rates

COLLAPSE_SHARE = 0.05


@dataclass(frozen=True)
class Candidate:
    accuracy: float
    fairness: float
    collapsed: bool
    loss: float = 0.0

    @classmethod
    def of(cls, cells: Cells, predictions: np.ndarray, loss: float = 0.0) -> "Candidate":
        correct = predictions == cells.labels
        fairness = fairness_of(true_positive_rates(cells, correct))
        collapsed = has_collapsed(cells.labels, predictions)
        return cls(100 * float(correct.mean()), fairness, collapsed, loss)


def has_collapsed(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether one class is predicted for (nearly) every row, which looks perfectly fair."""
    favourite = np.bincount(predictions).argmax()
    return bool(np.sum(predictions != favourite) < COLLAPSE_SHARE * np.sum(labels != favourite))


def balanced_dto(candidates: Sequence[Candidate]) -> np.ndarray:
    """DTO with both axes divided by their maximum; infinite for a collapsed candidate."""
    sound = np.array([not candidate.collapsed for candidate in candidates])
    if not sound.any():
        return np.full(len(candidates), np.inf)
    # Undefined fairness is the same for every candidate, so accuracy alone decides.
    points = np.nan_to_num([(c.accuracy, c.fairness) for c in candidates], nan=100)
    best = points[sound].max(axis=0)
    # With many groups fairness can be negative, and dividing by that would reverse the order.
    shortfall = (best - points) / np.where(best > 0, best, 100)
    return np.where(sound, 100 * np.hypot(*shortfall.T), np.inf)


def costs(candidates: Sequence[Candidate], criterion: str) -> np.ndarray:
    """Each candidate's cost under "balanced_dto", "loss" or "accuracy". Lower is better."""
    if criterion == "balanced_dto":
        return balanced_dto(candidates)
    plain = [c.loss if criterion == "loss" else -c.accuracy for c in candidates]
    return np.where([c.collapsed for c in candidates], np.inf, plain)
