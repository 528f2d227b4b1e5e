"""From cached outputs to scores, from those to metrics, and all runs' metrics together."""

from dataclasses import replace

import pandas as pd

from fairsure.data.splits import class_and_group_names
from fairsure.decision.record import best_setup, decision_of
from fairsure.results import analysis
from fairsure.results.comparisons import beaten_by_baseline, with_baselines
from fairsure.results.gather import Results
from fairsure.store.files import read_table
from fairsure.study.plan.settings import Collect, Scoring
from fairsure.study.stages.cached import cached_run, chosen_folder, prepared_rows
from fairsure.study.stages.facts import ChosenWeights, ScoredSplits
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score


def score(task: Task[Scoring]) -> ScoredSplits:
    """A column per score, and their metrics, for one run or an ensemble of seeds."""
    scores = {name: Score.named(name)(**given) for name, given in task.settings.scores.items()}
    rows, done, is_ensemble = prepared_rows(task), [], task.tags.seed is None
    reads = {"logits"}.union(*(score.reads() for score in scores.values() if not is_ensemble))
    splits = ["ood"] if "ood" in task.job.inputs else analysis.LABELLED
    frames: dict[str, list[pd.DataFrame]] = {}
    for eval_split in task.settings.eval_splits:
        members = _members(task, eval_split, rows, reads)
        if len(members) < 1 + is_ensemble:
            continue
        run = analysis.ensemble_of(members) if is_ensemble else members[0]
        scored = analysis.score(run, scores, splits)
        for split, frame in scored.splits.items():
            task.write(f"{eval_split}/{split}", frame, **class_and_group_names(rows))
        task.notes += scored.notes
        done.append(eval_split)
        for name, frame in _evaluated(task, scored, eval_split).items():
            frames.setdefault(name, []).append(frame)
    task.write_results(**{name: pd.concat(parts) for name, parts in frames.items()})
    return ScoredSplits(done, not is_ensemble and task.facts("predict", ChosenWeights).diverged)


def _evaluated(
    task: Task[Scoring], scored: analysis.ScoredRun, eval_split: str
) -> dict[str, pd.DataFrame]:
    if "ood" not in task.job.inputs:
        return analysis.evaluate(scored, task.settings.measures)
    test = read_table(task.input("labelled") / eval_split / "test.parquet")
    scored.splits["test"] = test.to_pandas()
    return analysis.evaluate_ood(scored, task.settings.measures.extra_metrics)


def _members(
    task: Task, eval_split: str, rows: pd.DataFrame, reads: set[str]
) -> list[analysis.ModelRun]:
    """The predicted runs that have results. An ensemble also leaves out those that diverged."""
    runs, ood = task.inputs("predict"), task.inputs("ood")
    tags, members = replace(task.tags, eval_split=eval_split), []
    for place, run in enumerate(runs):
        folder = chosen_folder(run, eval_split)
        if folder and (len(runs) == 1 or not facts_of(run, ChosenWeights).diverged):
            others = [*ood[place : place + 1], *task.inputs("sample")]
            more = [found for other in others if (found := chosen_folder(other, eval_split))]
            members.append(cached_run(tags, rows, folder, reads, more))
    if len(runs) > max(len(members), 1) and not ood:
        task.note("ensemble", f"The ensemble has {len(members)} of {len(runs)} seeds.", eval_split)
    return members


def collect(task: Task[Collect]) -> None:
    """Every run's results in one place, with the intervals over seeds and against Standard."""
    results = Results.load(task.inputs("results"))
    results = with_baselines(results, task.settings.baselines).summarised()
    task.notes += [*task.settings.notes, *beaten_by_baseline(results)]
    outranked = []
    for rivals in task.settings.rivals:
        if best := best_setup({setup: decision_of(results, setup) for setup in rivals}):
            outranked += [{"setup": setup, "by": best} for setup in rivals if setup != best]
    task.write_results(**results.frames, outranked=pd.DataFrame(outranked))
