"""Areas under the risk–coverage curve."""

import numpy as np
from numpy.typing import ArrayLike

ROWS_AT_ONCE = 512  # few enough to stay in the processor's cache


def rc_auc(errors: ArrayLike, uncertainty: ArrayLike) -> float:
    """The sum over k of the error rate among the k most certain rows. Lower is better.

    Args:
        errors: For each row, 1 if its prediction is wrong and 0 if it is right.
        uncertainty: For each row; higher means less certain.

    Example:
        >>> rc_auc([0, 1, 0, 0], [0.1, 0.9, 0.2, 0.3])
        0.25
    """
    return float(risks(errors, uncertainty).sum())


def aurc(errors: ArrayLike, uncertainty: ArrayLike) -> float:
    """RC-AUC divided by the number of rows, which makes test sets comparable.

    Args:
        errors: For each row, 1 if its prediction is wrong and 0 if it is right.
        uncertainty: For each row; higher means less certain.

    Example:
        >>> aurc([0, 1, 0, 0], [0.1, 0.9, 0.2, 0.3])
        0.0625
    """
    return float(risks(errors, uncertainty).mean())


def risks(errors: ArrayLike, uncertainty: ArrayLike) -> np.ndarray:
    """The error rate of the k most certain rows, for k = 1…n. Ties share their mean error."""
    wrong, scores = np.asarray(errors, dtype=float), np.asarray(uncertainty, dtype=float)
    if wrong.ndim != 1 or wrong.shape != scores.shape or not len(wrong):
        raise ValueError("errors and uncertainty must be flat and have the same length, above 0.")
    if np.isnan(scores).any() or not ((wrong >= 0) & (wrong <= 1)).all():
        raise ValueError("errors must lie between 0 and 1, and uncertainty must not be NaN.")
    order, edges = sorted_ties(scores)
    sizes = np.diff(edges)
    shared = np.repeat(np.add.reduceat(wrong[order], edges[:-1]) / sizes, sizes)
    return shared.cumsum() / np.arange(1, len(wrong) + 1)


def weighted_aurc(
    errors: np.ndarray, uncertainty: np.ndarray, weights: np.ndarray, ways: np.ndarray
) -> np.ndarray:
    """AURC when rows count as their weights, at these shares of the way there from all ones."""
    order, edges = sorted_ties(uncertainty)
    sizes, areas = np.diff(edges), np.zeros(len(ways))
    weight, error, weighted_error = (
        np.repeat(np.add.reduceat(values[order], edges[:-1], dtype=float) / sizes, sizes)
        for values in (weights, errors, weights * errors)
    )
    # Masses and their running sums are blends of those at the two ends of the way.
    blends, ones = np.column_stack([1 - ways, ways]), np.ones(len(errors))
    masses, wrongs = np.stack([ones, weight]), np.stack([error, weighted_error]).cumsum(axis=1)
    totals = masses.cumsum(axis=1)
    for start in range(0, len(errors), ROWS_AT_ONCE):
        mass, wrong, total = (
            blends @ ends[:, start : start + ROWS_AT_ONCE] for ends in (masses, wrongs, totals)
        )
        areas += np.vecdot(mass, wrong / np.maximum(total, 1e-300))
    return areas / (blends @ totals[:, -1])


def sorted_ties(uncertainty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows from most to least certain, and the edges (0 … n) of their runs of equal score."""
    order = np.argsort(uncertainty)
    ascending = uncertainty[order]
    return order, np.flatnonzero(np.r_[True, ascending[1:] != ascending[:-1], True])


def augrc(risks: np.ndarray) -> float:
    """The area under (accepted errors / all rows) against coverage, from what `risks` gives."""
    n = len(risks)
    undetected = risks * np.arange(1, n + 1) / n
    return float((undetected.sum() - undetected[-1] / 2) / n)


def excess_aurc(risks: np.ndarray) -> float:
    """AURC less that of a score that puts every error last."""
    places = np.arange(len(risks))
    return float(risks.mean() - aurc(places >= len(risks) - round(risks[-1] * len(risks)), places))
