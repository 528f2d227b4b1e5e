"""The method, seed, score and threshold to deploy."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from fairsure.decision.choose import Entrant, recommend
from fairsure.decision.record import decision_frame
from fairsure.plan.settings import Recommend
from fairsure.results.lineage import record_of
from fairsure.stages.facts import Prepared, Recommended, ScoredSplits
from fairsure.stages.task import Task, facts_of
from fairsure.storage import read_table


def run(task: Task[Recommend]) -> Recommended:
    settings = task.settings
    runs = {folder: record_of(folder).tags for folder in task.inputs("score")}
    unsound = {tags.debiasing for f, tags in runs.items() if facts_of(f, ScoredSplits).diverged}
    entrants = [
        Entrant(tags.debiasing, tags.seed, partial(_rows, folder / task.eval_split))
        for folder, tags in runs.items()
        if tags.debiasing and tags.debiasing not in unsound
    ]
    size = len(entrants[0].rows("calibration")) if settings.target_risk and entrants else 0
    decision = replace(
        recommend(
            entrants,
            settings.scores,
            settings.target_risk,
            settings.confidence,
            size,
            settings.min_skill,
        ),
        repeated_rows=task.facts("prepare", Prepared).repeated_calibration_rows,
    )
    task.write_results(decisions=decision_frame(task.tags.setup, decision))
    return Recommended(decision)


def _rows(folder: Path, split: str) -> pd.DataFrame:
    return read_table(folder / f"{split}.parquet").to_pandas()
