"""This module builds split conformal prediction sets from a classifier's probabilities.

A *prediction set* holds the classes that a row could be, and *covers* the row if its true class is
among them. Each class gets a *nonconformity score*, which is high if it is unlikely, and is in the
set if that is at most a threshold. The threshold is set on calibration rows, so that a new row like
them is covered with at least the probability `level`.

*Marginal* sets have one threshold, and promise that coverage over all rows. Sets *by class* have a
threshold for each class, and promise it within each. Neither promises it to any group of people.
"""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SetKind:
    """One way to build the sets."""

    title: str
    is_adaptive: bool  # whether it uses the score APS, and not LAC
    is_by_class: bool


# The keys name these kinds in the results.
SET_KINDS = {
    "lac": SetKind("LAC", is_adaptive=False, is_by_class=False),
    "lac_by_class": SetKind("LAC by class", is_adaptive=False, is_by_class=True),
    "aps": SetKind("APS", is_adaptive=True, is_by_class=False),
    "aps_by_class": SetKind("APS by class", is_adaptive=True, is_by_class=True),
}


def lac_scores(probabilities: np.ndarray) -> np.ndarray:
    """Return the scores of the least ambiguous set-valued classifier (Sadinle et al. 2019)."""
    return 1 - probabilities


def aps_scores(probabilities: np.ndarray, uniform_draws: np.ndarray) -> np.ndarray:
    """Return the scores of adaptive prediction sets (Romano et al. 2020), as rows × classes.

    A class's score is the probability of all likelier classes, and a random part of its own.
    `uniform_draws` has a number from 0 to 1 for each row, which is the part that is left out.
    """
    likeliest_first = np.argsort(-probabilities, axis=1, kind="stable")
    running_totals = np.take_along_axis(probabilities, likeliest_first, axis=1).cumsum(axis=1)
    totals = np.take_along_axis(running_totals, likeliest_first.argsort(axis=1), axis=1)
    return totals - uniform_draws[:, None] * probabilities


def conformal_rank(n_rows: int, level: float) -> int:
    """Return ⌈(n + 1) × level⌉, the rank of the threshold. Above n, the rows are too few."""
    # Rounding keeps an error in the last bit from raising a whole number by one.
    return math.ceil(round((n_rows + 1) * level, 9))


def conformal_threshold(true_class_scores: np.ndarray, level: float) -> float:
    """Return the score at the `conformal_rank`, or infinity if there are too few."""
    rank = conformal_rank(len(true_class_scores), level)
    return np.sort(true_class_scores)[rank - 1] if rank <= len(true_class_scores) else np.inf


def prediction_sets(
    calibration_scores: np.ndarray,
    calibration_labels: np.ndarray,
    test_scores: np.ndarray,
    level: float,
    is_by_class: bool,
) -> np.ndarray:
    """Return the test rows' sets as a mask. It and both arrays of scores are rows × classes."""
    true_class_scores = calibration_scores[np.arange(len(calibration_labels)), calibration_labels]
    if not is_by_class:
        return test_scores <= conformal_threshold(true_class_scores, level)
    thresholds = [
        conformal_threshold(true_class_scores[calibration_labels == label], level)
        for label in range(test_scores.shape[1])
    ]
    return test_scores <= np.array(thresholds)
