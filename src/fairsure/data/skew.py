"""This module subsamples a data set to control how strongly its classes are tied to its groups.

Each class has a *usual group*, the one that is most over-represented in it. The *skew* is the share
of each class's rows that belong to its usual group, and the other groups share the rest equally. A
*sweep* repeats an experiment at several skews. No row is drawn twice, and the classes keep the
shares that they have in training.

A *cell* is the rows of one class in one group. A group or cell is *tiny* if it has too few rows to
be compared. The *balanced* sets are subsamples of the validation and test rows in which each class
has equally many rows of each group. The *imbalanced* sets are the ones that get the skew.

`attribute_of(rows)` sorts one split's rows into cells. Its result has the `groups`' names, the mask
`is_large_group` of those that are not tiny, and `cells.sizes`, the row counts as classes × groups.
`short_list` joins the first few names for a message.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.groups import MIN_CELL, RARE_GROUP, attribute_of

RESAMPLED = ("train", "validation", "test")  # The rows of any other split are all kept.


def usual_groups(sizes: np.ndarray) -> np.ndarray:
    """Return the index of each class's usual group, given the row counts as classes × groups.

    It is the group whose share of the class is furthest above its share of all rows. Taking the
    largest group would not do: that can be the same in every class, and would then tie no class to
    a group. Where the rows have no skew at all, the classes take the groups in turn.
    """
    class_indices, group_indices = np.indices(sizes.shape)
    # This is the difference of the two shares, times the class's size and the total size. That
    # keeps it a whole number, so that ties are exact.
    excess = sizes * sizes.sum() - np.outer(sizes.sum(axis=1), sizes.sum(axis=0))
    wins_ties = group_indices == class_indices % sizes.shape[1]
    return (2 * excess + wins_ties).argmax(axis=1)  # Doubling lets the added 1 break only ties.


def cell_sizes(
    class_sizes: np.ndarray, usual: np.ndarray, group_count: int, skew: float
) -> np.ndarray:
    """Divide each class's rows among the groups at this skew, as whole numbers, classes × groups.

    `usual` has the index of each class's usual group. The other groups get equal numbers, except
    that the first ones get one more where the rows do not divide evenly.
    """
    usual_sizes = np.rint(skew * class_sizes).astype(int)
    other_count = group_count - 1
    # Adding k − 1, ..., 1, 0 before a floor division by k gives k parts that add up exactly.
    offsets = np.arange(other_count)[::-1]
    other_sizes = ((class_sizes - usual_sizes)[:, None] + offsets) // other_count
    return np.array(
        [
            np.insert(sizes, usual_group, usual_size)
            for sizes, usual_group, usual_size in zip(other_sizes, usual, usual_sizes, strict=True)
        ]
    )


@dataclass(frozen=True)
class Sweep:
    """Draws the rows for each skew of a sweep.

    Attributes:
        rows: All the rows, with the columns "split", "label" (the class), "group", and "balanced",
            which says whether a row is in a balanced set. Tiny groups are already marked.
        skews: All the skews of the sweep, which together limit the size of the training set.
        min_group: The number of rows below which a group is tiny.
        seed: The seed of the draw.
    """

    rows: pd.DataFrame
    skews: Sequence[float]
    min_group: int
    seed: int

    @cached_property
    def groups(self) -> list[str]:
        """The names of the groups to draw from, which are tiny in neither training nor test.

        `RARE_GROUP` is left out, since it only pools rare combinations of several group columns,
        such as sex and race. At least two groups must remain. "skews", in the error, is the user's
        setting for the sweep.
        """
        train = attribute_of(self._rows_in("train"))
        test = attribute_of(self._rows_in("test"))
        large_codes = np.flatnonzero(train.is_large_group & test.is_large_group)
        names = [train.groups[code] for code in large_codes if train.groups[code] != RARE_GROUP]
        if len(names) < 2:
            raise FairsureError(
                f"skews needs two groups with {self.min_group} or more rows in both training and "
                f"test. The training rows are {self._describe_cells('train', train.groups)}; the "
                f"test rows are {self._describe_cells('test', test.groups)}."
            )
        return names

    @property
    def usual(self) -> dict[str, str]:
        """The name of each class's usual group, judged by the training rows."""
        sizes = self._available_sizes("train", self.groups)
        return dict(zip(sizes.index, sizes.columns[usual_groups(sizes.to_numpy())], strict=True))

    def at(self, skew: float) -> pd.DataFrame:
        """Return the rows for one skew, in their original order and with their original index.

        The column "imbalanced" marks the rows that were drawn. The balanced sets stay whole, so
        their rows are returned even if they were not drawn.
        """
        # Each cell gives up its rows in the same order at every skew, with those of the balanced
        # sets first, so that the skews share as many rows as they can.
        queue = self.rows.sample(frac=1, random_state=self.seed)
        queue = queue.sort_values("balanced", ascending=False, kind="stable")
        drawn = self.rows.index[~self.rows["split"].isin(RESAMPLED)]
        for split in RESAMPLED:
            target_by_cell = self._target_sizes(split, skew).stack()
            split_queue = queue[queue["split"] == split]
            row_cells = pd.MultiIndex.from_frame(split_queue[["label", "group"]].astype(object))
            # A row whose group is not drawn from has the target NaN, which no rank is below.
            row_targets = target_by_cell.reindex(row_cells).to_numpy(float)
            by_cell = split_queue.groupby(["label", "group"], observed=True, dropna=False)
            rank_in_cell = by_cell.cumcount().to_numpy()
            drawn = drawn.append(split_queue.index[rank_in_cell < row_targets])
        marked = self.rows.assign(imbalanced=self.rows.index.isin(drawn))
        return marked.query("imbalanced or balanced")

    def _rows_in(self, split: str) -> pd.DataFrame:
        """Return the rows of one split, such as "train"."""
        return self.rows[self.rows["split"] == split]

    def _available_sizes(self, split: str, groups: list[str]) -> pd.DataFrame:
        """Count a split's rows in each cell, as a table of classes × the given groups."""
        grouping = attribute_of(self._rows_in(split))
        known_sizes = grouping.cells.sizes[:, :-1]  # The last column is for rows of unknown group.
        class_names = self.rows["label"].cat.categories
        return pd.DataFrame(known_sizes, index=class_names, columns=grouping.groups)[groups]

    def _target_sizes(self, split: str, skew: float) -> pd.DataFrame:
        """Return how many rows to draw from each cell of a split, as a table of classes × groups.

        Every class gets its training size times one common factor, which is the largest that the
        scarcest cell allows. For training, the factor must be possible at every skew of the sweep,
        so that the size is the same at all. A validation or test set is as large as this one skew
        allows.
        """
        training = self._available_sizes("train", self.groups)
        available = self._available_sizes(split, self.groups).to_numpy()
        group_count = len(self.groups)
        usual = usual_groups(training.to_numpy())
        is_usual = np.eye(group_count, dtype=bool)[usual]  # classes × groups
        training_class_sizes = training.to_numpy().sum(axis=1)
        limiting_skews = self.skews if split == "train" else [skew]
        factors = []
        for limiting_skew in limiting_skews:
            shares = np.where(is_usual, limiting_skew, (1 - limiting_skew) / (group_count - 1))
            factors.append((available / shares / training_class_sizes.clip(1)[:, None]).min())
        # The 1e-9 keeps a rounding error from taking a whole number down by one.
        class_sizes = np.floor(min(factors) * training_class_sizes + 1e-9).astype(int)
        sizes = cell_sizes(class_sizes, usual, group_count, skew)
        targets = pd.DataFrame(sizes, index=training.index, columns=training.columns)
        self._refuse_too_few(targets, split, skew)
        return targets

    def _refuse_too_few(self, targets: pd.DataFrame, split: str, skew: float) -> None:
        """Raise an error if these sizes, as classes × groups, would make a cell or group tiny.

        The fairness metrics leave out tiny cells and groups, so they would then measure other cells
        at this skew than at the others. A cell is tiny below `MIN_CELL` rows, or below `min_group`
        if that is less. In the validation set, a cell needs only one row.
        """
        min_group = 0 if split == "validation" else self.min_group
        min_cell = max(1, min(min_group, MIN_CELL))
        cell_targets = targets.stack()
        group_targets = targets.sum()
        if cell_targets.min() < min_cell:
            scarcest = " / ".join(cell_targets.idxmin())
            size = cell_targets.min()
            needed = min_cell
        elif group_targets.min() < min_group:
            scarcest = group_targets.idxmin()
            size = group_targets.min()
            needed = min_group
        else:
            return
        available = self._available_sizes(split, self.groups).stack()
        if available.min() == 0:  # An empty cell makes every target 0, so it is the one to name.
            scarcest = " / ".join(available.idxmin())
        at_every_skew = " at every skew" if split == "train" and len(self.skews) > 1 else ""
        raise FairsureError(
            f"The {split} rows cannot supply the skew {skew:g}. They allow {cell_targets.sum():,} "
            f"rows{at_every_skew}, of which {scarcest} would get {size} and needs {needed}. They "
            f"are {self._describe_cells(split, self.groups)}. Choose skews nearer to the rows' "
            "own, or merge the smallest classes or groups."
        )

    def _describe_cells(self, split: str, groups: list[str]) -> str:
        """List a split's 24 smallest cells for a message, each as in "nurse / male (12)"."""
        sizes = self._available_sizes(split, groups).stack().sort_values(kind="stable")
        cells = (f"{label} / {group} ({size:,})" for (label, group), size in sizes.items())
        return short_list(cells, 24)
