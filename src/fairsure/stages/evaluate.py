"""Scores and labels to metrics and curves."""

from dataclasses import replace

import pandas as pd

from fairsure.plan.settings import Evaluate
from fairsure.results.analysis import Scored, evaluate, evaluate_ood
from fairsure.stages.facts import ScoredSplits
from fairsure.stages.task import Task
from fairsure.storage import read_table


def run(task: Task[Evaluate]) -> None:
    frames: dict[str, list[pd.DataFrame]] = {}
    wanted, has_ood = task.settings.measures, "ood" in task.job.inputs
    folders = {"test": task.input("score")} | ({"ood": task.input("ood")} if has_ood else {})
    for eval_split in task.facts("score", ScoredSplits).eval_splits:
        splits = {
            split: read_table(folder / eval_split / f"{split}.parquet").to_pandas()
            for split, folder in folders.items()
        }
        scored = Scored(replace(task.tags, eval_split=eval_split), splits, task.tags.seed is None)
        found = evaluate_ood(scored, wanted.extra_metrics) if has_ood else evaluate(scored, wanted)
        for name, frame in found.items():
            frames.setdefault(name, []).append(frame)
    task.write_results(**{name: pd.concat(parts) for name, parts in frames.items()})
