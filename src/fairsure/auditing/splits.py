"""Which of an audited model's rows may be used for what."""

from dataclasses import dataclass, replace

import pandas as pd

from fairsure.auditing.predictions import Predictions, same_rows
from fairsure.common.errors import FairsureError
from fairsure.data import splits
from fairsure.data.groups import UNIT, joint_groups, mark_tiny
from fairsure.data.splits import TIME
from fairsure.data.splitter import AUDIT_SHARES, split_for_audit


@dataclass(frozen=True)
class GoalSplits:
    """The rows that all the models share, with the splits that a goal needs."""

    rows: pd.DataFrame
    note: str | None
    can_pool_validation_rows: (
        bool  # whether the validation and calibration rows are one random sample, cut
    )


def as_given(models: list[Predictions], min_group: int) -> list[Predictions]:
    """For the tables. Rows with no split are test rows."""
    counted = next((model for model in models if UNIT in model.rows), None)
    units = {UNIT: counted.rows[UNIT]} if counted and same_rows(models) else {}
    done = []
    for model in models:
        split = model.rows["split"].astype(object).replace("all", "test")
        if not (split == "test").any():
            raise FairsureError(f"The model {model.model!r} has no test rows.")
        rows = model.rows.assign(split=pd.Categorical(split), **units)
        rows["group"] = joint_groups(rows, min_group)
        done.append(replace(model, rows=splits.with_eval_splits(rows, min_group, seed=0)))
    return done


def dealt_for_goals(models: list[Predictions], min_group: int) -> GoalSplits:
    if not same_rows(models):
        raise FairsureError(
            "For a goal every model must list the same rows, with the same splits, by id or in "
            "the same order. Otherwise rows that choose one model could calibrate another."
        )
    given = models[0].rows
    rows = mark_tiny(given.assign(split=pd.Categorical(split_for_audit(given))), min_group)
    before, sizes = given["split"].value_counts(), rows["split"].value_counts()
    new = [name for name in AUDIT_SHARES if name in sizes and name not in before]
    source = "validation" if "validation" in before else "test"
    note = (
        f"For the goals, some of the {source} rows were "
        f"held out {'by time' if TIME in rows else 'at random'}: "
        f"{' and '.join(f'{sizes[name]:,} for {name}' for name in new)}. The tables of the models "
        "themselves still use them."
    )
    return GoalSplits(rows, note if new else None, "calibration" in new and TIME not in rows)
