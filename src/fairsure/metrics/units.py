"""Shares of rows whose intervals count units, by the design effect of each (Korn and Graubard)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairsure.metrics.cells import Attribute, Cells, ratio
from fairsure.metrics.shares import Share

Counter = Callable[[Cells, np.ndarray], dict[str, Share]]  # from cells and their rows' places


def shares_over_units(count: Counter, attribute: Attribute, keep: np.ndarray) -> dict[str, Share]:
    """What `count` finds in the rows to `keep`. The last axis of its shares runs over groups."""
    cells, places = attribute.cells[keep], np.flatnonzero(keep)
    shares = count(cells, places)
    if attribute.units is None:
        return shares
    keys = attribute.units[keep] * cells.n_groups + cells.groups
    _, unit_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if not (shared := sizes[unit_of_row] > 1).any():
        return shares
    # Each unit of several rows is counted as a group of its own.
    units, codes = np.unique(keys[shared], return_inverse=True)
    by_unit = count(Cells(cells.labels[shared], codes, cells.n_classes, len(units)), places[shared])
    return {
        name: replace(share, design_effect=_effect(share, by_unit[name], units % cells.n_groups))
        for name, share in shares.items()
    }


def share_by_cell(attribute: Attribute, hits: np.ndarray) -> Share:
    """The share of hits, as classes × groups."""

    def count(cells: Cells, places: np.ndarray) -> dict[str, Share]:
        return {"": Share(cells[hits[places]].sizes, cells.sizes)}

    return shares_over_units(count, attribute, np.ones(len(hits), bool))[""]


def share_of_all(hits: np.ndarray, units: np.ndarray | None) -> Share:
    everyone = replace(
        Attribute.from_cells(Cells.by_class(np.zeros(len(hits), int), 1)), units=units
    )
    return share_by_cell(everyone, hits)[0, 0]


def _effect(whole: Share, by_unit: Share, groups: np.ndarray) -> np.ndarray:
    """The variance of a share over resampled units, divided by that over resampled rows."""

    def summed(values: np.ndarray) -> np.ndarray:
        totals = np.zeros(whole.hits.shape)
        np.add.at(totals.T, groups, values.T)
        return totals

    rate = np.nan_to_num(ratio(whole.hits, whole.rows))
    hits, rows, own = by_unit.hits, by_unit.rows, rate[..., groups]
    excess = summed((hits - own * rows) ** 2 - hits * (1 - own) ** 2 - (rows - hits) * own**2)
    # With few hits the data cannot show how alike a unit's rows are, so they are taken to be equal.
    if_equal = np.nan_to_num(ratio(summed(rows * (rows - 1.0)), whole.rows))
    return 1 + np.clip((excess + if_equal) / (whole.rows * rate * (1 - rate) + 1), 0, if_equal)
