"""The cache to a column per score, for one run or for an ensemble of seeds."""

from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.splits import in_split, names_of
from fairsure.metrics.selection import has_collapsed
from fairsure.results.scored import apply_scores, pool_seeds, scored_frame
from fairsure.stages.cached import chosen_folder, prepared_rows, read_outputs, split_outputs
from fairsure.stages.task import Task, record_of
from fairsure.storage import Json, read_table
from fairsure.uncertainty.base import Outputs, Score, State


def run(task: Task) -> Json:
    scores = {name: Score.named(name)(**given) for name, given in task.settings["scores"].items()}
    rows, done = prepared_rows(task), []
    pooled = "seed" not in task.job.tags
    reads = {"logits"} if pooled else {"logits"}.union(*(s.reads() for s in scores.values()))
    for eval_split in task.settings["eval_splits"]:
        members = _members(task, eval_split)
        if len(members) < 1 + pooled:
            continue
        folders = [chosen_folder(task.inputs("predict")[m], eval_split) for m in members]
        states = fit_scores(scores, folders[0], rows, eval_split, reads)  # type: ignore[arg-type]
        done.append(eval_split)
        if "ood" in task.job.inputs:
            paths = [
                f"{chosen_folder(task.inputs('ood')[m], eval_split)}/ood.parquet" for m in members
            ]
            outputs = _pool([read_outputs(Path(path), reads) for path in paths], pooled)
            frame = read_table(Path(paths[0]), ["id", "ood_set"]).to_pandas()
            task.write(f"{eval_split}/ood", frame.assign(**apply_scores(scores, states, outputs)))
            continue
        for split in ("validation", "calibration", "test"):
            if (chosen := in_split(rows, split, eval_split)).any():
                parts = [
                    split_outputs(f, rows, split, eval_split, reads, False) for f in folders if f
                ]
                outputs = _pool(parts, pooled)
                frame = scored_frame(rows[chosen], outputs.logits)
                frame = frame.assign(**apply_scores(scores, states, outputs))
                task.write(f"{eval_split}/{split}", frame, **names_of(rows))
                _flag_collapse(task, frame, split, eval_split)
    return {"eval_splits": done, "diverged": not pooled and task.record("predict")["diverged"]}


def fit_scores(
    scores: dict[str, Score], folder: Path, rows: pd.DataFrame, eval_split: str, reads: set[str]
) -> dict[str, State]:
    wanted = {split for score in scores.values() for split in score.fits_on}
    known = {split: split_outputs(folder, rows, split, eval_split, reads, True) for split in wanted}
    return {
        name: score.fit(
            *(known[s] if s in score.fits_on else Outputs() for s in ("train", "validation"))
        )
        for name, score in scores.items()
    }


def _members(task: Task, eval_split: str) -> list[int]:
    """Which of the predicted runs have results. An ensemble also leaves out diverged ones."""
    folders = task.inputs("predict")
    members = [
        place
        for place, folder in enumerate(folders)
        if chosen_folder(folder, eval_split)
        and (len(folders) == 1 or not record_of(folder)["diverged"])
    ]
    if len(folders) > max(len(members), 1) and "ood" not in task.job.inputs:
        task.note(
            "ensemble", f"The ensemble has {len(members)} of {len(folders)} seeds.", eval_split
        )
    return members


def _pool(parts: list[Outputs], pooled: bool) -> Outputs:
    return pool_seeds([part.logits for part in parts]) if pooled else parts[0]


def _flag_collapse(task: Task, frame: pd.DataFrame, split: str, eval_split: str) -> None:
    labels, predictions = (
        frame[name].cat.codes.to_numpy(np.int64) for name in ("label", "prediction")
    )
    if split == "test" and has_collapsed(labels, predictions):
        task.note("collapsed", "It predicts one class for nearly all test rows.", eval_split)
