"""Which goals can be met, and which policy meets them."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.splits import in_split
from fairsure.decision import choose
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.fitted import FittedParts
from fairsure.decision.frames import decision_frames
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.decision.unmet import impossible_goal_warnings
from fairsure.models.weights import write_weights
from fairsure.results.lineage import record_of
from fairsure.sources.base import Signals
from fairsure.store.files import read_table
from fairsure.study.plan.settings import CheckGoals, Recommend
from fairsure.study.stages.cached import (
    cached_run,
    chosen_folder,
    features,
    prepared_rows,
    unreadable_rows,
)
from fairsure.study.stages.facts import Encoded, Prepared, Recommended, ScoredSplits
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Outputs

log = logging.getLogger(__name__)
KEPT = (
    "This study keeps the policy that it had, since its calibration rows still certify it. To "
    "decide anew, change a goal or run the study in a new folder."
)


def vet(task: Task[CheckGoals]) -> None:
    """Say, before any training, which goals the sizes of the cells already rule out."""
    for text in impossible_goal_warnings(task.settings.goals, prepared_rows(task)):
        log.warning("Warning: %s", text)
        task.note("goals", text)


def recommend(task: Task[Recommend]) -> Recommended:
    """The policy to deploy: a model, its thresholds and a gate."""
    settings, prepared, rows = task.settings, task.facts("prepare", Prepared), prepared_rows(task)
    models, goals = list(_candidates(task, rows)), settings.goals
    if settings.kept and (decision := choose.recertify(Decision.from_json(settings.kept), models)):
        task.note("kept_default", KEPT)
    elif prepared.objection and goals.promises:
        decision = Decision("none", goals, prepared.objection)
    else:
        search = SearchSettings(
            goals.for_classes(prepared.classes),
            settings.scores,
            settings.of_logits,
            int((rows["split"] == "calibration").sum()),
            prepared.counted_by,
            min_skill=settings.min_skill,
            repeated_rows=prepared.repeated_calibration_rows,
        )
        decision = choose.recommend(models, search)
    task.write_results(**decision_frames(decision, models, task.tags))
    if (chosen := choose.chosen_among(models, decision)) and chosen.fitted:
        test = chosen.apply_policy(decision.policy, "test")
        verdicts = {"prediction": test.decisions.predictions, "abstain": test.decisions.abstains}
        task.write("test", test.rows[["id"]].assign(**verdicts))  # for `deploy` to reproduce
        for part, state in chosen.fitted.states(decision.policy).items():
            write_weights(task.folder / f"{part}.safetensors", state)
    return Recommended(decision)


def _candidates(task: Task[Recommend], rows: pd.DataFrame) -> Iterator[CandidateModel]:
    """The runs of each method that did not diverge. Their cached outputs are read when needed."""
    train, marks = rows[rows["split"] == "train"], unreadable_rows(task)
    kind, model_input = task.facts("encode", Encoded).kind, task.facts("prepare", Prepared).input
    fixed = None if kind == "tokens" else features(task)
    infers_groups = task.settings.infer_groups and can_infer(train)

    def places(split: str) -> np.ndarray:
        return in_split(rows, split, task.eval_split)

    # Fixed features give every run the same inferred groups. A fine-tuned one has its own.
    shared = None
    if fixed:
        shared = FittedParts(train, lambda split: Signals(Outputs(), features=fixed[places(split)]))

    def candidate(scored: Path, folder: Path, method: str, seed: int | None) -> CandidateModel:
        with_logits, with_hidden = (
            cached_run(task.tags, rows, folder, reads)
            for reads in ({"logits", "plain_logits"}, {"hidden"})
        )

        def outputs(split: str) -> Outputs:
            unreadable = np.empty(0) if marks is None else marks[places(split)]
            return replace(with_logits.outputs(split), unreadable=unreadable)

        def signals(split: str) -> Signals:
            embeddings = fixed.values[places(split)] if fixed and kind == "features" else None
            return Signals(with_hidden.outputs(split), embeddings=embeddings)

        return CandidateModel(
            method,
            seed,
            cache(lambda s: read_table(scored / task.eval_split / f"{s}.parquet").to_pandas()),
            cache(outputs),
            unreadable=None if marks is None else model_input.unreadable,
            is_plain=method in task.settings.plain,
        ).with_parts(FittedParts(train, signals, groups_from=shared), infers_groups)

    runs = [(scored, record_of(scored).tags) for scored in task.inputs("score")]
    unsound = {tags.debiasing for scored, tags in runs if facts_of(scored, ScoredSplits).diverged}
    for (scored, tags), predicted in zip(runs, task.inputs("predict"), strict=True):
        folder = chosen_folder(predicted, task.eval_split)
        if folder and tags.debiasing and tags.debiasing not in unsound:
            yield candidate(scored, folder, tags.debiasing, tags.seed)
