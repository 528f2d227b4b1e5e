"""This module measures a classifier's ROC-AUC, with a confidence interval.

A *unit* is a set of rows that are not independent, such as one patient's.
"""

import numpy as np

from fairsure.metrics.shares import Estimate, Share

# The AUC is never taken to be surer than a proportion of so many times its rarer side's rows. That
# is how sure it is for a score that is no better than chance, against very many other rows.
MAX_TRIALS_PER_RARER_ROW = 3


def mean_auc(
    class_scores: dict[int, np.ndarray],
    labels: np.ndarray,
    units: np.ndarray | None = None,
) -> Estimate:
    """Return the mean over classes of the one-vs-rest ROC-AUC, in percent, with its interval.

    `class_scores` has, by a class's code, a value for each row that rises with the probability of
    that class. A class that has no rows, or all of them, is left out. If all are, the result is
    NaN.

    The variance is DeLong's, with each unit's rows summed. The interval is Clopper and Pearson's
    for a proportion with that variance, which keeps its level near 100 too.
    """
    class_aucs = []
    rarer_sides = []
    influences: np.ndarray = np.zeros(len(labels))  # how much each row moves the sum of the AUCs
    for code, scores in class_scores.items():
        is_positive = labels == code
        positives, negatives = scores[is_positive], scores[~is_positive]
        if not (len(positives) and len(negatives)):
            continue
        positive_wins = _share_below(positives, negatives)
        negative_losses = 1 - _share_below(negatives, positives)
        auc = positive_wins.mean()
        influences[is_positive] += (positive_wins - auc) / max(len(positives) - 1, 1)
        influences[~is_positive] += (negative_losses - auc) / max(len(negatives) - 1, 1)
        class_aucs.append(auc)
        rarer_sides.append(min(_count_units(side, units) for side in (is_positive, ~is_positive)))
    if not class_aucs:
        return Estimate(*np.full(3, np.nan))
    auc = np.mean(class_aucs)
    if units is not None:
        influences = np.bincount(np.unique(units, return_inverse=True)[1], influences)
    variance = np.sum(influences**2) / len(class_aucs) ** 2
    # A mean of proportions with these numbers of trials is as sure as one proportion with so many.
    n_rarer = len(rarer_sides) ** 2 / np.sum(1 / np.array(rarer_sides))
    trials = n_rarer  # With no spread to go by, as at 100, the variance is the largest possible.
    if variance > 0:
        trials = min(auc * (1 - auc) / variance, MAX_TRIALS_PER_RARER_ROW * n_rarer)
    return Share(hits=np.array(auc * trials), rows=np.array(trials)).estimate()


def _share_below(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return, for each score, the share of the other scores that are lower. Ties count half."""
    others = np.sort(other_scores)
    order = np.argsort(scores)  # A binary search is much faster for values that come in order.
    ascending = scores[order]
    twice_below = np.searchsorted(others, ascending, "left")
    twice_below += np.searchsorted(others, ascending, "right")
    shares = np.empty(len(scores))
    shares[order] = twice_below / (2 * len(others))
    return shares


def _count_units(row_mask: np.ndarray, units: np.ndarray | None) -> int:
    """Count the units that the masked rows are in. With no units, each row is one."""
    return int(row_mask.sum()) if units is None else len(np.unique(units[row_mask]))
