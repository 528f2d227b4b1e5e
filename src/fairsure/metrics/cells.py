"""Rows as (class, group) cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Cells:
    """The class and the group of each row, as codes from 0.

    Example:
        >>> Cells(np.array([0, 0, 1]), np.array([0, 1, 1]), n_classes=2, n_groups=2).sizes.tolist()
        [[1, 1], [0, 1]]
    """

    labels: np.ndarray
    groups: np.ndarray
    n_classes: int
    n_groups: int

    @classmethod
    def by_class(cls, labels: np.ndarray, n_classes: int) -> "Cells":
        """The cells of rows that are all taken for one group."""
        return cls(labels, np.zeros_like(labels), n_classes, 1)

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


@dataclass(frozen=True)
class Attribute:
    """One way to group the rows, such as by sex.

    Rows of unknown group make up one more group, the last, so that no code is ever −1.
    """

    name: str
    groups: list[str]
    cells: Cells
    is_large_group: np.ndarray  # by code: the groups that are known and not tiny
    is_large_cell: (
        np.ndarray
    )  # classes × groups: the cells of those groups that are not tiny either
    units: np.ndarray | None = None  # of each row, where the rows are not independent

    @classmethod
    def from_cells(cls, cells: Cells) -> "Attribute":
        """Of rows whose groups are all known and all count."""
        padded = Cells(cells.labels, cells.groups, cells.n_classes, cells.n_groups + 1)
        codes = np.arange(padded.n_groups)
        known = codes < cells.n_groups
        compared = np.tile(known, (cells.n_classes, 1))
        return cls("group", list(map(str, codes[:-1])), padded, known, compared)

    def __getitem__(self, rows: np.ndarray) -> "Attribute":
        units = None if self.units is None else self.units[rows]
        return replace(self, cells=self.cells[rows], units=units)

    @property
    def groups_with_rows(self) -> np.ndarray:
        """The codes of the known groups that have rows, tiny ones too."""
        return np.flatnonzero(self.cells.sizes.sum(axis=0)[:-1])

    @property
    def in_large_group(self) -> np.ndarray:
        return self.is_large_group[self.cells.groups]

    @property
    def has_two_groups(self) -> bool:
        """Whether two groups that count have rows, without which there is nothing to debias."""
        return bool(np.count_nonzero(self.cells.sizes.sum(axis=0) * self.is_large_group) > 1)

    def large_group_cells(self) -> Cells:
        """The cells of the counted rows alone, with the groups that have any."""
        return self.cells[self.in_large_group].without_absent_groups()

    def rates(self, hits: np.ndarray) -> np.ndarray:
        """The share of hits in each cell, as classes × groups. NaN where it is not compared."""
        return ratio(self.cells.totals(hits), self.large_cell_sizes)

    @property
    def large_cell_sizes(self) -> np.ndarray:
        return self.cells.sizes * self.is_large_cell

    def balancing_weights(self) -> np.ndarray:
        """The weights under which a class's cells count alike. Tiny and unknown ones have 1."""
        sizes = self.large_cell_sizes
        even = ratio(sizes.sum(axis=1), np.count_nonzero(sizes, axis=1))
        return np.nan_to_num(ratio(even[:, None], sizes), nan=1)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Division in which a share of no rows is NaN."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
