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
    entrants = [
        Entrant(record["tags"]["debiasing"], record["tags"]["seed"], partial(_rows, folder / split))
        for folder in task.inputs("score")
        if split in (record := record_of(folder))["eval_splits"] and not record["diverged"]
    ]
    target = settings["target_risk"]
    size = len(entrants[0].rows("calibration")) if target and entrants else 0
    decision = recommend(entrants, settings["scores"], target, settings["confidence"], size)
    task.write_results(decisions=decision_frame(task.job.tags["setup"], decision))
    return {"decision": decision}


def _rows(folder: Path, split: str) -> pd.DataFrame:
    return read_table(folder / f"{split}.parquet").to_pandas()
