"""What each cell gets as more and more rows go to review, in counts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairsure.metrics.cells import Attribute
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.units import share_by_cell

REVIEWS = np.arange(0, 100, 5)  # percent
MOST_CELLS = 2000  # with more, only the policy is followed along them


def review_thresholds(uncertainty: np.ndarray) -> np.ndarray:
    """They descend. A tie at a cut is accepted whole."""
    return np.quantile(uncertainty, (100 - REVIEWS) / 100, method="inverted_cdf")


def review_counts(
    attributes: Sequence[Attribute], classes: Sequence[str], outcomes: Outcomes
) -> pd.DataFrame:
    """A row for all rows together, then one for each cell, with its counts at every step."""
    by_attribute = [CellCounts.of(attribute.cells, outcomes) for attribute in attributes]
    total, size = by_attribute[0].sum(axis=(1, 2)), len(outcomes.predictions)
    rows: list[tuple] = [(None, None, None, size, False, total.reviewed, total.missed, 1.0)]
    for attribute, counts in zip(attributes, by_attribute, strict=True):
        shares = share_by_cell(attribute, outcomes.predictions != attribute.cells.labels)
        for label, group in np.argwhere(attribute.cells.sizes[:, :-1]):
            names, cell = (attribute.name, attribute.groups[group], classes[label]), (label, group)
            about = attribute.cells.sizes[cell], attribute.is_large_cell[cell]
            by_step = counts.reviewed[:, label, group], counts.missed[:, label, group]
            rows.append((*names, *about, *by_step, float(shares[cell].design_effect)))
    columns = ["attribute", "group", "label", "rows", "compared", "reviewed", "missed"]
    return pd.DataFrame(rows, columns=[*columns, "design_effect"])
