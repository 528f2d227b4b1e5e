"""Certify a limit on misses by setting each class's threshold at an order statistic.

A classifier sends a row to a person for review if the *evidence* for a class that it did not
predict, its log-probability plus the log of a weight, is above that class's threshold. A *miss* is
a wrong decision that is not reviewed. A *cell* is the rows of one class in one group, and a *bound*
limits the share of a cell's rows that are missed. The thresholds are set on held-out *calibration*
rows.

The bounds hold together, at the given significance level, for these reasons:

1. A row can be missed only if the evidence for its true class is at most that class's threshold.
   Only that threshold is counted on here, as the other classes' can only catch more errors. So a
   cell's rate of misses can only fall as its class's threshold does.
2. Each cell takes the highest threshold at which an exact binomial test passes. Since the rate is
   monotone, that exceeds the cell's highest truly safe threshold with at most the test's level.
3. A class takes the lowest threshold of its cells. That is too high for some cell only if it is too
   high for the cell that truly needs the lowest one. So only that cell's test can mislead, and the
   number of groups needs no correction.
4. The classes share the level equally (Bonferroni). As in Holm's procedure, a class that passes
   with no further review hands its share on to the others.

A `PolicyResult` has some rows' true `labels`, as positions in `classes`, and the classifier's
`errors` and `decisions` on them. The decisions' `review_scores` are the evidence as rows × classes,
and `true_class_scores` is each row's for its true class. `BoundRows` has the `bounds`, with the
positions (`rows_by_bound`) and number (`sizes`) of the rows that each is about. `bounds.items`
lists them, each with its class as `label`, and `bounds.limits` has their highest allowed shares.
"""

from typing import NamedTuple

import numpy as np

from fairsure.decision.binomial import max_passing_events
from fairsure.decision.candidates import PolicyResult
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import just_below


class ClassThresholds(NamedTuple):
    """The certified threshold of each class, and the significance level that each was tested at."""

    thresholds: np.ndarray | None  # None if a cell has too few rows to pass even with no misses
    level_per_class: float


def certify_class_thresholds(
    calibration: PolicyResult, bound_rows: BoundRows, max_thresholds: np.ndarray, level: float
) -> ClassThresholds:
    """Find the highest threshold for each class, up to `max_thresholds`, that meets its bounds.

    `calibration` has the classifier's decisions and evidence on the calibration rows, and
    `bound_rows` has the bounds, with the rows that are counted for each. Of rows that depend on
    each other, such as one patient's, a bound counts only one.
    """
    bounds = bound_rows.bounds
    bound_classes = calibration.classes.get_indexer([bound.label for bound in bounds.items])
    miss_evidence = _sorted_evidence_of_misses(calibration, bound_rows, max_thresholds)
    miss_counts = np.array([len(miss_evidence[bound]) for bound in range(len(bound_classes))])

    # This is Holm's step-down: drop the classes that pass at `max_thresholds`, until none does.
    class_needs_review = np.ones(len(bound_classes), bool)  # by bound
    while class_needs_review.any():
        level_per_class = level / len(set(bound_classes[class_needs_review]))
        # These are the most misses with which each bound's test passes, or −1 if it never does.
        allowed_misses = max_passing_events(bound_rows.sizes, bounds.limits, level_per_class)
        has_too_many = miss_counts > allowed_misses
        class_still_fails = np.isin(bound_classes, bound_classes[has_too_many])
        if (class_needs_review == class_still_fails).all():
            break
        class_needs_review = class_still_fails
    if (allowed_misses[class_needs_review] < 0).any():
        return ClassThresholds(thresholds=None, level_per_class=level_per_class)

    thresholds = max_thresholds.copy()
    for label in set(bound_classes[class_needs_review]):
        failing = np.flatnonzero((bound_classes == label) & has_too_many).tolist()
        # A cell keeps its allowed number of misses, lowest evidence first. The next is reviewed.
        lowest_to_review = min(miss_evidence[bound][allowed_misses[bound]] for bound in failing)
        all_evidence = calibration.decisions.review_scores[:, label]
        # This lies between that evidence and the next lower value.
        thresholds[label] = just_below(lowest_to_review, all_evidence)
    return ClassThresholds(thresholds=thresholds, level_per_class=level_per_class)


def _sorted_evidence_of_misses(
    calibration: PolicyResult, bound_rows: BoundRows, max_thresholds: np.ndarray
) -> dict[int, np.ndarray]:
    """Map each bound's position to the sorted evidence for the true class among its misses.

    The misses are those at `max_thresholds`. A row that goes to review whatever the thresholds,
    such as an out-of-distribution one, is never a miss.
    """
    evidence = calibration.true_class_scores
    is_missed = calibration.errors & ~calibration.decisions.always_reviewed
    is_missed &= evidence <= max_thresholds[calibration.labels]
    return {
        position: np.sort(evidence[rows[is_missed[rows]]])
        for position, rows in bound_rows.rows_by_bound()
    }
