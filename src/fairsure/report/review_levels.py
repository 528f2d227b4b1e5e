"""Computes one model's test results as more and more of its least certain rows go to review.

A reviewed row goes to a person, and counts as right. A *miss* is a row that gets a wrong automatic
decision. A *level* is one threshold on the uncertainty, from the least review to the most. The
model that was chosen for deployment has a threshold of its own, which is the *deployed* level. An
*attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class in one
group.

A `Share` is a count out of a total, with its `percent` and its exact binomial interval.
"""

import numpy as np
import pandas as pd

from fairsure.metrics.cells import divide_or_nan
from fairsure.metrics.parity import largest_gap, least_fairness, worst_over_attributes
from fairsure.metrics.shares import Share
from fairsure.report.cells import rates_by_attribute
from fairsure.report.summary.names import is_complement


class ReviewLevels:
    """One model's results at each level of review. All rates are in percent.

    Attributes:
        name: The model's display name.
        cells: A row for each cell, with its "attribute", "group", "label" (its class), number of
            "rows", and "compared", which is false if it has too few rows to be compared.
        deployed_level: The index of the level that would be deployed, or 0 if there is none.
        test_rows: The number of test rows.
        review_rate: By level, the share of all rows that go to review.
        accuracy: By level, the accuracy of the automatic decisions.
        cell_review_rates: Levels × cells, the share of the cell's rows that go to review.
        cell_misses: Levels × cells, the misses among the cell's rows, with exact intervals.
        fairness: By level, how equal the groups' true-positive rates are after review, in the
            least fair attribute. Equal rates give 100.
        largest_gap: By level, the widest difference between two groups' true-positive rates.
    """

    def __init__(self, name: str, counts: pd.DataFrame) -> None:
        """Turn one model's counts, as `results.reviewed.review_counts` makes them, into rates.

        The first row of `counts` is for all test rows together, and each later row is for a cell.
        Its columns "reviewed" and "missed" hold an array with a count for each level. The column
        "certified" is the index of the deployed level, if there is one. "design_effect" is the
        factor by which dependence between a cell's rows, such as several from one patient, inflates
        the variance of its rate.
        """
        self.name = name
        self.cells = counts.iloc[1:]
        deployed_level = counts["certified"].iloc[0]
        self.deployed_level = 0 if pd.isna(deployed_level) else int(deployed_level)
        sizes = counts["rows"].to_numpy(int)
        reviewed = np.stack(counts["reviewed"], axis=1)  # levels × rows of `counts`
        missed = np.stack(counts["missed"], axis=1)

        self.test_rows = int(sizes[0])
        self.review_rate = 100 * reviewed[:, 0] / self.test_rows
        automatic = self.test_rows - reviewed[:, 0]
        # The accuracy is NaN at a level with no automatic decision.
        self.accuracy = 100 * divide_or_nan(automatic - missed[:, 0], automatic)

        self.cell_review_rates = 100 * reviewed[:, 1:] / sizes[1:]
        # Where rows are not independent, the design effect widens the interval to allow for that.
        design_effects = self.cells["design_effect"].fillna(1).to_numpy(float)
        self.cell_misses = Share(missed[:, 1:], sizes[1:], design_effects)
        # Each attribute gets an array of true-positive rates, as levels × classes × groups.
        # `least_fairness` gives the lowest fairness of any attribute, and `worst_over_attributes`
        # the largest gap of any, as a fraction.
        tprs = list(rates_by_attribute(self.cells, 1 - self.cell_misses.percent / 100))
        self.fairness = least_fairness(tprs)
        self.largest_gap = 100 * worst_over_attributes(largest_gap, tprs)

    def widest_pairs(self) -> list[tuple[int, int] | None]:
        """Return the indices of the worse and the better cell of the largest gap, at each level."""
        miss_rates = self.cell_misses.percent
        widths = np.zeros(len(miss_rates))
        pairs: list[tuple[int, int] | None] = [None] * len(miss_rates)
        is_compared = self.cells["compared"].to_numpy(bool)
        for members in self.cells.groupby(["attribute", "label"]).indices.values():
            compared = members[is_compared[members]]
            if len(compared) > 1:
                rates = miss_rates[:, compared]
                for level in np.flatnonzero(np.ptp(rates, axis=1) > widths):
                    widths[level] = np.ptp(rates[level])
                    pairs[level] = compared[rates[level].argmax()], compared[rates[level].argmin()]
        return pairs

    def worst_cells_first(self) -> np.ndarray:
        """Order the cells' indices by their miss rate at the deployed level, the highest first.

        A *complement* is the non-members of a yes/no attribute, such as "not muslim". Its cells
        come after the others, and cells with too few rows to be compared come last.
        """
        in_complement = list(map(is_complement, self.cells["attribute"], self.cells["group"]))
        has_too_few_rows = ~self.cells["compared"].to_numpy(bool)
        miss_rates = self.cell_misses.percent[self.deployed_level]
        return np.lexsort([-miss_rates, in_complement, has_too_few_rows])
