"""This module decides which of an audited model's rows are used for what.

The models are measured on the splits that the user gave. A *goal* is a guarantee, such as a limit
on the error rate, for a *policy* that sends uncertain rows to human review. The policy is chosen on
validation rows and *certified* (its goals are proved statistically) on separate calibration rows,
so those are held out here if the user gave none.

A *unit* is a set of rows that are not independent, such as one patient's. A demographic group is
marked as *tiny* if it has fewer than `min_group` rows in a split, and is then not compared with the
others.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`name` and its `rows`, as a data frame. Its columns `UNIT` and `TIME`, where it has them, hold each
row's unit and time. `have_same_rows` says whether models list the same examples, with the same
splits, in the same order.
"""

from dataclasses import dataclass, replace

import pandas as pd

from fairsure.auditing.predictions import Predictions, have_same_rows
from fairsure.common.errors import FairsureError
from fairsure.data.groups import UNIT, joint_groups, mark_tiny
from fairsure.data.splits import TIME, with_eval_splits
from fairsure.data.splitter import AUDIT_SHARES, split_for_audit


@dataclass(frozen=True)
class GoalSplits:
    """The rows that all the models share, divided into the splits that a goal needs."""

    rows: pd.DataFrame
    warning: str | None  # It tells the user which rows were held out, if any were.
    # Whether the validation and calibration rows are two parts of one random sample. If so, and
    # there is only one policy to choose from, both may serve to certify it.
    can_pool_validation_rows: bool


def prepare_for_measuring(models: list[Predictions], min_group: int) -> list[Predictions]:
    """Add the columns that measuring needs to each model's rows, and keep the user's splits.

    Rows that came with no split, which are marked "all", become test rows. The column "group" gets
    each row's combination of groups, such as its sex and its age group together. `joint_groups`
    computes that, and merges rare combinations into one. `with_eval_splits` adds columns that mark
    the rows of tiny groups, and those of a random subsample, drawn with `seed`, that has equally
    large groups in each class. If all the models have the same rows, they all get the units of the
    first model that has any.
    """
    first_with_units = next((model for model in models if UNIT in model.rows), None)
    shared_units = {}
    if first_with_units and have_same_rows(models):
        shared_units[UNIT] = first_with_units.rows[UNIT]
    prepared = []
    for model in models:
        split = model.rows["split"].astype(object).replace("all", "test")
        if not (split == "test").any():
            raise FairsureError(f"The model {model.name!r} has no test rows.")
        rows = model.rows.assign(split=pd.Categorical(split), **shared_units)
        rows["group"] = joint_groups(rows, min_group)
        prepared.append(replace(model, rows=with_eval_splits(rows, min_group, seed=0)))
    return prepared


def split_for_goals(models: list[Predictions], min_group: int) -> GoalSplits:
    """Hold out whichever of the validation and calibration splits the user did not give.

    They are taken from the validation rows if there are any, and else from the test rows. That is
    done at random, or by time if the rows have one. `split_for_audit` does so, and returns each
    row's new split. `mark_tiny` then marks the tiny groups anew.
    """
    if not have_same_rows(models):
        raise FairsureError(
            "For a goal every model must list the same rows, with the same splits, by id or in "
            "the same order. Otherwise rows that choose one model could calibrate another."
        )
    original = models[0].rows
    rows = mark_tiny(original.assign(split=pd.Categorical(split_for_audit(original))), min_group)
    old_sizes = original["split"].value_counts()
    new_sizes = rows["split"].value_counts()
    # The keys of `AUDIT_SHARES` are "validation" and "calibration".
    new_splits = [split for split in AUDIT_SHARES if split in new_sizes and split not in old_sizes]
    is_by_time = TIME in rows
    warning = None
    if new_splits:
        source_split = "validation" if "validation" in old_sizes else "test"
        counts = " and ".join(f"{new_sizes[split]:,} for {split}" for split in new_splits)
        warning = (
            f"For the goals, some of the {source_split} rows were held out "
            f"{'by time' if is_by_time else 'at random'}: {counts}. The tables of the models "
            "themselves still use them."
        )
    return GoalSplits(
        rows=rows,
        warning=warning,
        can_pool_validation_rows="calibration" in new_splits and not is_by_time,
    )
