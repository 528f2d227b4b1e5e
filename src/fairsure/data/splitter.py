"""This module assigns rows to the splits that the user has not given.

A *study* trains models, an *audit* analyses an existing model's predictions, and the *estimator* is
the scikit-learn wrapper `SelectiveClassifier`. They start from different rows, so each has its own
function and shares. The seed that a model is trained with plays no part.

*Calibration* rows are used to compute a *guarantee*, which is a confidence bound on each group's
error rate. *Reweighting* rows are validation rows that are set aside to refit a network's last
layer on. A *cell* is the rows of one class in one demographic group.

`rows` is a frame whose column "split" has the split that the user gave, or "all" for none. It may
have a column "unit" (`UNIT`), which codes sets of rows that are not independent, such as one
patient's. Whole units are then assigned, and shares are of units. It may also have a column "time"
(`TIME`). The latest rows then go to the test set, the next latest to calibration, and the next to
validation.
"""

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.groups import UNIT, attribute_of, lacks_training_groups
from fairsure.data.splits import FITTING, REWEIGHTING, TIME

STUDY_HELD_OUT_SHARE = 0.15  # A study takes this share of each cell to test, and again to validate.
MIN_CELL_SIZE_TO_HOLD_OUT = 3  # A cell of this size still gives one row to each of three splits.
LATEST_SPLIT_FIRST = ["test", "calibration", "validation"]  # the order of a study's splits by time
# These shares are held out for a debiasing method that refits the last layer on unseen rows.
REFIT_SHARE_OF_TRAINING = 0.2
REFIT_SHARE_OF_VALIDATION = 0.5
# An audit with no validation rows takes these shares of its test rows.
AUDIT_SHARES = {"validation": 0.25, "calibration": 0.35}
# An audit that has validation rows takes this share of them instead.
AUDIT_SHARES_OF_VALIDATION = {"calibration": 0.5}
# An audit with no calibration rows sets its prediction sets on this share of the test rows.
SETS_SHARE_OF_TEST = 0.5
NO_VALIDATION_GROUPS_MESSAGE = (
    "No training row has a group, and there are no validation rows. Models are chosen by their "
    "fairness on those, so mark some rows that have groups as validation, or give --validation."
)


class _Assignment:
    """The split of each unit, which starts as the user gave it and changes as units are moved.

    Without a "unit" column, each row is a unit. A unit whose rows the user put in several splits,
    as can happen with copies of a row, is treated as a separate unit in each.

    Attributes:
        rows: The frame of all rows.
        unit_of_row: For each row, the position of its unit in the next two attributes.
        first_rows: The first row of each unit. Its time, if any, is that of the unit's latest row.
        splits: The name of each unit's present split.
    """

    def __init__(self, rows: pd.DataFrame) -> None:
        """Find the units of the rows, and start each in the split that its rows have."""
        self.rows = rows
        self.first_rows = rows
        self.unit_of_row = np.arange(len(rows))
        if UNIT in rows:
            units = rows.groupby([UNIT, "split"], sort=False, observed=True)
            self.unit_of_row = units.ngroup().to_numpy()
            if TIME in rows:
                rows = rows.assign(**{TIME: units[TIME].transform("max")})
            self.first_rows = rows[units.cumcount().to_numpy() == 0]
        self.splits = self.first_rows["split"].to_numpy(object, copy=True)

    def units_in(self, split: str) -> np.ndarray:
        """Return the positions of the units that are now in this split."""
        return np.flatnonzero(self.splits == split)

    def move(self, shuffled: np.ndarray, sizes: dict[str, int], latest_first: bool = True) -> None:
        """Give each split in `sizes`, in turn, so many units from the front of `shuffled`.

        `sizes` maps split names to numbers of units, and `shuffled` has the positions of units in
        random order. If the rows have times, it is first sorted by time (descending with
        `latest_first`), so that the random order only breaks ties.
        """
        if TIME in self.rows:
            times = self.first_rows[TIME].to_numpy()[shuffled]
            shuffled = shuffled[np.argsort(-times if latest_first else times, kind="stable")]
        for split, size in sizes.items():
            self.splits[shuffled[:size]] = split
            shuffled = shuffled[size:]

    def move_share(
        self,
        source: str,
        target: str,
        share: float,
        rng: np.random.Generator,
        latest_first: bool = True,
    ) -> None:
        """Move a share of the units in the `source` split to the `target` split.

        They are a simple random sample or, if the rows have times, the latest units with
        `latest_first` and the earliest without.
        """
        candidates = self.units_in(source)
        size = round(share * len(candidates))
        self.move(rng.permutation(candidates), {target: size}, latest_first)

    def row_splits(self) -> np.ndarray:
        """Return the name of each row's split.

        A calibration row whose unit also has rows that fit or choose the model is not independent
        of that model. No guarantee could rest on it, so it joins the split of those rows.
        """
        splits = self.splits[self.unit_of_row]
        if UNIT in self.rows:
            units = self.rows[UNIT].to_numpy()
            for split in (*FITTING, "validation"):  # training, reweighting and validation
                shares_unit = np.isin(units, units[splits == split])
                splits[(splits == "calibration") & shares_unit] = split
        return splits


def split_for_study(
    rows: pd.DataFrame, seed: int, calibration_share: float, reweighting: bool = False
) -> np.ndarray:
    """Return each row's split for a study, keeping the given splits and drawing the missing ones.

    The missing splits are drawn from the training rows, and `calibration_share` is a share of those
    that remain after the test and validation rows. If no training row has a known group
    (`lacks_training_groups`), the calibration rows come from the validation rows instead, since a
    guarantee needs groups. `reweighting` says whether to set reweighting rows aside.
    """
    assignment = _Assignment(rows)
    rng = np.random.default_rng(seed)
    missing_splits = [split for split in ("test", "validation") if split not in assignment.splits]
    if "all" in assignment.splits:
        assignment.splits[:] = "train"
    else:
        for split in ("train", "test"):
            if split not in assignment.splits:
                raise FairsureError(f"The splits given have no {split} rows.")
    if "calibration" in assignment.splits:
        calibration_share = 0.0
    if not lacks_training_groups(rows):
        _take_from_training(assignment, missing_splits, calibration_share, rng)
    elif missing_splits:
        raise FairsureError(NO_VALIDATION_GROUPS_MESSAGE)
    else:
        assignment.move_share("validation", "calibration", calibration_share, rng)
    if reweighting:
        # A separate random stream keeps this draw from depending on how many numbers were drawn
        # above, which differs with and without training groups.
        reweighting_rng = np.random.default_rng([seed, 2])
        # If the rows have times, the earliest validation rows are taken, so that the model is still
        # chosen on rows that come after all those that fit it.
        assignment.move_share(
            "validation",
            REWEIGHTING,
            REFIT_SHARE_OF_VALIDATION,
            reweighting_rng,
            latest_first=False,
        )
    return assignment.row_splits()


def _take_from_training(
    assignment: _Assignment,
    missing_splits: list[str],
    calibration_share: float,
    rng: np.random.Generator,
) -> None:
    """Move training units to each missing split (test, validation or both), and to calibration.

    If the rows have times, the latest are taken. Otherwise the test and validation units are a
    sample that is stratified by cell. The calibration units are a simple random sample of the rest,
    because the guarantee assumes one.
    """
    training_units = assignment.units_in("train")
    if TIME in assignment.rows:
        sizes = dict.fromkeys(missing_splits, round(STUDY_HELD_OUT_SHARE * len(training_units)))
        remaining_count = len(training_units) - sum(sizes.values())
        sizes["calibration"] = round(calibration_share * remaining_count)
        ordered_sizes = {split: sizes[split] for split in LATEST_SPLIT_FIRST if split in sizes}
        assignment.move(rng.permutation(training_units), ordered_sizes)
        return
    # This sorts the units into cells by the columns "label" and "group" of their first rows.
    # `members` gives, for each cell, the positions of its units within `training_units`.
    cells = attribute_of(assignment.first_rows.iloc[training_units]).cells
    for positions_in_cell in cells.members().values():
        cell_units = training_units[positions_in_cell]
        size = round(STUDY_HELD_OUT_SHARE * len(cell_units))
        if len(cell_units) >= MIN_CELL_SIZE_TO_HOLD_OUT:
            size = max(size, 1)
        assignment.move(rng.permutation(cell_units), dict.fromkeys(missing_splits, size))
    assignment.move_share("train", "calibration", calibration_share, rng)


def rows_held_out_for_refit(train: pd.DataFrame) -> np.ndarray:
    """Return a mask of the training rows to withhold from a network, to refit its last layer on.

    Some methods for treating the groups more equally refit that layer on rows that the network has
    not seen. The seed is fixed, so that training and refitting each work out the same rows.
    """
    assignment = _Assignment(train.assign(split="train"))
    assignment.move_share("train", "held_out", REFIT_SHARE_OF_TRAINING, np.random.default_rng(0))
    return assignment.row_splits() == "held_out"


def split_for_audit(rows: pd.DataFrame, shares: dict[str, float] = AUDIT_SHARES) -> np.ndarray:
    """Return each row's split for an audit, adding the missing splits that a guarantee needs.

    If there are validation rows, the calibration rows are taken from them. Otherwise each split in
    `shares` takes its share of the test rows. The seed is fixed, so that the draw depends on the
    rows' positions, and never on their labels or predictions. The "goals", in the error, are the
    guarantees that the user asked for.
    """
    assignment = _Assignment(rows)
    source = "test"
    if "validation" in assignment.splits:
        source = "validation"
        shares = AUDIT_SHARES_OF_VALIDATION
    candidates = assignment.units_in(source)
    sizes = {
        split: round(share * len(candidates))
        for split, share in shares.items()
        if split not in assignment.splits
    }
    if not all(sizes.values()):
        raise FairsureError(
            f"{len(candidates)} {source} rows are too few to hold any out for the goals."
        )
    # With times, the test rows must stay the latest, and calibration must follow validation.
    shuffled = np.random.default_rng(0).permutation(candidates)
    assignment.move(shuffled, sizes, latest_first=source == "validation")
    return assignment.row_splits()


def rows_held_out_for_sets(test: pd.DataFrame) -> np.ndarray:
    """Return a mask of the test rows on which an audit calibrates prediction sets.

    They are half of the units, drawn with a fixed seed, or the earlier half if the rows have times.
    """
    assignment = _Assignment(test.assign(split="test"))
    rng = np.random.default_rng(0)
    assignment.move_share("test", "calibration", SETS_SHARE_OF_TEST, rng, latest_first=False)
    return assignment.row_splits() == "calibration"


def split_for_estimator(
    rows: pd.DataFrame, shares: dict[str, float], rng: np.random.RandomState
) -> np.ndarray:
    """Return each row's split for the estimator. Rows that `shares` leaves over are for training.

    `shares` maps the name of each held-out split to its share of the units. The splits are simple
    random samples, as the guarantee assumes. If the rows have times, the last split in `shares`
    gets the latest rows, and the one before it the next latest.
    """
    assignment = _Assignment(rows.assign(split="train"))
    unit_count = len(assignment.splits)
    # Rounding the running total makes shares that add up to 1 use every unit.
    cumulative_sizes = np.rint(unit_count * np.cumsum(list(shares.values()))).astype(int)
    sizes = dict(zip(shares, np.diff(cumulative_sizes, prepend=0), strict=True))
    if not all(sizes.values()):
        raise FairsureError(f"{unit_count} samples are too few to hold any out.")
    if TIME in rows:
        sizes = dict(reversed(sizes.items()))
    random_ranks = rng.permutation(unit_count)
    assignment.move(random_ranks.argsort(), sizes)
    return assignment.row_splits()
