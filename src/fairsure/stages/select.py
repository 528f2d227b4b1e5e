"""The winner of one step of the search, by validation results alone."""

import json

import numpy as np
import pandas as pd

from fairsure.errors import FairsureError
from fairsure.metrics.selection import costs
from fairsure.plan.settings import Select
from fairsure.results.lineage import record_of
from fairsure.stages.facts import Trained, Winner
from fairsure.stages.task import Task, facts_of


def run(task: Task[Select]) -> Winner:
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
    best = sound[int(costs(candidates, task.settings.criterion, task.settings.min_skill).argmin())]
    if len(sound) < len(runs):
        left_out = f"{len(runs) - len(sound)} of its {len(runs)} grid points"
        task.note("search", f"The search left out {left_out}: they failed, diverged or collapsed.")
    results = [trained.validation.get(split) for trained in runs]
    search = {
        **task.tags.tags,
        "part": part,
        "point": [json.dumps(point) for point in points],
        "state": states,
        "accuracy": [result.accuracy if result else np.nan for result in results],
        "fairness": [result.fairness if result else np.nan for result in results],
        "chosen": np.arange(len(runs)) == best,
    }
    task.write_results(search=pd.DataFrame(search))
    return Winner(**{part: points[best]})


def _state(trained: Trained, split: str) -> str:
    if trained.diverged:
        return "diverged"
    if split not in trained.validation:
        return "failed"
    return "collapsed" if trained.validation[split].collapsed else "ok"
