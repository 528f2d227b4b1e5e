"""The method, seed, score and threshold to deploy."""

from functools import partial
from pathlib import Path

import pandas as pd

from fairsure.decision.choose import Entrant, recommend
from fairsure.decision.explain import decision_frame
from fairsure.stages.task import Task, record_of
from fairsure.storage import Json, read_table


def run(task: Task) -> Json:
    split, settings = task.job.tags["eval_split"], task.settings
    records = {folder: record_of(folder) for folder in task.inputs("score")}
    unsound = {r["tags"]["debiasing"] for r in records.values() if r["diverged"]}
    entrants = [
        Entrant(record["tags"]["debiasing"], record["tags"]["seed"], partial(_rows, folder / split))
        for folder, record in records.items()
        if record["tags"]["debiasing"] not in unsound
    ]
    target = settings["target_risk"]
    size = len(entrants[0].rows("calibration")) if target and entrants else 0
    decision = recommend(entrants, settings["scores"], target, settings["confidence"], size)
    decision["repeated_rows"] = task.record("prepare")["repeated_calibration_rows"]
    task.write_results(decisions=decision_frame(task.job.tags["setup"], decision))
    return {"decision": decision}


def _rows(folder: Path, split: str) -> pd.DataFrame:
    return read_table(folder / f"{split}.parquet").to_pandas()
