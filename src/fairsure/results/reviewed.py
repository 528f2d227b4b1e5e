"""What each cell gets as more and more rows go to review, in counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.units import share_by_cell

REVIEWS = np.arange(0, 100, 5)  # percent
MOST_CELLS = 2000  # with more, only the policy is followed along them


def review_thresholds(uncertainty: np.ndarray) -> np.ndarray:
    """They descend. A tie at a cut is accepted whole."""
    return np.quantile(uncertainty, (100 - REVIEWS) / 100, method="inverted_cdf")


def review_counts(
    attributes: Sequence[Attribute],
    classes: Sequence[str],
    errors: np.ndarray,
    uncertainty: np.ndarray,
    thresholds: np.ndarray,
) -> pd.DataFrame:
    """A row for all rows together, then one for each cell, with counts by descending threshold."""
    steps = len(thresholds)
    last_accepted = steps - np.searchsorted(thresholds[::-1], uncertainty)  # counted from 1

    def counts(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        slots, size = cells.index * (steps + 1) + last_accepted, cells.sizes.size * (steps + 1)
        every, wrong = (
            np.bincount(some, minlength=size).reshape(-1, steps + 1).cumsum(axis=1)
            for some in (slots, slots[errors])
        )
        return every[:, :-1], wrong[:, -1:] - wrong[:, :-1]

    nobody = np.zeros(len(errors), int)
    reviewed, missed = counts(Cells(nobody, nobody, 1, 1))
    rows: list[tuple] = [(None, None, None, len(errors), False, reviewed[0], missed[0], 1.0)]
    for a in attributes:
        reviewed, missed = counts(a.cells)
        shares = share_by_cell(a, errors)
        for label, group in np.argwhere(a.cells.sizes[:, :-1]):
            cell, place = (label, group), label * a.cells.n_groups + group
            names = a.name, a.groups[group], classes[label]
            rows.append(
                (
                    *names,
                    a.cells.sizes[cell],
                    a.compared[cell],
                    reviewed[place],
                    missed[place],
                    float(shares[cell].design_effect),
                )
            )
    columns = ["attribute", "group", "label", "rows", "compared", "reviewed", "missed"]
    return pd.DataFrame(rows, columns=[*columns, "design_effect"])
