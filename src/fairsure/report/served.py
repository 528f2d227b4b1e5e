"""How one model serves the test rows at each level of review."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.metrics.cells import ratio
from fairsure.metrics.parity import largest_gap, unfairness, worst
from fairsure.metrics.shares import Share
from fairsure.report.summary.names import is_complement


@dataclass(frozen=True)
class Cell:
    attribute: str
    group: str
    label: str
    rows: int
    tiny: bool


class Served:
    """Figures are in percent, by level of review and then by cell."""

    def __init__(self, name: str, counts: pd.DataFrame) -> None:
        """`counts` are one model's, from `review_counts`."""
        self.name, self._counts = name, counts.iloc[1:]
        certified = counts["certified"].iloc[0]
        self.at = 0 if pd.isna(certified) else int(certified)  # the level that is deployed
        sizes = counts["rows"].to_numpy(int)
        reviewed, missed = (np.stack(counts[column], axis=1) for column in ("reviewed", "missed"))
        self.rows = int(sizes[0])
        self.review = 100 * reviewed[:, 0] / self.rows
        automatic = self.rows - reviewed[:, 0]
        self.accuracy = 100 * ratio(automatic - missed[:, 0], automatic)
        self.reviewed = 100 * reviewed[:, 1:] / sizes[1:]
        self._missed = Share(
            missed[:, 1:], sizes[1:], self._counts["design_effect"].fillna(1).to_numpy(float)
        )
        self.missed = self._missed.percent

    @cached_property
    def cells(self) -> list[Cell]:
        return [
            Cell(row.attribute, row.group, row.label, int(row.rows), not row.compared)
            for row in self._counts.itertuples()
        ]

    @cached_property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `missed`."""
        return self._missed.interval()

    @cached_property
    def _rates(self) -> list[np.ndarray]:
        """By attribute, the TPRs after review, as levels × classes × groups."""
        found, counts = [], self._counts
        for places in counts.groupby("attribute").indices.values():
            labels, groups = (pd.factorize(counts[c].iloc[places])[0] for c in ("label", "group"))
            rates = np.full((len(self.review), labels.max() + 1, groups.max() + 1), np.nan)
            compared = counts["compared"].to_numpy(bool)[places]
            rates[:, labels, groups] = np.where(compared, 1 - self.missed[:, places] / 100, np.nan)
            found.append(rates)
        return found

    @property
    def fairness(self) -> np.ndarray:
        return 100 * (1 - worst(unfairness, self._rates))

    @property
    def gap(self) -> np.ndarray:
        return 100 * worst(largest_gap, self._rates)

    @cached_property
    def worst_first(self) -> list[int]:
        """The cells' places by their misses as deployed. Complements and tiny cells come last."""
        misses = self.missed[self.at]
        return sorted(
            range(len(misses)),
            key=lambda c: (
                self.cells[c].tiny,
                is_complement(self.cells[c].attribute, self.cells[c].group),
                -misses[c],
            ),
        )
