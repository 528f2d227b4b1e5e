"""Scores and labels to metrics and curves."""

import pandas as pd

from fairsure.results.measure import measure, measure_ood
from fairsure.stages.task import Task
from fairsure.storage import read_table


def run(task: Task) -> None:
    frames: dict[str, list[pd.DataFrame]] = {}
    tags = {key: value for key, value in task.job.tags.items() if key != "point"}
    extra = task.settings["extra_metrics"]
    for eval_split in task.record("score")["eval_splits"]:
        test = read_table(task.input("score") / eval_split / "test.parquet").to_pandas()
        if "ood" in task.job.inputs:
            ood = read_table(task.input("ood") / eval_split / "ood.parquet").to_pandas()
            found = {"metrics": measure_ood(test, ood, extra)}
        else:
            found = measure(test, extra, task.settings["bootstrap"], own_errors="seed" not in tags)
        for name, frame in found.items():
            frames.setdefault(name, []).append(frame.assign(**tags, eval_split=eval_split))
    task.write_results(**{name: pd.concat(parts) for name, parts in frames.items()})
