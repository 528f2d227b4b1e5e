"""This module measures how well an uncertainty score ranks a classifier's errors last.

In selective classification a model accepts its k most certain rows of n, and abstains on the rest.
The *coverage* is k / n, and the *risk* is the error rate among the accepted rows. RC-AUC and AURC
are both areas under the risk–coverage curve: the sum of the risks over k, and their mean. A *tie*
is a run of rows with equal uncertainty.
"""

import numpy as np
from numpy.typing import ArrayLike

ROWS_AT_ONCE = 512  # few enough to stay in the processor's cache


def rc_auc(errors: ArrayLike, uncertainty: ArrayLike) -> float:
    """Return the area under the risk–coverage curve, as a sum over rows. Lower is better.

    It is the sum over k of the error rate among the k most certain rows.

    Args:
        errors: For each row, 1 if its prediction is wrong and 0 if it is right.
        uncertainty: Each row's score, where higher means less certain.

    Example:
        >>> rc_auc([0, 1, 0, 0], [0.1, 0.9, 0.2, 0.3])
        0.25
    """
    return float(risks(errors, uncertainty).sum())


def aurc(errors: ArrayLike, uncertainty: ArrayLike) -> float:
    """Return the area under the risk–coverage curve, as a mean over rows. Lower is better.

    It is `rc_auc` divided by the number of rows, so test sets of different sizes can be compared.

    Args:
        errors: For each row, 1 if its prediction is wrong and 0 if it is right.
        uncertainty: Each row's score, where higher means less certain.

    Example:
        >>> aurc([0, 1, 0, 0], [0.1, 0.9, 0.2, 0.3])
        0.0625
    """
    return float(risks(errors, uncertainty).mean())


def risks(errors: ArrayLike, uncertainty: ArrayLike) -> np.ndarray:
    """Return the error rate among the k most certain rows, for k from 1 to n.

    Each row in a tie counts the tie's mean error, so that the order of the rows does not matter.
    """
    row_errors = np.asarray(errors, dtype=float)
    scores = np.asarray(uncertainty, dtype=float)
    if row_errors.ndim != 1 or row_errors.shape != scores.shape or not len(row_errors):
        raise ValueError("errors and uncertainty must be flat and have the same length, above 0.")
    if np.isnan(scores).any() or not ((row_errors >= 0) & (row_errors <= 1)).all():
        raise ValueError("errors must lie between 0 and 1, and uncertainty must not be NaN.")
    order, tie_edges = sorted_ties(scores)
    sorted_errors = _average_within_ties(row_errors[order], tie_edges)
    return sorted_errors.cumsum() / np.arange(1, len(row_errors) + 1)


def weighted_aurc(
    errors: np.ndarray, uncertainty: np.ndarray, weights: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return a weighted AURC for each of the `fractions`, which say how far to apply `weights`.

    At the fraction f, a row of weight w counts as (1 − f) + f × w rows. So a fraction of 0 gives
    the plain AURC, and 1 gives the fully weighted one.
    """
    order, tie_edges = sorted_ties(uncertainty)
    sorted_weights = _average_within_ties(weights[order], tie_edges)
    sorted_errors = _average_within_ties(errors[order], tie_edges)
    sorted_weighted_errors = _average_within_ties((weights * errors)[order], tie_edges)
    # Each of these is 2 × rows, for f = 0 and f = 1. They are linear in f, so a product with
    # `blends` (fractions × 2) gives them at every fraction.
    row_weights = np.stack([np.ones(len(errors)), sorted_weights])
    cumulative_errors = np.stack([sorted_errors, sorted_weighted_errors]).cumsum(axis=1)
    cumulative_weights = row_weights.cumsum(axis=1)
    blends = np.column_stack([1 - fractions, fractions])
    areas = np.zeros(len(fractions))
    for start in range(0, len(errors), ROWS_AT_ONCE):
        chunk = slice(start, start + ROWS_AT_ONCE)
        accepted_errors = blends @ cumulative_errors[:, chunk]
        accepted_weight = blends @ cumulative_weights[:, chunk]
        chunk_risks = accepted_errors / np.maximum(accepted_weight, 1e-300)
        areas += np.vecdot(blends @ row_weights[:, chunk], chunk_risks)
    return areas / (blends @ cumulative_weights[:, -1])


def sorted_ties(uncertainty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices from most to least certain, and the edges of the ties in that order.

    The edges run from 0 to n, and tie i is `order[edges[i] : edges[i + 1]]`. It may have one row.
    """
    order = np.argsort(uncertainty)
    ascending = uncertainty[order]
    return order, np.flatnonzero(np.r_[True, ascending[1:] != ascending[:-1], True])


def _average_within_ties(sorted_values: np.ndarray, tie_edges: np.ndarray) -> np.ndarray:
    """Replace each value by the mean of its tie. The order and edges are from `sorted_ties`."""
    tie_sizes = np.diff(tie_edges)
    tie_sums = np.add.reduceat(sorted_values, tie_edges[:-1], dtype=float)
    return np.repeat(tie_sums / tie_sizes, tie_sizes)


def augrc(risks: np.ndarray) -> float:
    """Return the area under the generalised risk–coverage curve, from the risk at each k.

    The generalised risk is the accepted errors as a share of all rows. The trapezoid rule is used.
    """
    n_rows = len(risks)
    generalised_risks = risks * np.arange(1, n_rows + 1) / n_rows
    return float((generalised_risks.sum() - generalised_risks[-1] / 2) / n_rows)


def excess_aurc(risks: np.ndarray) -> float:
    """Return the excess AURC: the AURC less that of a perfect score, which ranks errors last.

    `risks` has the risk at each k.
    """
    n_rows = len(risks)
    n_errors = round(risks[-1] * n_rows)
    positions = np.arange(n_rows)
    best_aurc = aurc(errors=positions >= n_rows - n_errors, uncertainty=positions)
    return float(risks.mean() - best_aurc)
