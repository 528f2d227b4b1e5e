"""How one model serves the test rows at each level of review."""

import numpy as np
import pandas as pd

from fairsure.metrics.cells import ratio
from fairsure.metrics.parity import largest_gap, least_fairness, worst_over_attributes
from fairsure.metrics.shares import Share
from fairsure.report.cells import rates_by_attribute
from fairsure.report.summary.names import is_complement


class ReviewLevels:
    """Figures are in percent, by level of review and then by cell."""

    def __init__(self, name: str, counts: pd.DataFrame) -> None:
        """`counts` are one model's, from `review_counts`."""
        self.name, self.cells = name, counts.iloc[1:]
        certified = counts["certified"].iloc[0]
        self.at = 0 if pd.isna(certified) else int(certified)  # the level that is deployed
        sizes = counts["rows"].to_numpy(int)
        reviewed, missed = (np.stack(counts[column], axis=1) for column in ("reviewed", "missed"))
        self.rows = int(sizes[0])
        self.review = 100 * reviewed[:, 0] / self.rows
        automatic = self.rows - reviewed[:, 0]
        self.accuracy = 100 * ratio(automatic - missed[:, 0], automatic)
        self.reviewed = 100 * reviewed[:, 1:] / sizes[1:]
        design_effects = self.cells["design_effect"].fillna(1).to_numpy(float)
        self.missed = Share(missed[:, 1:], sizes[1:], design_effects)
        tprs = list(rates_by_attribute(self.cells, 1 - self.missed.percent / 100))
        self.fairness, self.gap = (
            least_fairness(tprs),
            100 * worst_over_attributes(largest_gap, tprs),
        )

    def worst_first(self) -> np.ndarray:
        """The cells' places by their misses as deployed. Complements and tiny cells come last."""
        complements = list(map(is_complement, self.cells["attribute"], self.cells["group"]))
        is_tiny = ~self.cells["compared"].to_numpy(bool)
        return np.lexsort([-self.missed.percent[self.at], complements, is_tiny])
