"""This module has the stages of the pipeline that conclude a grid search over hyperparameters.

The search has two steps. The first tunes the "training" settings, such as the learning rate, with
no debiasing. The second tunes the "options" of each debiasing method. Every point of a grid has a
job of its own, and the stages here read those jobs as their inputs "points".

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. Its *tags* say what it is about, such as
its method, its seed, and as `point` the hyperparameters that it tried, by name. A *run* is the
training at one point. From a finished job's folder, `record_of` reads its tags and notes, and
`facts_of` reads what it returned. For a grid point that is `Trained`, whose `validation` has its
accuracy and fairness by evaluation split. Fairness is 100 if the groups have equal recall within
each class, and lower otherwise.

Each job here has one *evaluation split*, a version of the held-out rows: "imbalanced" is the rows
as given, and "balanced" a subsample with equal-sized groups in each class. A model has *diverged*
if its loss became NaN, and has *collapsed* if it predicts one class for nearly all rows.
"""

import json

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.common.notes import UNSOUND
from fairsure.metrics.selection import selection_costs
from fairsure.results.gather import Results
from fairsure.results.lineage import JobRecord, record_of
from fairsure.study.plan.settings import Select
from fairsure.study.stages.facts import BestGridPoint, Trained
from fairsure.study.stages.task import Task, facts_of

# "rc_auc" is the area under the risk-coverage curve.
SWEEP_METRICS = ["accuracy", "fairness", "rc_auc"]


def select(task: Task[Select]) -> BestGridPoint:
    """Choose the best point of one step of the search, by validation results alone.

    All the points' results are also written, as the table "search".

    The result, `BestGridPoint`, has the chosen values under the step's name.
    """
    eval_split = task.eval_split
    step_name = task.settings.part  # "training" or "options"
    point_folders = task.input_folders("points")
    runs = [facts_of(folder, Trained) for folder in point_folders]
    points = [record_of(folder).tags.point or {} for folder in point_folders]
    statuses = [_run_status(run, eval_split) for run in runs]
    best_index = _find_best_run(task, runs, statuses)
    performances = [run.validation.get(eval_split) for run in runs]
    search_table = {
        **task.tags.as_dict(),
        "part": step_name,
        "point": [json.dumps(point) for point in points],
        "state": statuses,
        "accuracy": [result.accuracy if result else np.nan for result in performances],
        "fairness": [result.fairness if result else np.nan for result in performances],
        "chosen": np.arange(len(runs)) == best_index,
    }
    task.write_result_tables(search=pd.DataFrame(search_table))
    return BestGridPoint(**{step_name: points[best_index]})


def _find_best_run(task: Task[Select], runs: list[Trained], statuses: list[str]) -> int:
    """Return the index of the best run whose status is "ok", and add a note if others were not.

    `selection_costs` ranks the runs by the settings' `criterion`, such as "accuracy".
    """
    usable_indices = [index for index, status in enumerate(statuses) if status == "ok"]
    if not usable_indices:
        raise FairsureError(
            f"Every point of the search {task.job.name} failed, diverged or collapsed "
            f"({', '.join(statuses)}). Change its grid."
        )
    performances = [runs[index].validation[task.eval_split] for index in usable_indices]
    # Each run gets a cost by that criterion, and the lowest is the best.
    costs = selection_costs(performances, task.settings.criterion, task.settings.min_skill)
    n_left_out = len(runs) - len(usable_indices)
    if n_left_out:
        task.add_note(
            "search",
            f"The search left out {n_left_out} of its {len(runs)} grid points: they failed, "
            "diverged or collapsed.",
        )
    return usable_indices[int(costs.argmin())]


def _run_status(run: Trained, eval_split: str) -> str:
    """Say how a point's training went: "ok", "diverged", "collapsed", or "failed" with an error."""
    if run.diverged:
        return "diverged"
    if eval_split not in run.validation:
        return "failed"
    return "collapsed" if run.validation[eval_split].collapsed else "ok"


def sweep(task: Task) -> None:
    """Write each grid point's test accuracy, fairness and "rc_auc", as the table "sweep".

    They show how a method's options trade one metric against another. They choose nothing, and are
    kept apart from the pipeline's other results. A point is "flagged" if it diverged or collapsed.
    """
    eval_split = task.eval_split
    tables = []
    for folder in task.input_folders("points"):
        record = record_of(folder)
        # This reads the job's tables, and takes the one with a row for each measured value.
        metrics = Results.load([folder])["metrics"]
        # An attribute is one way to group rows, such as by sex. The overall metrics name none.
        is_wanted = (
            metrics["metric"].isin(SWEEP_METRICS)
            & metrics["attribute"].isna()
            & (metrics["eval_split"] == eval_split)
        )
        point = json.dumps(record.tags.point or {})
        is_flagged = _diverged_or_collapsed(record, eval_split)
        tables.append(metrics[is_wanted].assign(point=point, flagged=is_flagged))
    # These columns are for results on out-of-distribution sets, and by group or class.
    unused_columns = ["ood_set", "attribute", "group", "label"]
    task.write_result_tables(sweep=pd.concat(tables).drop(columns=unused_columns))


def _diverged_or_collapsed(record: JobRecord, eval_split: str) -> bool:
    """Return whether any note says that a job's model diverged or collapsed, for this split.

    `record` is what `record_of` read. Its `lineage` has the notes of all the jobs that it depends
    on, which may be about other models. A note has tags too, and is about this model only if it has
    all of this job's. One with no `eval_split` holds for both evaluation splits.
    """
    model_tags = record.tags.as_dict()
    notes = (note for job_summary in record.lineage.values() for note in job_summary.notes)
    return any(
        note.kind in UNSOUND  # the categories "diverged" and "collapsed"
        and note.eval_split in (None, eval_split)
        and model_tags.items() <= note.as_dict().items()
        for note in notes
    )
