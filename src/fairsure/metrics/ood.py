"""This module measures how well an uncertainty score detects out-of-distribution (OOD) rows.

The OOD rows are the positives, and the ordinary test rows are the negatives. A threshold *flags*
the rows whose uncertainty is at or above it.
"""

import numpy as np
from numpy.typing import ArrayLike


def roc_auc(in_distribution: ArrayLike, out_of_distribution: ArrayLike) -> float:
    """Return the area under the ROC curve for telling out-of-distribution (OOD) rows from others.

    It is the percent of (test, OOD) pairs in which the OOD row is more uncertain. Ties count half.

    Args:
        in_distribution: The uncertainty of each test row.
        out_of_distribution: The uncertainty of each OOD row.

    Example:
        >>> roc_auc([0.1, 0.6], [0.5, 0.9])
        75.0
    """
    test_scores = np.sort(np.asarray(in_distribution, dtype=float))
    ood_scores = np.asarray(out_of_distribution, dtype=float)
    for scores in (test_scores, ood_scores):
        if scores.ndim != 1 or not len(scores) or np.isnan(scores).any():
            raise ValueError("Both sets of scores must be flat, non-empty and free of NaN.")
    n_below = np.searchsorted(test_scores, ood_scores, "left")
    n_below_or_tied = np.searchsorted(test_scores, ood_scores, "right")
    return float(50 * (n_below + n_below_or_tied).mean() / len(test_scores))


def fpr_at_95(in_distribution: np.ndarray, out_of_distribution: np.ndarray) -> float:
    """Return the percent of test rows flagged by the highest threshold that flags 95% of OOD rows.

    This is the false-positive rate at a true-positive rate of 95%. Both arrays hold uncertainties.
    """
    threshold = np.sort(out_of_distribution)[len(out_of_distribution) // 20]
    return float(100 * np.mean(in_distribution >= threshold))
