"""Count the errors of the people who review rows, from the decisions that were finally made.

A policy decides a row automatically, or sends it to a person for *review*. Its certificate counts a
reviewed row as right, but reviewers err too. `ProductionRows` has the policy's `decisions` on some
later rows, the number of each one's final class in `final_decisions` (−1 if unknown), and the
random `sample` of them whose labels count.
"""

from collections.abc import Iterator

import numpy as np

from fairsure.data.groups import GROUP, attribute_columns, group_display_names
from fairsure.decision.production.rows import ProductionRows
from fairsure.metrics.counts import Outcomes
from fairsure.metrics.shares import Share


def final_outcomes(rows: ProductionRows) -> tuple[Outcomes, Outcomes]:
    """Return each row's final class, first with unfinished reviews right, and then with them wrong.

    An automatic decision stands unless the row has another final one.
    """
    assert rows.final_decisions is not None
    classes = np.where(rows.final_decisions >= 0, rows.final_decisions, rows.decisions.predictions)
    true_classes = rows.rows.frame["label"].cat.codes.to_numpy(int).clip(0)
    wrong_classes = np.where(true_classes == 0, 1, 0)
    is_pending = _is_pending(rows)
    at_best = Outcomes.of(np.where(is_pending, true_classes, classes))
    return at_best, Outcomes.of(np.where(is_pending, wrong_classes, classes))


def _is_pending(rows: ProductionRows) -> np.ndarray:
    """Mark the rows that went to review and have no final decision yet."""
    assert rows.final_decisions is not None
    return rows.decisions.abstains & (rows.final_decisions < 0)


def count_pending(rows: ProductionRows) -> int:
    """Count the sampled rows that went to review and have no final decision yet."""
    return int(np.sum(_is_pending(rows) & rows.sample.for_errors))


def reviewer_errors(rows: ProductionRows) -> Iterator[str]:
    """Yield a line on the reviewers' errors among all the sampled rows, and one for each group."""
    assert rows.final_decisions is not None
    is_counted = rows.sample.for_errors & rows.decisions.abstains & (rows.final_decisions >= 0)
    frame = rows.rows.frame[is_counted]
    is_wrong = frame["label"].cat.codes != rows.final_decisions[is_counted]
    yield _describe("all rows", int(is_wrong.sum()), len(frame))
    columns = attribute_columns(frame) if rows.rows.roles.groups.columns else []
    for column in columns:
        counts = is_wrong.groupby(frame[column], observed=True).agg(["sum", "size"])
        attributes = [column.removeprefix(GROUP)] * len(counts)
        titles = group_display_names(attributes, list(counts.index), several=len(columns) > 1)
        yield from map(_describe, titles, counts["sum"], counts["size"])


def _describe(title: str, n_wrong: int, n_reviewed: int) -> str:
    """Write one group's count of wrong reviews, with the 95% Clopper-Pearson interval."""
    counts = f"{title}: {n_wrong:,} of {n_reviewed:,}"
    if not n_reviewed:
        return counts
    share = Share(hits=np.array(n_wrong), rows=np.array(n_reviewed))
    low, high = share.interval()
    return f"{counts} ({share.percent:.1f}%, 95% interval {low:.1f} to {high:.1f})"
