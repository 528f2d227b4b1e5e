"""Which of an audited model's rows may be used for what."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.auditing.pairing import same_rows
from fairsure.auditing.predictions import Predictions
from fairsure.data import splits
from fairsure.data.groups import joint_groups
from fairsure.errors import FairsureError

# With a target and nothing but test rows: the shares that choose and that calibrate.
CHOOSE, CALIBRATE = 0.25, 0.35


def assign_splits(
    models: list[Predictions], target: bool, min_group: int
) -> tuple[list[Predictions], list[str]]:
    """Rows with no split are test rows. A target also needs validation and calibration rows."""
    if target and not same_rows(models):
        raise FairsureError(
            "For a goal every model must list the same rows, with the same splits, by id or in "
            "the same order. Otherwise rows that choose one model could calibrate another."
        )
    done, notes = [], []
    for model in models:
        split = model.rows["split"].to_numpy(object, copy=True)
        split[split == "all"] = "test"
        if "test" not in split:
            raise FairsureError(f"The model {model.model!r} has no test rows.")
        if target and (note := _hold_out(split)):
            notes = [note]
        rows = model.rows.assign(split=pd.Categorical(split))
        rows["group"] = joint_groups(rows, min_group)
        done.append(replace(model, rows=splits.with_eval_splits(rows, min_group, seed=0)))
    return done, notes


def _hold_out(split: np.ndarray) -> str | None:
    """Draw the missing splits at random, by position, and say what was done."""
    if "validation" in split and "calibration" in split:
        return None
    source, shares = "test", {"validation": CHOOSE, "calibration": CALIBRATE}
    if "validation" in split:
        source, shares = "validation", {"calibration": 0.5}
    elif "calibration" in split:
        del shares["calibration"]
    pool = np.random.default_rng(0).permutation(np.flatnonzero(split == source))
    *pieces, _ = np.split(pool, np.cumsum([round(share * len(pool)) for share in shares.values()]))
    if not all(map(len, pieces)):
        raise FairsureError(f"{len(pool)} {source} rows are too few to hold any out for the goals.")
    for name, piece in zip(shares, pieces, strict=True):
        split[piece] = name
    taken = " and ".join(
        f"{len(piece):,} for {name}" for name, piece in zip(shares, pieces, strict=True)
    )
    return (
        f"For the goals, some of the {len(pool):,} {source} rows were held out at random: {taken}."
    )
