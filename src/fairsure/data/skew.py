"""Drawing rows so that in each class its usual group has a given share: the skew.

The other groups share the rest equally. No row is drawn twice, and the classes keep the shares
that they have in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.groups import MIN_CELL, RARE, attribute_of

RESAMPLED = ("train", "validation", "test")


def usual_groups(sizes: np.ndarray) -> np.ndarray:
    """For each class, the group whose share of it is furthest above its share of all rows.

    The largest group can be the same in every class, and would then tie no class to a group.
    Where the rows have no skew at all, the classes take the groups in turn.
    """
    classes, groups = np.indices(sizes.shape)
    excess = sizes * sizes.sum() - np.outer(sizes.sum(axis=1), sizes.sum(axis=0))  # whole numbers
    return (2 * excess + (groups == classes % sizes.shape[1])).argmax(axis=1)


def cell_sizes(class_sizes: np.ndarray, usual: np.ndarray, groups: int, skew: float) -> np.ndarray:
    """Classes × groups, in whole rows that add up to the classes' sizes."""
    own = np.rint(skew * class_sizes).astype(int)
    others = (class_sizes - own)[:, None] + np.arange(groups - 1)[::-1]
    return np.array(
        [np.insert(*cell) for cell in zip(others // (groups - 1), usual, own, strict=True)]
    )


@dataclass(frozen=True)
class Sweep:
    """The rows of every point of a sweep over these skews."""

    rows: pd.DataFrame  # as prepared
    skews: Sequence[float]
    min_group: int
    seed: int

    @cached_property
    def groups(self) -> list[str]:
        """Those that count in both training and test."""
        train, test = (attribute_of(self._split(split)) for split in ("train", "test"))
        counted = np.flatnonzero(train.is_large_group & test.is_large_group)
        found = [train.groups[code] for code in counted if train.groups[code] != RARE]
        if len(found) < 2:
            raise FairsureError(
                f"skews needs two groups with {self.min_group} or more rows in both training and "
                f"test. The training rows are {self._counts('train', train.groups)}; the test "
                f"rows are {self._counts('test', test.groups)}."
            )
        return found

    @property
    def usual(self) -> dict[str, str]:
        """By class."""
        train = self._supply("train", self.groups)
        return dict(zip(train.index, train.columns[usual_groups(train.to_numpy())], strict=True))

    def at(self, skew: float) -> pd.DataFrame:
        """A point's rows, in their order and with their index. The balanced sets stay whole."""
        rows = self.rows
        # Each cell gives its rows in one order, so that the points differ as little as they can.
        queue = rows.sample(frac=1, random_state=self.seed)
        queue = queue.sort_values("balanced", ascending=False, kind="stable")
        drawn = rows.index[~rows["split"].isin(RESAMPLED)]
        for split in RESAMPLED:
            wanted = self._wanted(split, skew).stack()
            own = queue[queue["split"] == split]
            sizes = wanted.reindex(pd.MultiIndex.from_frame(own[["label", "group"]].astype(object)))
            turns = own.groupby(["label", "group"], observed=True, dropna=False).cumcount()
            drawn = drawn.append(own.index[turns.to_numpy() < sizes.to_numpy(float)])
        return rows.assign(imbalanced=rows.index.isin(drawn)).query("imbalanced or balanced")

    def _split(self, split: str) -> pd.DataFrame:
        return self.rows[self.rows["split"] == split]

    def _supply(self, split: str, groups: list[str]) -> pd.DataFrame:
        """Classes × groups."""
        joint, classes = attribute_of(self._split(split)), self.rows["label"].cat.categories
        return pd.DataFrame(joint.cells.sizes[:, :-1], classes, joint.groups)[groups]

    def _wanted(self, split: str, skew: float) -> pd.DataFrame:
        """Training has one size at all points. An evaluation set is as large as it can be."""
        train, supply = (self._supply(name, self.groups) for name in ("train", split))
        usual, classes = usual_groups(train.to_numpy()), train.to_numpy().sum(axis=1)
        is_usual, scales = np.eye(train.shape[1], dtype=bool)[usual], []
        for point in self.skews if split == "train" else [skew]:
            shares = np.where(is_usual, point, (1 - point) / (train.shape[1] - 1))
            scales.append((supply.to_numpy() / shares / classes.clip(1)[:, None]).min())
        class_sizes = np.floor(min(scales) * classes + 1e-9).astype(int)
        sizes = cell_sizes(class_sizes, usual, train.shape[1], skew)
        wanted = pd.DataFrame(sizes, train.index, train.columns)
        self._refuse_too_few(wanted, split, skew)
        return wanted

    def _refuse_too_few(self, wanted: pd.DataFrame, split: str, skew: float) -> None:
        """A cell or group that was tiny at some points would change what fairness measures."""
        least_group = 0 if split == "validation" else self.min_group
        least_cell, cells = max(1, min(least_group, MIN_CELL)), wanted.stack()
        if cells.min() < least_cell:
            whose, size, least = " / ".join(cells.idxmin()), cells.min(), least_cell
        elif wanted.sum().min() < least_group:
            whose, size, least = wanted.sum().idxmin(), wanted.sum().min(), least_group
        else:
            return
        if (supply := self._supply(split, self.groups).stack()).min() == 0:
            whose = " / ".join(supply.idxmin())
        alike = " at every skew" * (split == "train" and len(self.skews) > 1)
        raise FairsureError(
            f"The {split} rows cannot supply the skew {skew:g}. They allow {cells.sum():,} rows"
            f"{alike}, of which {whose} would get {size} and needs {least}. They are "
            f"{self._counts(split, self.groups)}. Choose skews nearer to the rows' own, or merge "
            "the smallest classes or groups."
        )

    def _counts(self, split: str, groups: list[str]) -> str:
        cells = self._supply(split, groups).stack().sort_values(kind="stable")
        return short_list((f"{c} / {g} ({size:,})" for (c, g), size in cells.items()), 24)
