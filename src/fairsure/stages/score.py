"""The cache to a column per score, for one run or for an ensemble of seeds."""

from dataclasses import replace

import pandas as pd

from fairsure.data.splits import names_of
from fairsure.plan.settings import Scoring
from fairsure.results import analysis
from fairsure.stages.cached import cached_predictor, chosen_folder, prepared_rows
from fairsure.stages.facts import Chosen, ScoredSplits
from fairsure.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score


def run(task: Task[Scoring]) -> ScoredSplits:
    scores = {name: Score.named(name)(**given) for name, given in task.settings.scores.items()}
    rows, done, is_ensemble = prepared_rows(task), [], task.tags.seed is None
    reads = {"logits"}.union(*(score.reads() for score in scores.values() if not is_ensemble))
    splits = ["ood"] if "ood" in task.job.inputs else analysis.LABELLED
    for eval_split in task.settings.eval_splits:
        members = _members(task, eval_split, rows, reads)
        if len(members) < 1 + is_ensemble:
            continue
        predictor = analysis.ensemble_of(members) if is_ensemble else members[0]
        scored = analysis.score(predictor, scores, splits)
        for split, frame in scored.splits.items():
            task.write(f"{eval_split}/{split}", frame, **names_of(rows))
        task.notes += scored.notes
        done.append(eval_split)
    return ScoredSplits(done, not is_ensemble and task.facts("predict", Chosen).diverged)


def _members(
    task: Task, eval_split: str, rows: pd.DataFrame, reads: set[str]
) -> list[analysis.Predictor]:
    """The predicted runs that have results. An ensemble also leaves out those that diverged."""
    runs, ood = task.inputs("predict"), task.inputs("ood")
    tags, members = replace(task.tags, eval_split=eval_split), []
    for place, run in enumerate(runs):
        folder = chosen_folder(run, eval_split)
        if folder and (len(runs) == 1 or not facts_of(run, Chosen).diverged):
            others = [*ood[place : place + 1], *task.inputs("sample")]
            more = [found for other in others if (found := chosen_folder(other, eval_split))]
            members.append(cached_predictor(tags, rows, folder, reads, more))
    if len(runs) > max(len(members), 1) and not ood:
        task.note("ensemble", f"The ensemble has {len(members)} of {len(runs)} seeds.", eval_split)
    return members
