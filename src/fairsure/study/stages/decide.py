"""Which goals can be met, and which policy meets them."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from fairsure.common.errors import listing
from fairsure.data.splits import in_split
from fairsure.decision import choose
from fairsure.decision.candidates import CandidateModel, Unreadable
from fairsure.decision.deployed.model import GROUPS
from fairsure.decision.frames import decision_frames
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.policy import TOO_LONG, UNFAMILIAR, Policy
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.decision.unmet import ruled_out
from fairsure.models.weights import write_weights
from fairsure.records import from_json
from fairsure.results.gather import Results
from fairsure.results.lineage import record_of
from fairsure.store.files import read_table
from fairsure.study.plan.settings import Recommend, Vet
from fairsure.study.stages.cached import cached_run, chosen_folder, prepared_rows, unreadable_rows
from fairsure.study.stages.facts import Encoded, Prepared, Recommended, ScoredSplits
from fairsure.study.stages.gating import Gating
from fairsure.study.stages.inferring import inferring
from fairsure.study.stages.task import Task, facts_of

log = logging.getLogger(__name__)
LEAKS = (
    "its models were trained on {}, which identifies the rows, so nothing can be certified. "
    "Delete cache/prepare and run again, to train without it"
)
KEPT = (
    "This study keeps the policy that an earlier release chose. To decide anew, change a goal "
    "or run the study in a new folder."
)


def vet(task: Task[Vet]) -> None:
    """Say, before any training, which goals the sizes of the cells already rule out."""
    for text in ruled_out(task.settings.goals, Results.load(task.inputs("prepare"))["cells"]):
        log.warning("Warning: %s", text)
        task.note("goals", text)


def recommend(task: Task[Recommend]) -> Recommended:
    """The policy to deploy: a model, its thresholds and a gate."""
    settings, prepared, rows = task.settings, task.facts("prepare", Prepared), prepared_rows(task)
    runs = list(zip(task.inputs("score"), task.inputs("predict"), strict=True))
    unsound = {record_of(s).tags.debiasing for s, _ in runs if facts_of(s, ScoredSplits).diverged}
    unreadable = _unreadable(task, rows)
    infers = settings.infer_groups and can_infer(rows[rows["split"] == "train"])
    groups_of, models, inferred = inferring(task, rows) if infers else None, [], {}
    for scored, predicted in runs:
        folder = chosen_folder(predicted, task.eval_split)
        if folder and record_of(scored).tags.debiasing not in unsound:
            model = _candidate(task, rows, unreadable, scored, folder)
            if groups_of:
                inferred[model.debiasing, model.seed] = groups_of(folder)
                model = replace(model, groups=groups_of(folder).chances)
            models.append(model)
    if settings.kept and (decision := choose.recertify(from_json(Decision, settings.kept), models)):
        task.note("kept_default", KEPT)
    elif prepared.identifiers and settings.goals.promises:
        reason = LEAKS.format(listing(prepared.identifiers))
        decision = Decision("none", threshold=None, reason=reason, **vars(settings.goals))
    else:
        goals = settings.goals.for_classes(prepared.classes)
        size = int((rows["split"] == "calibration").sum())
        search = SearchSettings(
            goals,
            settings.scores,
            settings.of_logits,
            size,
            settings.min_skill,
            prepared.counted_by,
        )
        repeated = prepared.repeated_calibration_rows
        decision = replace(choose.recommend(models, search), repeated_rows=repeated)
    task.write_results(**decision_frames(decision, models, task.tags))
    if chosen := choose.chosen_among(models, decision):
        test = chosen.under(decision, "test")
        verdicts = {"prediction": test.verdicts.predictions, "abstain": test.verdicts.abstains}
        task.write("test", test.rows[["id"]].assign(**verdicts))  # for `deploy` to reproduce
    if Policy.proposed(decision).infers_groups:
        write_weights(task.folder / GROUPS, inferred[decision.debiasing, decision.seed].model.state)
    return Recommended(decision)


def _unreadable(task: Task, rows: pd.DataFrame) -> Unreadable | None:
    if (marks := unreadable_rows(task)) is None:
        return None
    reason = UNFAMILIAR if task.facts("encode", Encoded).kind == "given" else TOO_LONG
    return Unreadable(reason, cache(lambda split: marks[in_split(rows, split, task.eval_split)]))


def _candidate(
    task: Task[Recommend],
    rows: pd.DataFrame,
    unreadable: Unreadable | None,
    scored: Path,
    folder: Path,
) -> CandidateModel:
    tags = record_of(scored).tags
    assert tags.debiasing

    @cache
    def scored_rows(split: str) -> pd.DataFrame:
        return read_table(scored / task.eval_split / f"{split}.parquet").to_pandas()

    outputs = cache(cached_run(task.tags, rows, folder, {"logits", "plain_logits"}).outputs)
    gating = cache(lambda noise: Gating(task, rows, folder, noise))
    novelty = cache(lambda split, noise: gating(noise).novelty(split))
    return CandidateModel(
        tags.debiasing,
        tags.seed,
        scored_rows,
        outputs,
        novelty,
        unreadable,
        is_plain=tags.debiasing in task.settings.plain,
    )
