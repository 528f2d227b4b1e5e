"""The test results of every grid point, kept apart from the study's own."""

import json

import pandas as pd

from fairsure.results.gather import Results
from fairsure.stages.task import Task, record_of


def run(task: Task) -> None:
    parts = []
    for folder in task.inputs("points"):
        record, split = record_of(folder), task.job.tags["eval_split"]
        tags, metrics = record["tags"], Results.load([folder])["metrics"]
        notes = [note for job in record["lineage"].values() for note in job["notes"]]
        own = [n for n in notes if n["eval_split"] in (None, split) and tags.items() <= n.items()]
        flagged = any(note["kind"] in ("diverged", "collapsed") for note in own)
        headline = metrics["metric"].isin(["accuracy", "fairness", "rc_auc"])
        part = metrics[headline & (metrics["eval_split"] == split)]
        parts.append(part.assign(point=json.dumps(tags.get("point", {})), flagged=flagged))
    task.write_results(sweep=pd.concat(parts).drop(columns=["ood_set", "group", "label"]))
