"""This module measures what each group gets as a model abstains on its least certain rows.

The model *accepts* the rows that it decides, and the others go to a person for review. *Coverage*
is the percent of all rows that are accepted, and *risk* is the error rate among accepted rows.

An `Attribute` is one way to group the rows, such as by sex. A *cell* is the rows of one class in
one group, and `attribute.cells` gives each row's cell, and the cells' `sizes` as classes × groups.
A group's *code* is its index in `attribute.groups`, the list of names, and `groups_with_rows` has
the codes of the groups that are not empty. A group or cell is *large* if it has enough rows to be
compared. `is_large_group` says that by code, and `large_cell_sizes` is 0 for the other cells.
`CellCounts` counts each cell's rows that are `accepted`, and those that are `missed`, which means
accepted and wrong. `divide_or_nan` divides, and gives NaN for a denominator of 0.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.parity import least_fairness
from fairsure.metrics.selective import sorted_ties

COVERAGES = np.arange(1, 101)  # in percent
NAN_AT_EACH_COVERAGE = np.full(len(COVERAGES), np.nan)
Curve = dict[str, np.ndarray]  # a table, as arrays by column name


def abstention_curve(
    attributes: Sequence[Attribute], predictions: np.ndarray, uncertainty: np.ndarray
) -> Curve:
    """Return a table with a line for each coverage, first for all rows and then for each group.

    Its numbers are in percent. Every line has the "coverage", the share of its own rows that are
    "accepted", and their "risk". A group's lines name its "attribute" and "group". The lines for
    all rows have these columns instead:

    - "fairness": how equal the groups' true-positive rates (TPRs) are after review, where 100 is
      equal. It is 100 less the root mean square, over classes, of their summed absolute deviations
      from their mean. `least_fairness` gives that of the least fair attribute.
    - "worst_risk" and "worst_accepted": the highest risk and lowest acceptance of any large group.
    - "risk_gap" and "accepted_gap": the widest difference between large groups of one attribute.
    """
    group_tables = []
    # These two have an array of coverages × large groups for each attribute.
    large_group_accepted, large_group_risks = [], []
    tprs_after_review = []
    for attribute, counts in _counts_by_coverage(attributes, predictions, uncertainty):
        accepted_by_group = counts.accepted.sum(axis=1)
        percent_accepted = 100 * divide_or_nan(accepted_by_group, attribute.cells.sizes.sum(axis=0))
        risk = 100 * divide_or_nan(counts.missed.sum(axis=1), accepted_by_group)
        group_tables.append(_tabulate_groups(attribute, percent_accepted, risk))
        group_codes = attribute.groups_with_rows
        large_group_codes = group_codes[attribute.is_large_group[group_codes]]
        if len(large_group_codes):
            large_group_accepted.append(percent_accepted[:, large_group_codes])
            large_group_risks.append(risk[:, large_group_codes])
        # A reviewer corrects every row that is not accepted, so only accepted errors remain.
        tprs_after_review.append(1 - divide_or_nan(counts.missed, attribute.large_cell_sizes))

    worst_risk = worst_accepted = NAN_AT_EACH_COVERAGE
    if large_group_risks:
        worst_risk = np.fmax.reduce(np.hstack(large_group_risks), axis=1)
        worst_accepted = np.hstack(large_group_accepted).min(axis=1)
    overall_table = {
        "coverage": COVERAGES,
        "accepted": COVERAGES.astype(float),
        # Every attribute's cells hold all the rows, so the last one's counts give the totals.
        "risk": 100 * counts.missed.sum(axis=(1, 2)) / counts.accepted.sum(axis=(1, 2)),
        "fairness": least_fairness(tprs_after_review),
        "worst_risk": worst_risk,
        "risk_gap": _widest_gap(large_group_risks),
        "worst_accepted": worst_accepted,
        "accepted_gap": _widest_gap(large_group_accepted),
        "attribute": NAN_AT_EACH_COVERAGE,
        "group": NAN_AT_EACH_COVERAGE,
    }
    return _stack_tables([overall_table, *group_tables])


def _tabulate_groups(attribute: Attribute, percent_accepted: np.ndarray, risk: np.ndarray) -> Curve:
    """Turn arrays of coverages × groups into a table with a line for each coverage and group."""
    group_codes = attribute.groups_with_rows
    group_names = np.array(attribute.groups, object)[group_codes]
    return {
        "coverage": np.repeat(COVERAGES, len(group_codes)),
        "attribute": np.full(len(COVERAGES) * len(group_codes), attribute.name, object),
        "group": np.tile(group_names, len(COVERAGES)),
        "accepted": percent_accepted[:, group_codes].ravel(),
        "risk": risk[:, group_codes].ravel(),
    }


def _stack_tables(tables: list[Curve]) -> Curve:
    """Concatenate the tables under the first one's columns, with NaN where a column is absent."""
    stacked = {}
    for column in tables[0]:
        pieces = [table.get(column, np.full(len(table["risk"]), np.nan)) for table in tables]
        stacked[column] = np.concatenate(pieces)
    return stacked


def _widest_gap(by_attribute: list[np.ndarray]) -> np.ndarray:
    """Return, at each coverage, the largest difference between two groups of one attribute.

    Each attribute's array is coverages × groups. The result is NaN wherever a group's value is.
    """
    gaps = [np.ptp(values, axis=1) for values in by_attribute if values.shape[1] > 1]
    return np.max(gaps, axis=0) if gaps else NAN_AT_EACH_COVERAGE


def _counts_by_coverage(
    attributes: Sequence[Attribute], predictions: np.ndarray, uncertainty: np.ndarray
) -> Iterator[tuple[Attribute, CellCounts]]:
    """Yield each attribute with its counts, as coverages × classes × groups.

    A coverage may cut through a *tie*, a run of rows with equal uncertainty. Its counts are then
    interpolated between accepting none of the tie and all of it, so row order never matters.
    """
    # `order` sorts the rows from most to least certain, and `tie_edges` has the position in it
    # where each tie starts, and then the number of rows. A lone row is a tie of one.
    order, tie_edges = sorted_ties(uncertainty)
    n_accepted = COVERAGES * len(order) / 100
    next_edge = np.searchsorted(tie_edges, n_accepted)
    tie_start, tie_end = tie_edges[next_edge - 1], tie_edges[next_edge]
    # The rows are counted at each of these thresholds, with those of a higher rank under review. A
    # row's rank is its position from 1, the most certain. `Outcomes.along` records, for each
    # threshold, which rows are reviewed and what the others are predicted to be.
    rank_thresholds = np.unique([tie_start, tie_end])[::-1]
    ranks = np.arange(1, len(order) + 1)
    outcomes = Outcomes.along(predictions[order], ranks, rank_thresholds)
    without_tie, with_tie = np.searchsorted(-rank_thresholds, [-tie_start, -tie_end])
    share_of_tie = ((n_accepted - tie_start) / (tie_end - tie_start))[:, None, None]

    def interpolate(counts: np.ndarray) -> np.ndarray:
        """Turn counts at each rank threshold into counts at each coverage.

        A coverage's count lies between those with none and with all of its tie accepted, in
        proportion to the share of the tie that it accepts.
        """
        return counts[without_tie] + share_of_tie * (counts[with_tie] - counts[without_tie])

    # `CellCounts.of` counts as thresholds × classes × groups, and `map` applies the function to
    # each array of counts.
    for attribute in attributes:
        yield attribute, CellCounts.of(attribute.cells[order], outcomes).map(interpolate)
