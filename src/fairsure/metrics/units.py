"""This module corrects the confidence intervals of proportions for rows that are not independent.

A *unit* is a cluster of such rows, such as one patient's. A `Share` is a proportion, or an array of
them: its `hits`, the rows that it counts, out of its `rows`. Its *design effect* is the factor by
which clustering inflates its variance. Its interval divides both counts by that, as in Korn and
Graubard's method.

A *cell* is the rows of one class in one group. `Cells` has each row's class (`labels`) and group as
integers, and the cells' `sizes` as classes × groups. Indexing it selects rows. An `Attribute` is
one way to group the rows, such as by sex. It has their `cells`, and their `units` as integers, or
None for independent rows. `divide_or_nan` divides, and gives NaN for a denominator of 0.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairsure.metrics.cells import Attribute, Cells, divide_or_nan
from fairsure.metrics.shares import Share

# Such a function takes some rows' cells and those rows' indices, and returns shares by name. The
# last axis of each share runs over the groups.
ShareCounter = Callable[[Cells, np.ndarray], dict[str, Share]]


def shares_over_units(
    count_shares: ShareCounter, attribute: Attribute, row_mask: np.ndarray
) -> dict[str, Share]:
    """Compute shares on the rows where `row_mask` is true, with design effects for their units.

    `count_shares` takes some rows' cells and indices, and returns their shares under names of its
    own choosing, which the result keeps.
    """
    cells = attribute.cells[row_mask]
    row_indices = np.flatnonzero(row_mask)
    shares = count_shares(cells, row_indices)
    if attribute.units is None:
        return shares
    # A unit with rows in several groups counts as a separate unit in each.
    unit_keys = attribute.units[row_mask] * cells.n_groups + cells.groups
    _, unit_of_row, unit_sizes = np.unique(unit_keys, return_inverse=True, return_counts=True)
    in_multi_row_unit = unit_sizes[unit_of_row] > 1
    if not in_multi_row_unit.any():
        return shares
    # To get the shares within each unit of several rows, each is passed as a group of its own.
    multi_row_keys, unit_codes = np.unique(unit_keys[in_multi_row_unit], return_inverse=True)
    unit_cells = Cells(
        labels=cells.labels[in_multi_row_unit],
        groups=unit_codes,
        n_classes=cells.n_classes,
        n_groups=len(multi_row_keys),
    )
    unit_shares = count_shares(unit_cells, row_indices[in_multi_row_unit])
    group_of_unit = multi_row_keys % cells.n_groups
    return {
        name: replace(share, design_effect=_design_effect(share, unit_shares[name], group_of_unit))
        for name, share in shares.items()
    }


def share_by_cell(attribute: Attribute, hits: np.ndarray) -> Share:
    """Return the share of each cell's rows that the mask `hits` marks, as classes × groups."""

    def count_hits(cells: Cells, row_indices: np.ndarray) -> dict[str, Share]:
        """Count the hits in each cell, among the indexed rows that `cells` describes."""
        return {"hits": Share(hits=cells[hits[row_indices]].sizes, rows=cells.sizes)}

    all_rows = np.ones(len(hits), bool)
    return shares_over_units(count_hits, attribute, all_rows)["hits"]


def share_of_all(hits: np.ndarray, units: np.ndarray | None) -> Share:
    """Return the share of all rows that the mask `hits` marks, with its design effect."""
    # All rows are given one class and one group, so that the cell [0, 0] holds them all.
    # `from_cells` wraps the cells as an attribute with no units.
    one_cell = Cells.by_class(np.zeros(len(hits), int), n_classes=1)
    attribute = replace(Attribute.from_cells(one_cell), units=units)
    return share_by_cell(attribute, hits)[0, 0]


def _design_effect(by_group: Share, by_unit: Share, group_of_unit: np.ndarray) -> np.ndarray:
    """Estimate each share's variance when units are resampled, over that when rows are.

    `by_group` has the shares in each group, and `by_unit` the same within each unit. The last axis
    of `by_unit` runs over only the units that have more than one row, since a single row adds no
    covariance. The result lies between 1 and the worst case, in which a unit's rows are all hits or
    all not. With few hits the data cannot show how alike the rows are, so the estimate leans toward
    the worst case.
    """

    def sum_by_group(unit_values: np.ndarray) -> np.ndarray:
        """Sum values whose last axis runs over units into values by group."""
        totals = np.zeros(by_group.hits.shape)
        np.add.at(totals.T, group_of_unit, unit_values.T)
        return totals

    rate = np.nan_to_num(divide_or_nan(by_group.hits, by_group.rows))
    hits, rows = by_unit.hits, by_unit.rows
    group_rate = rate[..., group_of_unit]
    # A unit's squared residual, less those of its single rows, is the covariance between its rows.
    covariance = sum_by_group(
        (hits - group_rate * rows) ** 2
        - hits * (1 - group_rate) ** 2
        - (rows - hits) * group_rate**2
    )
    binomial_variance = by_group.rows * rate * (1 - rate)
    # The excess is the design effect less 1, and its plain estimate is covariance / variance.
    # The worst case is mixed in as a prior that weighs as much as a variance of 1.
    worst_excess = np.nan_to_num(divide_or_nan(sum_by_group(rows * (rows - 1.0)), by_group.rows))
    excess = (covariance + worst_excess) / (binomial_variance + 1)
    return 1 + np.clip(excess, 0, worst_excess)
