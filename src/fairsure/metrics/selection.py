"""Choosing among epochs, iterations or grid points by their validation results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairsure.metrics.cells import Attribute, ratio
from fairsure.metrics.parity import least_fairness

COLLAPSE_SHARE = 0.05
MIN_SKILL = 0.6


@dataclass(frozen=True)
class Performance:
    accuracy: float
    fairness: float  # by the least fair attribute
    collapsed: bool
    loss: float = 0.0
    skill: float = 0.0

    @classmethod
    def of(
        cls, attributes: Sequence[Attribute], predictions: np.ndarray, loss: float = 0.0
    ) -> "Performance":
        labels = attributes[0].cells.labels
        correct = predictions == labels
        fairness = least_fairness(attribute.rates(correct) for attribute in attributes)
        collapsed, above_chance = has_collapsed(labels, predictions), skill(attributes, correct)
        return cls(100 * float(correct.mean()), float(fairness), collapsed, loss, above_chance)


def skill(attributes: Sequence[Attribute], correct: np.ndarray) -> float:
    """Points of accuracy above chance, with classes and the groups within them weighing alike.

    Predicting the usual class, or the class from the group, earns none, so debiasing loses none.
    """
    found = []
    for attribute in attributes:
        cells, rates = attribute.cells, attribute.rates(correct)
        recalls = ratio(np.nansum(rates, axis=1), np.isfinite(rates).sum(axis=1))
        pooled = ratio(cells.totals(correct).sum(axis=1), cells.sizes.sum(axis=1))
        found.append(np.nanmean(np.where(np.isnan(recalls), pooled, recalls)) - 1 / cells.n_classes)
    return 100 * float(np.mean(found))


def has_enough_skill(skills: np.ndarray, min_skill: float) -> np.ndarray:
    """Mark those with this share of the best skill. A model near chance looks perfectly fair."""
    best = skills.max(initial=0)
    return skills >= min_skill * best if min_skill * best else np.ones(len(skills), bool)


def has_collapsed(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether one class is predicted for (nearly) every row, which looks perfectly fair."""
    favourite = np.bincount(predictions).argmax()
    return bool(np.sum(predictions != favourite) < COLLAPSE_SHARE * np.sum(labels != favourite))


def balanced_dto(candidates: Sequence[Performance], min_skill: float = 0.0) -> np.ndarray:
    """DTO with both axes divided by their maximum; infinite if collapsed or barely trained."""
    sound = np.array([not candidate.collapsed for candidate in candidates])
    sound[sound] = has_enough_skill(np.array([c.skill for c in candidates])[sound], min_skill)
    if not sound.any():
        return np.full(len(candidates), np.inf)
    # Undefined fairness is the same for every candidate, so accuracy alone decides.
    points = np.nan_to_num([(c.accuracy, c.fairness) for c in candidates], nan=100)
    best = points[sound].max(axis=0)
    # With many groups fairness can be negative, and dividing by that would reverse the order.
    shortfall = (best - points) / np.where(best > 0, best, 100)
    return np.where(sound, 100 * np.hypot(*shortfall.T), np.inf)


def selection_costs(
    candidates: Sequence[Performance], criterion: str, min_skill: float = 0.0
) -> np.ndarray:
    """Each candidate's cost under "balanced_dto", "loss" or "accuracy". Lower is better."""
    if criterion == "balanced_dto":
        return balanced_dto(candidates, min_skill)
    plain = [c.loss if criterion == "loss" else -c.accuracy for c in candidates]
    return np.where([c.collapsed for c in candidates], np.inf, plain)
