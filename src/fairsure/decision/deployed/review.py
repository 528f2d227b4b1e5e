"""How many new rows went to review, beside how many were expected to."""

import pandas as pd

from fairsure.decision.policy import UNCERTAIN
from fairsure.decision.record import Decision

LEVEL = 0.01


def differs(events: int, rows: int, other_events: int, other_rows: int) -> bool:
    """Whether two shares differ by more than chance, by Fisher's exact test."""
    from scipy.stats import fisher_exact

    table = [[events, rows - events], [other_events, other_rows - other_events]]
    return bool(fisher_exact(table).pvalue <= LEVEL)


def expected_reviews(decision: Decision) -> tuple[int, int]:
    """The rows that went to review in the study, and out of how many."""
    rows = decision.certificate.calibration_rows
    return round((decision.certificate.review or 0) * rows), rows


def review_line(decision: Decision, decided: pd.DataFrame) -> str:
    (reviewed, rows), count = expected_reviews(decision), int(decided["abstain"].sum())
    reasons = decided["reason"].value_counts().drop(["", UNCERTAIN], errors="ignore")
    return (
        f"Abstained on {count:,} of {len(decided):,} rows ({100 * count / len(decided):.1f}%)"
        + "".join(f", {rows:,} of them as {reason}" for reason, rows in reasons.items())
        + f"; expected about {len(decided) * reviewed / rows:,.0f} ({100 * reviewed / rows:.1f}%)."
    )


def drift_warnings(decision: Decision, decided: pd.DataFrame) -> list[str]:
    counts = int(decided["abstain"].sum()), len(decided), *expected_reviews(decision)
    rows, units = decision.certificate.calibration_rows, decision.certificate.calibration_units
    units_a_row = (units or rows) / rows
    if not differs(*(round(units_a_row * count) for count in counts)):
        return []
    return [
        "The share of rows abstained on differs from the study's by more than chance. These rows "
        "are not like the calibration rows, so the guarantee may not cover them."
    ]
