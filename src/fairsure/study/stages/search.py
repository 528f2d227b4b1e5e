"""The grid search: each step's winner, and the sweep over all its points."""

import json

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.common.notes import UNSOUND
from fairsure.metrics.selection import selection_costs
from fairsure.results.gather import Results
from fairsure.results.lineage import record_of
from fairsure.study.plan.settings import Select
from fairsure.study.stages.facts import BestGridPoint, Trained
from fairsure.study.stages.task import Task, facts_of


def select(task: Task[Select]) -> BestGridPoint:
    """The winner of one step of the search, by validation results alone."""
    split, part = task.eval_split, task.settings.part
    runs = [facts_of(folder, Trained) for folder in task.inputs("points")]
    points = [record_of(folder).tags.point or {} for folder in task.inputs("points")]
    states = [_state(trained, split) for trained in runs]
    sound = [place for place, state in enumerate(states) if state == "ok"]
    if not sound:
        raise FairsureError(
            f"Every point of the search {task.job.name} failed, diverged or collapsed "
            f"({', '.join(states)}). Change its grid."
        )
    candidates = [runs[place].validation[split] for place in sound]
    best = sound[
        int(selection_costs(candidates, task.settings.criterion, task.settings.min_skill).argmin())
    ]
    if len(sound) < len(runs):
        left_out = f"{len(runs) - len(sound)} of its {len(runs)} grid points"
        task.note("search", f"The search left out {left_out}: they failed, diverged or collapsed.")
    results = [trained.validation.get(split) for trained in runs]
    search = {
        **task.tags.as_dict(),
        "part": part,
        "point": [json.dumps(point) for point in points],
        "state": states,
        "accuracy": [result.accuracy if result else np.nan for result in results],
        "fairness": [result.fairness if result else np.nan for result in results],
        "chosen": np.arange(len(runs)) == best,
    }
    task.write_results(search=pd.DataFrame(search))
    return BestGridPoint(**{part: points[best]})


def _state(trained: Trained, split: str) -> str:
    if trained.diverged:
        return "diverged"
    if split not in trained.validation:
        return "failed"
    return "collapsed" if trained.validation[split].collapsed else "ok"


def sweep(task: Task) -> None:
    """The test results of every grid point, kept apart from the study's own."""
    parts, split = [], task.eval_split
    for folder in task.inputs("points"):
        record, metrics = record_of(folder), Results.load([folder])["metrics"]
        flagged = any(
            note.kind in UNSOUND
            and note.eval_split in (None, split)
            and record.tags.as_dict().items() <= note.as_dict().items()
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
