"""The winner of one step of the search, by validation results alone."""

import json

import numpy as np
import pandas as pd

from fairsure.errors import FairsureError
from fairsure.metrics.selection import Candidate, costs
from fairsure.stages.task import Task, record_of
from fairsure.storage import Json


def run(task: Task) -> Json:
    records = [record_of(folder) for folder in task.inputs("points")]
    split, part = task.job.tags["eval_split"], task.settings["part"]
    states = [_state(record, split) for record in records]
    sound = [place for place, state in enumerate(states) if state == "ok"]
    if not sound:
        raise FairsureError(
            f"Every point of the search {task.job.name} failed, diverged or collapsed "
            f"({', '.join(states)}). Change its grid."
        )
    candidates = [Candidate(**records[place]["validation"][split]) for place in sound]
    best = sound[int(costs(candidates, task.settings["criterion"]).argmin())]
    if len(sound) < len(records):
        left_out = f"{len(records) - len(sound)} of its {len(records)} grid points"
        task.note("search", f"The search left out {left_out}: they failed, diverged or collapsed.")
    results = [record["validation"].get(split, {}) for record in records]
    points = pd.DataFrame(
        {
            **task.job.tags,
            "part": part,
            "point": [json.dumps(record["tags"]["point"]) for record in records],
            "state": states,
            "accuracy": [result.get("accuracy", np.nan) for result in results],
            "fairness": [result.get("fairness", np.nan) for result in results],
            "chosen": np.arange(len(records)) == best,
        }
    )
    task.write_results(search=points)
    return {part: records[best]["tags"]["point"]}


def _state(record: Json, split: str) -> str:
    if record["diverged"]:
        return "diverged"
    if split not in record["validation"]:
        return "failed"
    return "collapsed" if record["validation"][split]["collapsed"] else "ok"
