"""What each group gets as the least certain rows are set aside."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairsure.metrics.cells import Attribute, ratio
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.parity import least_fairness
from fairsure.metrics.selective import sorted_ties

COVERAGES = np.arange(1, 101)
BLANK = np.full(len(COVERAGES), np.nan)
Curve = dict[str, np.ndarray]  # a table, by column


def abstention_curve(
    attributes: Sequence[Attribute], predictions: np.ndarray, uncertainty: np.ndarray
) -> Curve:
    """A row per whole percent of coverage: first of all rows, then of each group. In percent."""
    groups, coverages, risks, after_review = [], [], [], []
    for attribute, counts in _counts_by_coverage(attributes, predictions, uncertainty):
        sizes, present = attribute.cells.sizes, attribute.groups_with_rows
        accepted, wrong = counts.accepted, counts.missed
        coverage = 100 * ratio(accepted.sum(axis=1), sizes.sum(axis=0))
        risk = 100 * ratio(wrong.sum(axis=1), accepted.sum(axis=1))
        along = {
            "coverage": np.repeat(COVERAGES, len(present)),
            "attribute": np.full(len(COVERAGES) * len(present), attribute.name, object),
            "group": np.tile(np.array(attribute.groups, object)[present], len(COVERAGES)),
            "accepted": coverage[:, present].ravel(),
            "risk": risk[:, present].ravel(),
        }
        groups.append(along)
        if len(counted := present[attribute.is_large_group[present]]):
            coverages.append(coverage[:, counted])
            risks.append(risk[:, counted])
        # A reviewer corrects every rejected row, so only accepted errors remain.
        after_review.append(1 - ratio(wrong, attribute.large_cell_sizes))
    overall = {
        "coverage": COVERAGES,
        "accepted": COVERAGES.astype(float),
        "risk": 100 * wrong.sum(axis=(1, 2)) / accepted.sum(axis=(1, 2)),
        "fairness": least_fairness(after_review),
        "worst_risk": np.fmax.reduce(np.hstack(risks), axis=1) if risks else BLANK,
        "risk_gap": _widest(risks),
        "worst_accepted": np.hstack(coverages).min(axis=1) if risks else BLANK,
        "accepted_gap": _widest(coverages),
        "attribute": BLANK,
        "group": BLANK,
    }
    return {
        name: np.concatenate(
            [values, *(part.get(name, np.full(len(part["risk"]), np.nan)) for part in groups)]
        )
        for name, values in overall.items()
    }


def _widest(by_attribute: list[np.ndarray]) -> np.ndarray:
    """By coverage, the largest range within an attribute. NaN while a group has no value."""
    ranges = [np.ptp(values, axis=1) for values in by_attribute if values.shape[1] > 1]
    return np.max(ranges, axis=0) if ranges else BLANK


def _counts_by_coverage(
    attributes: Sequence[Attribute], predictions: np.ndarray, uncertainty: np.ndarray
) -> Iterator[tuple[Attribute, CellCounts]]:
    """A tie that the cut falls in is accepted in proportion, so row order never matters."""
    order, edges = sorted_ties(uncertainty)
    cuts = COVERAGES * len(order) / 100
    tie = np.searchsorted(edges, cuts)
    start, end = edges[tie - 1], edges[tie]
    stops = np.unique([start, end])[::-1]  # the number of accepted rows at each step
    outcomes = Outcomes.along(predictions[order], np.arange(1, len(order) + 1), stops)
    before, after = np.searchsorted(-stops, [-start, -end])
    share = ((cuts - start) / (end - start))[:, None, None]
    for attribute in attributes:
        counts = CellCounts.of(attribute.cells[order], outcomes)
        yield attribute, counts.map(lambda n: n[before] + share * (n[after] - n[before]))
