"""Rows as (class, group) cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Cells:
    """The class and the group of each row, as codes from 0."""

    labels: np.ndarray
    groups: np.ndarray
    n_classes: int
    n_groups: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Cells":
        return Cells(self.labels[rows], self.groups[rows], self.n_classes, self.n_groups)

    @cached_property
    def index(self) -> np.ndarray:
        """Each row's cell, numbered class by class."""
        return self.labels.astype(np.int64) * self.n_groups + self.groups

    @cached_property
    def sizes(self) -> np.ndarray:
        """Rows per cell, as classes × groups."""
        return self.totals(None)

    def totals(self, values: np.ndarray | None) -> np.ndarray:
        """The sum of a per-row value in each cell, as classes × groups."""
        sums = np.bincount(self.index, values, self.n_classes * self.n_groups)
        return sums.reshape(self.n_classes, self.n_groups)

    def members(self) -> dict[tuple[int, int], np.ndarray]:
        """The rows of each cell that has any."""
        pieces = np.split(np.argsort(self.index, kind="stable"), self.sizes.cumsum()[:-1])
        return {divmod(cell, self.n_groups): rows for cell, rows in enumerate(pieces) if len(rows)}

    def without_absent_groups(self) -> "Cells":
        present, groups = np.unique(self.groups, return_inverse=True)
        return Cells(self.labels, groups, self.n_classes, len(present))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Division in which a share of no rows is NaN."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
