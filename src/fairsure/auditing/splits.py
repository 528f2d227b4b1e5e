"""Which of an audited model's rows may be used for what."""

from dataclasses import dataclass, replace

import pandas as pd

from fairsure.auditing.pairing import same_rows
from fairsure.auditing.predictions import Predictions
from fairsure.common.errors import FairsureError
from fairsure.data import splits
from fairsure.data.groups import UNIT, joint_groups
from fairsure.data.splitter import AUDIT_SHARES, split_for_audit
from fairsure.data.times import TIME


@dataclass(frozen=True)
class Assigned:
    models: list[Predictions]
    notes: list[str]
    are_alike: bool  # whether the validation and calibration rows are one random sample, cut


def assign_splits(models: list[Predictions], target: bool, min_group: int) -> Assigned:
    """Rows with no split are test rows. A target also needs validation and calibration rows."""
    if not (alike := same_rows(models)) and target:
        raise FairsureError(
            "For a goal every model must list the same rows, with the same splits, by id or in "
            "the same order. Otherwise rows that choose one model could calibrate another."
        )
    if alike and (counted := next((model for model in models if UNIT in model.rows), None)):
        models = [
            replace(model, rows=model.rows.assign(**{UNIT: counted.rows[UNIT]})) for model in models
        ]
    done: list[Predictions] = []
    for model in models:
        if alike and done:
            done.append(replace(model, rows=done[0].rows.assign(ood_set=model.rows["ood_set"])))
            continue
        rows = model.rows.assign(split=model.rows["split"].astype(object).replace("all", "test"))
        if not (rows["split"] == "test").any():
            raise FairsureError(f"The model {model.model!r} has no test rows.")
        rows["split"] = pd.Categorical(split_for_audit(rows) if target else rows["split"])
        rows["group"] = joint_groups(rows, min_group)
        done.append(replace(model, rows=splits.with_eval_splits(rows, min_group, seed=0)))
    given, drawn = models[0].rows["split"].value_counts(), done[0].rows["split"].value_counts()
    new = [name for name in AUDIT_SHARES if name in drawn and not given.get(name)]
    source = "validation" if given.get("validation") else "test"
    how = "by time" if TIME in models[0].rows else "at random"
    taken = " and ".join(f"{drawn[name]:,} for {name}" for name in new)
    note = f"For the goals, some of the {source} rows were held out {how}: {taken}."
    return Assigned(
        done, [note] if new else [], "calibration" in new and TIME not in models[0].rows
    )
