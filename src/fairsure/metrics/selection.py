"""This module compares candidate models, such as a network's epochs, by validation results.

It guards against two kinds of model that look perfectly fair because they are useless. One has
*collapsed*: it predicts one class for nearly all rows. The other has little *skill*, which is
balanced accuracy above chance.

An `Attribute` is one way to group the rows, such as by sex, and a *cell* is the rows of one class
in one group. `attribute.rates(correct)` gives each cell's recall as classes × groups, with NaN
where a cell has too few rows to be compared. `attribute.cells` has each row's true class (`labels`)
and the cells' `sizes`, and its `totals` sums a per-row value in each cell. *Fairness* is 100 when
the groups' recalls are equal, and lower otherwise. `least_fairness` gives that of the least fair
attribute. `divide_or_nan` divides, and gives NaN for a denominator of 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.metrics.parity import least_fairness

# A model has collapsed if it predicts the other classes under this share as often as they occur.
COLLAPSE_SHARE = 0.05
MIN_SKILL_SHARE = 0.6  # by default a candidate needs this share of the best candidate's skill


@dataclass(frozen=True)
class Performance:
    """One model's results on one set of rows."""

    accuracy: float  # in percent
    fairness: float  # in percent, for the least fair attribute
    collapsed: bool
    loss: float = 0.0  # the mean loss on the rows, where the caller has computed it
    skill: float = 0.0  # in percentage points
    worst_group_accuracy: float = 0.0  # in percent

    @classmethod
    def of(
        cls, attributes: Sequence[Attribute], predictions: np.ndarray, loss: float = 0.0
    ) -> "Performance":
        """Measure the predictions against the true labels, which every attribute holds."""
        labels = attributes[0].cells.labels
        correct = predictions == labels
        return cls(
            accuracy=100 * float(correct.mean()),
            fairness=float(least_fairness(attribute.rates(correct) for attribute in attributes)),
            collapsed=has_collapsed(labels, predictions),
            loss=loss,
            skill=skill(attributes, correct),
            worst_group_accuracy=worst_group_accuracy(attributes, correct),
        )


def worst_group_accuracy(attributes: Sequence[Attribute], correct: np.ndarray) -> float:
    """Return the lowest accuracy, in percent, of any cell that has enough rows to be compared.

    The work on distributional robustness calls a cell a group (Sagawa et al. 2020). Each whole
    class counts too, so that the rows of tiny or unknown groups are not overlooked. Where there are
    no such rows, that changes nothing.
    """
    cells = attributes[0].cells
    class_recalls = divide_or_nan(cells.totals(correct).sum(axis=1), cells.sizes.sum(axis=1))
    cell_recalls = [attribute.rates(correct).ravel() for attribute in attributes]
    return 100 * float(np.nanmin(np.concatenate([class_recalls, *cell_recalls])))


def skill(attributes: Sequence[Attribute], correct: np.ndarray) -> float:
    """Return the balanced accuracy above chance, in percentage points, averaged over attributes.

    `correct` marks the right predictions. Classes weigh alike, and so do the groups within a class.
    Predicting the most common class, or guessing the class from the group, thus earns no skill. So
    a debiased model, which avoids such guesses, loses none.
    """
    skill_by_attribute = []
    for attribute in attributes:
        cells = attribute.cells
        cell_recalls = attribute.rates(correct)
        mean_recalls = divide_or_nan(
            np.nansum(cell_recalls, axis=1), np.isfinite(cell_recalls).sum(axis=1)
        )
        # A class in which no cell has enough rows takes its recall over all its rows instead.
        pooled_recalls = divide_or_nan(cells.totals(correct).sum(axis=1), cells.sizes.sum(axis=1))
        class_recalls = np.where(np.isnan(mean_recalls), pooled_recalls, mean_recalls)
        skill_by_attribute.append(np.nanmean(class_recalls) - 1 / cells.n_classes)
    return 100 * float(np.mean(skill_by_attribute))


def has_enough_skill(skills: np.ndarray, min_skill: float) -> np.ndarray:
    """Mark the candidates that have at least the share `min_skill` of the best one's skill.

    All are marked if that share is 0, or if no candidate is above chance.
    """
    required_skill = min_skill * skills.max(initial=0)
    if required_skill == 0:
        return np.ones(len(skills), bool)
    return skills >= required_skill


def has_collapsed(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Return whether the model predicts one class for nearly all rows although the labels vary."""
    most_predicted = np.bincount(predictions).argmax()
    n_other_predictions = np.sum(predictions != most_predicted)
    n_other_labels = np.sum(labels != most_predicted)
    return bool(n_other_predictions < COLLAPSE_SHARE * n_other_labels)


def balanced_dto(candidates: Sequence[Performance], min_skill: float = 0.0) -> np.ndarray:
    """Return each candidate's balanced distance to the optimum (DTO), in percent.

    The optimum is the best accuracy with the best fairness, and "balanced" means that each axis is
    divided by its best value. A candidate that has collapsed, or has under the share `min_skill`
    of the best skill, is not eligible: it sets no best value, and its distance is infinite.
    """
    is_eligible = np.array([not candidate.collapsed for candidate in candidates])
    skills = np.array([candidate.skill for candidate in candidates])
    is_eligible[is_eligible] = has_enough_skill(skills[is_eligible], min_skill)
    if not is_eligible.any():
        return np.full(len(candidates), np.inf)
    # Fairness is NaN if no class has two groups to compare. It is then so for every candidate, and
    # accuracy alone decides.
    accuracy_and_fairness = np.nan_to_num(
        [(candidate.accuracy, candidate.fairness) for candidate in candidates], nan=100
    )
    optimum = accuracy_and_fairness[is_eligible].max(axis=0)
    # With many groups fairness can be negative, and dividing by that would reverse the order.
    shortfalls = (optimum - accuracy_and_fairness) / np.where(optimum > 0, optimum, 100)
    return np.where(is_eligible, 100 * np.hypot(*shortfalls.T), np.inf)


def selection_costs(
    candidates: Sequence[Performance], criterion: str, min_skill: float = 0.0
) -> np.ndarray:
    """Return each candidate's cost under "balanced_dto", "worst_group", "loss" or "accuracy".

    The *cost* is the number to minimise in choosing a candidate: its `balanced_dto`, its validation
    loss, or minus its accuracy in the worst cell or overall. A collapsed candidate's is infinite.
    Only "balanced_dto" uses `min_skill`.
    """
    if criterion == "balanced_dto":
        return balanced_dto(candidates, min_skill)
    if criterion == "loss":
        costs = [candidate.loss for candidate in candidates]
    elif criterion == "worst_group":
        costs = [-candidate.worst_group_accuracy for candidate in candidates]
    else:
        costs = [-candidate.accuracy for candidate in candidates]
    return np.where([candidate.collapsed for candidate in candidates], np.inf, costs)


def best_candidate(candidates: Sequence[Performance], criterion: str, min_skill: float) -> int:
    """Return the position of the first candidate that has the least of the `selection_costs`."""
    return int(selection_costs(candidates, criterion, min_skill).argmin())
