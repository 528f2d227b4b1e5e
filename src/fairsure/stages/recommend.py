"""The policy to deploy: a model, its class offsets, a score, a threshold and a gate."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.decision.candidates import Entrant
from fairsure.decision.choose import recommend
from fairsure.decision.frames import decision_frames
from fairsure.decision.record import Decision
from fairsure.decision.search import Search
from fairsure.plan.settings import Recommend
from fairsure.records import from_json
from fairsure.results.lineage import record_of
from fairsure.stages.cached import cached_predictor, chosen_folder, prepared_rows
from fairsure.stages.facts import Prepared, Recommended, ScoredSplits
from fairsure.stages.gating import Gating
from fairsure.stages.task import Task, facts_of
from fairsure.storage import read_table


def run(task: Task[Recommend]) -> Recommended:
    settings, prepared, rows = task.settings, task.facts("prepare", Prepared), prepared_rows(task)
    runs = list(zip(task.inputs("score"), task.inputs("predict"), strict=True))
    unsound = {record_of(s).tags.debiasing for s, _ in runs if facts_of(s, ScoredSplits).diverged}
    entrants = [
        _entrant(task, rows, *run)
        for run in runs
        if record_of(run[0]).tags.debiasing not in unsound
    ]
    if settings.kept:
        decision = from_json(Decision, settings.kept)
        text = "This study keeps the policy that an earlier release certified, which has no gate."
        task.note(
            "kept_default", f"{text} To decide anew, change a goal or delete cache/recommend."
        )
    else:
        goals = settings.goals.for_classes(prepared.classes)
        size = int((rows["split"] == "calibration").sum())
        search = Search(goals, settings.scores, settings.shiftable, size, settings.min_skill)
        repeated = prepared.repeated_calibration_rows
        decision = replace(recommend(entrants, search), repeated_rows=repeated)
    task.write_results(**decision_frames(decision, entrants, task.tags))
    return Recommended(decision)


def _entrant(task: Task, rows: pd.DataFrame, scored: Path, predicted: Path) -> Entrant:
    tags, folder = record_of(scored).tags, chosen_folder(predicted, task.eval_split)
    assert tags.debiasing and folder

    @cache
    def scored_rows(split: str) -> pd.DataFrame:
        return read_table(scored / task.eval_split / f"{split}.parquet").to_pandas()

    def logits(split: str) -> np.ndarray:
        return cached_predictor(task.tags, rows, folder, {"logits"}).outputs(split).logits

    @cache
    def gating() -> Gating:
        return Gating(task, rows, folder)

    novelty = cache(lambda split: gating().novelty(split))
    return Entrant(tags.debiasing, tags.seed, scored_rows, logits, novelty)
