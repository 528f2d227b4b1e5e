"""The test results of every grid point, kept apart from the study's own."""

import json

import pandas as pd

from fairsure.notes import UNSOUND
from fairsure.results.gather import Results
from fairsure.results.lineage import record_of
from fairsure.stages.task import Task


def run(task: Task) -> None:
    parts, split = [], task.eval_split
    for folder in task.inputs("points"):
        record, metrics = record_of(folder), Results.load([folder])["metrics"]
        flagged = any(
            note.kind in UNSOUND
            and note.eval_split in (None, split)
            and record.tags.tags.items() <= note.tags.items()
            for job in record.lineage.values()
            for note in job.notes
        )
        headline = metrics["metric"].isin(["accuracy", "fairness", "rc_auc"])
        headline &= metrics["attribute"].isna()
        part = metrics[headline & (metrics["eval_split"] == split)]
        parts.append(part.assign(point=json.dumps(record.tags.point or {}), flagged=flagged))
    task.write_results(
        sweep=pd.concat(parts).drop(columns=["ood_set", "attribute", "group", "label"])
    )
