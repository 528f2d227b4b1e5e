"""Which rows train, validate, calibrate and test, where the user has not said.

A study, an audit and an estimator start from different rows, so each has its own shares. The
training seed plays no part. Whole units are dealt where the rows have any, and with a time the
latest go to the test set, then to calibration, then to validation.
"""

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.groups import UNIT, attribute_of, lacks_training_groups
from fairsure.data.splits import FITTING, REWEIGHTING, TIME

STUDY_SHARE = 0.15  # of each cell, for the test rows and again for the validation rows
REFIT_SHARES = {"train": 0.2, "validation": 0.5}  # that a post-hoc method can have held out
AUDIT_SHARES = {"validation": 0.25, "calibration": 0.35}  # where all rows are test rows
NO_GROUPS_TO_CHOOSE_BY = (
    "No training row has a group, and there are no validation rows. Models are chosen by their "
    "fairness on those, so mark some rows that have groups as validation, or give --validation."
)


class _Units:
    """What is dealt: each row, or where there are units, a unit's rows in one given split."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = self.first_rows = rows
        self.of_row = np.arange(len(rows))
        if UNIT in rows:
            units = rows.groupby([UNIT, "split"], sort=False, observed=True)
            self.of_row = units.ngroup().to_numpy()
            if TIME in rows:
                rows = rows.assign(**{TIME: units[TIME].transform("max")})
            self.first_rows = rows[units.cumcount().to_numpy() == 0]
        self.splits = self.first_rows["split"].to_numpy(object, copy=True)

    def within(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def deal(self, shuffled: np.ndarray, sizes: dict[str, int], latest: bool = True) -> None:
        """Move so many into each split, in turn. With a time, begin at the latest or earliest."""
        if TIME in self.rows:
            times = self.first_rows[TIME].to_numpy()[shuffled]
            shuffled = shuffled[np.argsort(-times if latest else times, kind="stable")]
        for name, size in sizes.items():
            self.splits[shuffled[:size]], shuffled = name, shuffled[size:]

    def draw(
        self, source: str, name: str, share: float, rng: np.random.Generator, latest: bool = True
    ) -> None:
        """Move a plain random share of one split into another."""
        pool = self.within(source)
        self.deal(rng.permutation(pool), {name: round(share * len(pool))}, latest)

    def by_row(self) -> np.ndarray:
        """A copy of a row that fits or chooses the model certifies nothing, and joins it."""
        splits = self.splits[self.of_row]
        if UNIT in self.rows:
            units = self.rows[UNIT].to_numpy()
            for name in (*FITTING, "validation"):
                splits[(splits == "calibration") & np.isin(units, units[splits == name])] = name
        return splits


def split_for_study(
    rows: pd.DataFrame, seed: int, calibration_share: float, reweighting: bool = False
) -> np.ndarray:
    """Honour the given splits, and take the missing ones from training. "all" is no split."""
    units, rng = _Units(rows), np.random.default_rng(seed)
    missing = [name for name in ("test", "validation") if name not in units.splits]
    if "all" in units.splits:
        units.splits[:] = "train"
    elif absent := [name for name in ("train", "test") if name not in units.splits]:
        raise FairsureError(f"The splits given have no {absent[0]} rows.")
    calibration_share *= "calibration" not in units.splits
    if not lacks_training_groups(rows):
        _take_from_training(units, missing, calibration_share, rng)
    elif missing:
        raise FairsureError(NO_GROUPS_TO_CHOOSE_BY)
    else:  # a guarantee is by group
        units.draw("validation", "calibration", calibration_share, rng)
    if reweighting:
        own = np.random.default_rng([seed, 2])  # the same rows, with training groups or without
        units.draw("validation", REWEIGHTING, REFIT_SHARES["validation"], own, latest=False)
    return units.by_row()


def _take_from_training(
    units: _Units, missing: list[str], calibration_share: float, rng: np.random.Generator
) -> None:
    pool = units.within("train")
    if TIME in units.rows:
        sizes = dict.fromkeys(missing, round(STUDY_SHARE * len(pool)))
        sizes["calibration"] = round(calibration_share * (len(pool) - sum(sizes.values())))
        order = [name for name in ("test", "calibration", "validation") if name in sizes]
        units.deal(rng.permutation(pool), {name: sizes[name] for name in order})
        return
    for members in attribute_of(units.first_rows.iloc[pool]).cells.members().values():
        # A cell of three rows still gets one in each split.
        size = max(round(STUDY_SHARE * len(members)), len(members) >= 3)
        units.deal(rng.permutation(pool[members]), dict.fromkeys(missing, size))
    # Not per cell: the guarantee assumes a plain random sample.
    units.draw("train", "calibration", calibration_share, rng)


def rows_held_out_for_refit(train: pd.DataFrame) -> np.ndarray:
    """Mark the training rows that the model under a post-hoc method can be kept from."""
    units = _Units(train.assign(split="train"))
    units.draw("train", "spared", REFIT_SHARES["train"], np.random.default_rng(0))
    return units.by_row() == "spared"


def split_for_audit(rows: pd.DataFrame, shares: dict[str, float] = AUDIT_SHARES) -> np.ndarray:
    """With the splits that a goal needs, which are drawn by position."""
    units = _Units(rows)
    source = "validation" if "validation" in units.splits else "test"
    shares, pool = {"calibration": 0.5} if source == "validation" else shares, units.within(source)
    missing = [name for name in shares if name not in units.splits]
    sizes = {name: round(shares[name] * len(pool)) for name in missing}
    if not all(sizes.values()):
        raise FairsureError(f"{len(pool)} {source} rows are too few to hold any out for the goals.")
    units.deal(np.random.default_rng(0).permutation(pool), sizes, latest=source == "validation")
    return units.by_row()


def split_for_estimator(
    rows: pd.DataFrame, shares: dict[str, float], rng: np.random.RandomState
) -> np.ndarray:
    """Plainly at random, as the guarantee assumes. The rows that the shares leave train."""
    units = _Units(rows.assign(split="train"))
    size = len(units.splits)
    ends = np.rint(size * np.cumsum(list(shares.values()))).astype(int)
    sizes = dict(zip(shares, np.diff(ends, prepend=0), strict=True))
    if not all(sizes.values()):
        raise FairsureError(f"{size} samples are too few to hold any out.")
    in_turn = dict(reversed(sizes.items())) if TIME in rows else sizes
    units.deal(rng.permutation(size).argsort(), in_turn)
    return units.by_row()
