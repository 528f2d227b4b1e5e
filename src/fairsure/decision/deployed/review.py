"""This module compares how many new rows went to review with how many were expected to.

A *policy* is a classifier's decision rule together with checks that *abstain* on some rows, which
then go to a person for *review*. It is *certified* if held-out *calibration rows* showed that it
keeps the user's limits on errors or review, which are then its *guarantee*. A `Decision` is the
record of a policy, and its `certificate` has the figures from those rows: their number
(`calibration_rows`), and the fraction that went to `review`, which is None if nothing was
certified. `reasons` has, for each new row, which check sent it to review, or "" if none did.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.decision.policy import UNCERTAIN
from fairsure.decision.record import Decision

SIGNIFICANCE_LEVEL = 0.01


class ReviewCount(NamedTuple):
    """The number of rows that went to review, and the number of all rows."""

    reviewed: int
    rows: int

    @classmethod
    def of(cls, reasons: np.ndarray) -> "ReviewCount":
        """Count the rows that have a reason for review."""
        return cls(reviewed=int(np.sum(reasons != "")), rows=len(reasons))

    def scaled(self, factor: float) -> "ReviewCount":
        """Multiply both counts by a factor, and round them to whole numbers."""
        return ReviewCount(reviewed=round(factor * self.reviewed), rows=round(factor * self.rows))


def _review_rates_differ(first: ReviewCount, second: ReviewCount) -> bool:
    """Say whether two independent samples' fractions of reviewed rows differ significantly.

    This is Fisher's exact test, two-sided, which is valid however small the counts are.
    """
    from scipy.stats import fisher_exact

    table = [[count.reviewed, count.rows - count.reviewed] for count in (first, second)]
    return bool(fisher_exact(table).pvalue <= SIGNIFICANCE_LEVEL)


def _count_calibration_reviews(decision: Decision) -> ReviewCount:
    """Count the calibration rows that the policy sent to review, from their stored fraction."""
    rows = decision.certificate.calibration_rows
    reviewed_fraction = decision.certificate.review
    if reviewed_fraction is None:
        return ReviewCount(reviewed=0, rows=rows)
    return ReviewCount(reviewed=round(reviewed_fraction * rows), rows=rows)


def review_line(decision: Decision, reasons: np.ndarray) -> str:
    """Say in a sentence how many new rows went to review, and how many were expected to.

    The expected number is at the calibration rows' rate. The sentence also counts each reason for
    review other than the usual one, UNCERTAIN, which is an uncertainty above the policy's
    threshold.
    """
    new = ReviewCount.of(reasons)
    calibration = _count_calibration_reviews(decision)
    rows_by_reason = pd.Series(reasons[(reasons != "") & (reasons != UNCERTAIN)]).value_counts()
    unusual = "".join(f", {rows:,} of them as {reason}" for reason, rows in rows_by_reason.items())
    percent = 100 * new.reviewed / new.rows
    expected_rows = new.rows * calibration.reviewed / calibration.rows
    expected_percent = 100 * calibration.reviewed / calibration.rows
    return (
        f"Abstained on {new.reviewed:,} of {new.rows:,} rows ({percent:.1f}%){unusual}; "
        f"expected about {expected_rows:,.0f} ({expected_percent:.1f}%)."
    )


def review_warnings(decision: Decision, reasons: np.ndarray) -> list[str]:
    """Return a warning if new rows go to review at another rate than the calibration rows did.

    Such a change is *drift*. Rows may come in *units*, sets of rows that are not independent, such
    as one patient's visits. Both samples are then scaled down by the calibration rows' units per
    row, so that the test does not take them for more evidence than they are. The warning's "study"
    is the run of fairsure that certified the policy.
    """
    new = ReviewCount.of(reasons)
    calibration = _count_calibration_reviews(decision)
    units_per_row = decision.certificate.units_per_row
    if not _review_rates_differ(new.scaled(units_per_row), calibration.scaled(units_per_row)):
        return []
    return [
        "The share of rows abstained on differs from the study's by more than chance. These rows "
        "are not like the calibration rows, so the guarantee may not cover them."
    ]
