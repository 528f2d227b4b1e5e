"""This module arranges the rows of a data set by their true class and their demographic group.

A *cell* is the rows of one class in one group. An *attribute* is one way to group the rows, such as
by sex. A group or cell is *tiny* if it has too few rows to be compared, and *large* if it has
enough and its group is known. A *code* is the number of a class or group, counted from 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Cells:
    """The class and the group of each row, which together are its cell.

    Attributes:
        labels: Each row's true class, as a code from 0.
        groups: Each row's group, as a code from 0.
        n_classes: The number of classes, including any with no rows.
        n_groups: The number of groups, including any with no rows.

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
        """Put all rows in one group, so that each class is one cell."""
        return cls(labels=labels, groups=np.zeros_like(labels), n_classes=n_classes, n_groups=1)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Cells":
        """Select rows by a mask or by indices. The codes stay as they are."""
        return Cells(self.labels[rows], self.groups[rows], self.n_classes, self.n_groups)

    @cached_property
    def index(self) -> np.ndarray:
        """Each row's cell, as an index into a flattened array of classes × groups."""
        return self.labels.astype(np.int64) * self.n_groups + self.groups

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each cell, as classes × groups."""
        return self.totals(None)

    def totals(self, values: np.ndarray | None) -> np.ndarray:
        """Sum a per-row value in each cell, as classes × groups. None counts the rows."""
        sums = np.bincount(self.index, values, self.n_classes * self.n_groups)
        return sums.reshape(self.n_classes, self.n_groups)

    def members(self) -> dict[tuple[int, int], np.ndarray]:
        """Return each non-empty cell's members, as row indices, by (class code, group code)."""
        rows_by_cell = np.split(np.argsort(self.index, kind="stable"), self.sizes.cumsum()[:-1])
        return {
            divmod(cell, self.n_groups): rows for cell, rows in enumerate(rows_by_cell) if len(rows)
        }

    def without_absent_groups(self) -> "Cells":
        """Drop the groups that have no rows, and number the others from 0."""
        old_codes, groups = np.unique(self.groups, return_inverse=True)
        return Cells(self.labels, groups, self.n_classes, n_groups=len(old_codes))


@dataclass(frozen=True)
class Attribute:
    """One way to group the rows, such as by sex, with which of its groups and cells are large.

    Rows of unknown group make up one more group, the last, so that no code is ever −1.
    """

    name: str
    groups: list[str]  # the known groups' names, by code
    cells: Cells
    is_large_group: np.ndarray  # by group code
    is_large_cell: np.ndarray  # classes × groups; only a large group has large cells
    # Where rows are not independent, this numbers each row's unit, such as its patient.
    units: np.ndarray | None = None

    @classmethod
    def from_cells(cls, cells: Cells) -> "Attribute":
        """Build an attribute in which every row's group is known, and no group or cell is tiny.

        It is named "group", and its groups are named by their codes. The extra last group, for rows
        of unknown group, is empty.
        """
        with_unknown_group = Cells(cells.labels, cells.groups, cells.n_classes, cells.n_groups + 1)
        codes = np.arange(with_unknown_group.n_groups)
        is_known = codes < cells.n_groups
        return cls(
            name="group",
            groups=list(map(str, codes[:-1])),
            cells=with_unknown_group,
            is_large_group=is_known,
            is_large_cell=np.tile(is_known, (cells.n_classes, 1)),
        )

    def __getitem__(self, rows: np.ndarray) -> "Attribute":
        """Select rows by a mask or by indices. Large groups and cells stay marked as large."""
        units = None if self.units is None else self.units[rows]
        return replace(self, cells=self.cells[rows], units=units)

    @property
    def groups_with_rows(self) -> np.ndarray:
        """The codes of the known groups that have rows, including tiny ones."""
        return np.flatnonzero(self.cells.sizes.sum(axis=0)[:-1])

    @property
    def in_large_group(self) -> np.ndarray:
        """A mask of the rows whose group is large."""
        return self.is_large_group[self.cells.groups]

    @property
    def has_two_groups(self) -> bool:
        """Whether two or more large groups have rows. Tiny and unknown groups do not count.

        With fewer, a debiasing method has no groups to make equal.
        """
        return bool(np.count_nonzero(self.cells.sizes.sum(axis=0) * self.is_large_group) > 1)

    def large_group_cells(self) -> Cells:
        """Return the cells of only the rows in large groups, with those groups numbered from 0."""
        return self.cells[self.in_large_group].without_absent_groups()

    def rates(self, hits: np.ndarray) -> np.ndarray:
        """Return the share of each cell's rows that the mask `hits` marks, as classes × groups.

        It is NaN where a cell is empty or not large.
        """
        return divide_or_nan(self.cells.totals(hits), self.large_cell_sizes)

    @property
    def large_cell_sizes(self) -> np.ndarray:
        """The number of rows in each large cell, and 0 for the others, as classes × groups."""
        return self.cells.sizes * self.is_large_cell

    def balancing_weights(self) -> np.ndarray:
        """Return the row weights that give a class's large cells equal totals, as classes × groups.

        Each is the mean size of those cells divided by the cell's own size. Other cells get 1.
        """
        sizes = self.large_cell_sizes
        mean_size_by_class = divide_or_nan(sizes.sum(axis=1), np.count_nonzero(sizes, axis=1))
        return np.nan_to_num(divide_or_nan(mean_size_by_class[:, None], sizes), nan=1)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, and give NaN with no warning where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
