"""Samples for certifying a goal row by row, where rows were found to be copies of each other.

Equal rows may come from oversampling, and should then count once. They may also be inputs that
really recur, such as spam, and then each counts. The data cannot tell which, so a goal must pass
its test both ways. Each test has the whole significance level, since only the one that fits the
truth needs to be valid.

A row and its copies are a *unit*, which the column `UNIT` numbers. A *split* is a set of rows with
one purpose, such as "train", or "calibration" for testing the goals. A `CandidateModel` has a
model's outputs by split. A `Policy` decides each row or sends it to a person, and a `PolicyResult`
is some labelled rows with its decisions on them.
"""

from dataclasses import replace

import numpy as np

from fairsure.data.groups import UNIT
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.policy import Policy

REDRAW_SEED = 5_120_447  # It is unusual, so that it shares no draws with the rows' own splits.


def without_units(result: PolicyResult) -> PolicyResult:
    """Return the same rows and decisions, with each row counting for itself."""
    return replace(result, rows=result.rows.drop(columns=UNIT))


def samples_by_row(
    policy: Policy, model: CandidateModel, calibration: PolicyResult
) -> list[PolicyResult]:
    """Return two samples in which every row counts: the calibration rows, and a redraw of them.

    Copies stay together in one split, so the calibration rows may lack a frequent input altogether.
    The redraw is what a split by row would have given. It keeps the calibration rows that have no
    copy, and takes each copied row of any split with the chance that a unit has of calibrating.
    """
    # A study stores no uncertainty scores for its training rows, so only class probabilities, which
    # a policy with `evidence` reads, can be had for those.
    splits = [split for split in model.splits if policy.evidence or split != "train"]
    all_rows = model.apply_policy(policy, *splits)
    units = all_rows.rows[UNIT]
    is_copied = units.duplicated(keep=False).to_numpy()
    calibration_units = calibration.rows[UNIT]
    calibration_share = calibration_units.nunique() / units.nunique()
    is_drawn = np.random.default_rng(REDRAW_SEED).random(len(units)) < calibration_share
    is_in_redraw = np.where(is_copied, is_drawn, units.isin(calibration_units))
    return [without_units(calibration), without_units(all_rows[is_in_redraw])]
