"""A threshold for each class that certifies a limit on misses, with no forecast.

A class's misses can only fall as its own threshold does. So each cell takes the highest threshold
that an exact test allows, and the class the lowest of its cells': the cell that truly needs the
lowest one is then the only one whose test can mislead. The classes share the level. As in Holm's
procedure, a class that passes with no review hands its share on.
"""

import numpy as np

from fairsure.decision.binomial import most_events
from fairsure.decision.candidates import PolicyResult
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import just_below


def class_thresholds(
    calibration: PolicyResult, cohorts: BoundRows, highest: np.ndarray, level: float
) -> tuple[np.ndarray | None, float]:
    """None if a cell has too few rows for its test. Also gives the level that each class had."""
    own, doubts = calibration.own_doubts, calibration.decisions.doubts
    missed = calibration.errors & ~calibration.decisions.stopped
    missed &= own <= highest[calibration.labels]
    misses = {place: np.sort(own[rows[missed[rows]]]) for place, rows in cohorts.members()}
    classes = calibration.classes.get_indexer([bound.label for bound in cohorts.bounds.items])
    counts = np.array([len(misses[place]) for place in range(len(classes))])
    binding = np.ones(len(classes), bool)
    while binding.any():
        share = level / len(set(classes[binding]))
        allowed = most_events(cohorts.sizes, cohorts.bounds.limits, share)
        if (binding == (still := np.isin(classes, classes[counts > allowed]))).all():
            break
        binding = still
    if (allowed[binding] < 0).any():
        return None, share
    thresholds = highest.copy()
    for code in set(classes[binding]):
        over = np.flatnonzero((classes == code) & (counts > allowed)).tolist()
        first_reviewed = min(misses[cell][allowed[cell]] for cell in over)
        thresholds[code] = just_below(first_reviewed, doubts[:, code])
    return thresholds, share
