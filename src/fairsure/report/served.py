"""How one model serves the test rows at each level of review."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.data.groups import titles
from fairsure.metrics.cells import ratio
from fairsure.metrics.confusion import Share
from fairsure.metrics.parity import largest_gap, unfairness, worst


@dataclass(frozen=True)
class Cell:
    title: str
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
        rows, several = self._counts, self._counts["attribute"].nunique() > 1
        groups = titles(rows["attribute"], rows["group"], several)
        return [
            Cell(f"{row.label} / {group}", int(row.rows), not row.compared)
            for row, group in zip(rows.itertuples(), groups, strict=True)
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
        """The cells' places by their misses as deployed. Tiny cells come last."""
        misses = self.missed[self.at]
        return sorted(range(len(misses)), key=lambda c: (self.cells[c].tiny, -misses[c]))
