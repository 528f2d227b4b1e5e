"""Count each cell's reviewed rows and remaining errors as more and more rows go to review.

A row is *reviewed* when its uncertainty is above a threshold: a person decides it, and it counts as
right. It is *missed* when it is decided automatically and wrongly. An *attribute* is one way to
divide the rows into groups, such as sex, and a *cell* is the rows of one class in one group.

An `Attribute` has its groups' names (`groups`), each row's true class code (`cells.labels`), each
cell's number of rows (`cells.sizes`), and whether that is enough for it to be compared
(`is_large_cell`). The last two are classes × groups, with an extra last column for the rows whose
group is unknown.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.metrics.cells import Attribute
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.units import share_by_cell

REVIEW_PERCENTS = np.arange(0, 100, 5)


class _ReviewCounts(NamedTuple):
    """The counts of one cell, or of all rows if its three names are None."""

    attribute: str | None
    group: str | None
    label: str | None
    rows: int
    compared: bool  # whether the cell has enough rows to be compared with others
    reviewed: np.ndarray  # the number of reviewed rows at each threshold
    missed: np.ndarray  # the number of missed rows at each threshold
    design_effect: float  # how much dependent rows inflate the variance of the cell's error rate


def review_thresholds(uncertainty: np.ndarray) -> np.ndarray:
    """Return the descending thresholds that send each of `REVIEW_PERCENTS` of the rows to review.

    Rows that tie with a threshold are not reviewed, so ties can make the share smaller.
    """
    return np.quantile(uncertainty, (100 - REVIEW_PERCENTS) / 100, method="inverted_cdf")


def review_counts(
    attributes: Sequence[Attribute], classes: Sequence[str], outcomes: Outcomes
) -> pd.DataFrame:
    """Return a frame of `_ReviewCounts`: first for all rows, then for each cell that has rows.

    `outcomes` holds each row's prediction, and the first threshold at which it is reviewed.
    `CellCounts.of` counts each cell's `reviewed` and `missed` rows from that. `share_by_cell` gives
    each cell's error rate with its design effect, which allows for rows that are not independent,
    such as one patient's.
    """
    # Each has arrays of thresholds × classes × groups, which its `sum` adds up over the given axes.
    # Every attribute covers all rows, so any of them gives the totals.
    counts_by_attribute = [CellCounts.of(attribute.cells, outcomes) for attribute in attributes]
    totals = counts_by_attribute[0].sum(axis=(1, 2))
    records = [
        _ReviewCounts(
            attribute=None,
            group=None,
            label=None,
            rows=len(outcomes.predictions),
            compared=False,
            reviewed=totals.reviewed,
            missed=totals.missed,
            design_effect=1.0,
        )
    ]
    for attribute, counts in zip(attributes, counts_by_attribute, strict=True):
        error_rates = share_by_cell(attribute, outcomes.predictions != attribute.cells.labels)
        cell_sizes = attribute.cells.sizes[:, :-1]  # the last column is the rows of unknown group
        for class_code, group_code in np.argwhere(cell_sizes):
            records.append(
                _ReviewCounts(
                    attribute=attribute.name,
                    group=attribute.groups[group_code],
                    label=classes[class_code],
                    rows=cell_sizes[class_code, group_code],
                    compared=attribute.is_large_cell[class_code, group_code],
                    reviewed=counts.reviewed[:, class_code, group_code],
                    missed=counts.missed[:, class_code, group_code],
                    design_effect=float(error_rates[class_code, group_code].design_effect),
                )
            )
    return pd.DataFrame(records)
