"""This module has the stages of the pipeline that choose which model to deploy, and how.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. Its *notes* are warnings
for the report, each with a category and a text. From a finished job's folder, `record_of` reads its
*tags*, such as its debiasing method and seed, and `facts_of` what it returned.
`task.returned_by(name, X)` does the latter for the input of that name, as the dataclass X:
`Prepared` describes the labelled rows, `Encoded` the model's input, and `ScoredSplits` a scored
run.

These terms are used here:

- A *policy* is a model's decision rule, with the checks that make it abstain and send a row to a
  person. One check is a threshold on an uncertainty *score*. Another is the *gate*, which detects
  out-of-distribution rows. A policy may also use a model that infers each row's likely group.
- A *goal* is a promise that the user wants, such as a limit on each group's error rate. A policy is
  chosen on the validation rows, and is *certified* if the calibration rows prove the goals.
- A *decision* records the chosen model and policy, with that evidence. Its state is "none" if no
  model could be chosen. A *run* is the model of one debiasing method and seed.
- The job's *evaluation split* is the version of the held-out rows that it uses: "imbalanced" is the
  rows as given, and "balanced" a subsample with equal-sized groups in each class.
- A *study* is one run of the pipeline. A `CandidateModel` is a run that may be chosen, with
  functions that read its rows and its `Outputs`, the arrays such as logits and hidden states. A run
  has *diverged* if its training loss became NaN.
- A row is *unreadable* if the model cannot take it in whole, such as a text that is too long.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.terminal import printable
from fairsure.data.copies import COPIES
from fairsure.data.splits import in_split
from fairsure.data.unknown_tokens import UNKNOWN_SHARE
from fairsure.decision import choose
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.fitted import FittedParts
from fairsure.decision.frames import decision_frames
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.ranges import plausible_ranges
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.decision.unmet import impossible_goal_warnings
from fairsure.models.weights import write_weights
from fairsure.results.lineage import record_of
from fairsure.sources.base import Signals
from fairsure.store.files import read_table
from fairsure.study.plan.settings import CheckGoals, Recommend
from fairsure.study.stages.cached import (
    chosen_folder,
    open_cached_run,
    read_features,
    read_input_column,
    read_prepared_rows,
)
from fairsure.study.stages.facts import Encoded, Prepared, Recommended, ScoredSplits
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Outputs

log = logging.getLogger(__name__)
KEPT_POLICY_NOTE = (
    "This study keeps the policy that it had, since its calibration rows still certify it. To "
    "decide anew, change a goal or run the study in a new folder."
)


def vet(task: Task[CheckGoals]) -> None:
    """Warn, before any training, of goals that some class or group has too few rows to certify.

    This vetting of the goals only warns, and does not stop the study.
    """
    for text in impossible_goal_warnings(task.settings.goals, read_prepared_rows(task)):
        log.warning("Warning: %s", printable(text))
        task.add_note("goals", text)


def recommend(task: Task[Recommend]) -> Recommended:
    """Choose the model and policy to deploy, and write what the report and the deployment need.

    The result, `Recommended`, holds only the decision. `decision_frames` turns that into data
    frames for the report.
    """
    prepared = task.returned_by("prepare", Prepared)
    rows = read_prepared_rows(task)
    candidates = _load_candidates(task, rows)
    decision = _decide(task, prepared, rows, candidates)
    task.write_result_tables(**decision_frames(decision, candidates, task.tags))
    chosen_model = choose.chosen_among(candidates, decision)  # None if the decision names none
    if chosen_model and chosen_model.fitted:  # `fitted` holds its gate and its model of groups
        # This has the test rows, and the policy's prediction and abstention for each. The stage
        # `deploy` checks that the saved model decides them in the same way.
        on_test_rows = chosen_model.apply_policy(decision.policy, "test")
        test_decisions = on_test_rows.rows[["id"]].assign(
            prediction=on_test_rows.decisions.predictions, abstain=on_test_rows.decisions.abstains
        )
        task.write_parquet("test", test_decisions)
        # Each of those two parts is saved as named arrays, if the policy uses it.
        for part_name, arrays in chosen_model.fitted.states(decision.policy).items():
            write_weights(task.output_folder / f"{part_name}.safetensors", arrays)
    return Recommended(decision=decision)


def _decide(
    task: Task[Recommend], prepared: Prepared, rows: pd.DataFrame, candidates: list[CandidateModel]
) -> Decision:
    """Search the candidates for the best policy, unless the study can keep the one that it had.

    No model is chosen if there are goals to certify, and the data is known to be unfit for that, as
    when an earlier release trained the models on a column of row ids.
    """
    settings = task.settings
    goals = settings.goals
    decision_before_upgrade = settings.kept  # it is empty unless an earlier release began the study
    if decision_before_upgrade:
        # This tests the same policy on the present outputs, and gives None if it now fails.
        still_valid = choose.recertify(Decision.from_json(decision_before_upgrade), candidates)
        if still_valid:
            task.add_note("kept_default", KEPT_POLICY_NOTE)
            return still_valid
    reason_not_to_certify = prepared.objection
    if reason_not_to_certify and goals.promises:  # `promises` lists the goals that the user set
        return Decision(state="none", goals=goals, reason=reason_not_to_certify)
    # A policy may shift the logits before it decides. Only these scores can then be recomputed.
    scores_computed_from_logits = settings.of_logits
    source_of_dependence = prepared.counted_by  # what ties rows together, such as a patient's id
    # A goal is also tested on copies among the training rows, which have no uncertainty scores. So
    # with copies, a policy goes by the classes' probabilities alone.
    scores = [] if source_of_dependence == COPIES and goals.promises else settings.scores
    search_settings = SearchSettings(
        goals.for_classes(prepared.classes),  # matches the classes that goals name to the data's
        scores,  # the names of the scores that the policy may use
        scores_computed_from_logits,
        int((rows["split"] == "calibration").sum()),
        source_of_dependence,
        # A model needs this share of the best balanced accuracy above chance to be chosen.
        min_skill=settings.min_skill,
        repeated_rows=prepared.repeated_calibration_rows,  # how many equal a training row
    )
    return choose.recommend(candidates, search_settings)


def _load_candidates(task: Task[Recommend], rows: pd.DataFrame) -> list[CandidateModel]:
    """List the runs that may be chosen, leaving out all runs of a method if any of them diverged.

    Each run has one input job "score", with its uncertainty scores, and one "predict", with its
    outputs. Those files are read only when they are needed.
    """
    builder = _CandidateBuilder(task, rows)
    score_folders = task.input_folders("score")
    tags_by_run = [record_of(folder).tags for folder in score_folders]
    diverged_methods = {
        tags.debiasing
        for tags, folder in zip(tags_by_run, score_folders, strict=True)
        if facts_of(folder, ScoredSplits).diverged
    }
    candidates = []
    predict_folders = task.input_folders("predict")
    for tags, score_folder, predict_folder in zip(
        tags_by_run, score_folders, predict_folders, strict=True
    ):
        method = tags.debiasing
        # This has the outputs of the run's weights that did best on this evaluation split. It is
        # None if training left no weights for that split.
        outputs_folder = chosen_folder(predict_folder, task.eval_split)
        if outputs_folder and method and method not in diverged_methods:
            candidates.append(builder.build(method, tags.seed, score_folder, outputs_folder))
    return candidates


class _CandidateBuilder:
    """Turns cached runs into candidate models, and holds the data that all of them share.

    `Signals` are what is known about some rows: a model's outputs, and perhaps its input features.
    `FittedParts` fits a gate and a model of groups on first use. It is given the training rows, and
    a function that reads a split's signals.
    """

    def __init__(self, task: Task[Recommend], rows: pd.DataFrame) -> None:
        """Read the shared data: the rows' features, and which rows the models cannot read whole."""
        self._task = task
        self._rows = rows
        self._train_rows = rows[rows["split"] == "train"]
        # A row is unreadable if, for example, its text is too long. The policy then abstains on it.
        self._is_unreadable = read_input_column(task, "unreadable")
        self._unknown_shares = read_input_column(task, "unknown_shares")  # None for a table
        # The input is "given" features, "features" from a frozen text encoder, or "tokens" for an
        # encoder that each run fine-tuned.
        input_type = task.returned_by("encode", Encoded).kind
        self._model_input = task.returned_by("prepare", Prepared).input  # the columns it reads
        self._features = None if input_type == "tokens" else read_features(task)
        self._features_are_embeddings = input_type == "features"
        # A policy may infer groups only if the user allows it, and `can_infer` finds that there are
        # groups to tell apart, but not too many.
        self._may_infer_groups = task.settings.infer_groups and can_infer(self._train_rows)
        # Runs on the same features share one model of groups. With a fine-tuned encoder, each run
        # infers the groups from its own hidden states.
        self._shared_group_model = None
        if self._features is not None:
            self._shared_group_model = FittedParts(self._train_rows, self._signals_of_features)
        # A value far outside those of the training rows will send its row to review.
        self._ranges = plausible_ranges(self._read_inputs("train"))

    def _read_inputs(self, split: str) -> Mapping[str, np.ndarray]:
        """Return the user's feature columns for a split's rows, by name.

        A text has none, but for its share of tokens that the encoder does not know.
        """
        if self._unknown_shares is not None:
            return {UNKNOWN_SHARE: self._unknown_shares[self._mask_for(split)]}
        if self._features is None or self._features_are_embeddings:
            return {}
        return self._model_input.named_columns(self._features[self._mask_for(split)])

    def _mask_for(self, split: str) -> np.ndarray:
        """Return a mask of the rows in a split such as "test", in the job's evaluation split."""
        return in_split(self._rows, split, self._task.eval_split)

    def _signals_of_features(self, split: str) -> Signals:
        """Return the input features of a split's rows, as signals that have no model's outputs."""
        assert self._features is not None
        return Signals(Outputs(), features=self._features[self._mask_for(split)])

    def build(
        self, method: str, seed: int | None, score_folder: Path, outputs_folder: Path
    ) -> CandidateModel:
        """Make the candidate for one run, from functions that read its files a split at a time."""
        task = self._task
        # A method that reweights its predictions to balance the groups also caches "plain_logits",
        # the logits from before that reweighting.
        logits_reader = open_cached_run(
            task.tags, self._rows, outputs_folder, {"logits", "plain_logits"}
        )
        hidden_state_reader = open_cached_run(task.tags, self._rows, outputs_folder, {"hidden"})

        def read_scored_rows(split: str) -> pd.DataFrame:
            """Read a split's labels and groups, with the run's uncertainty scores."""
            if split == "train":  # Those rows have no scores.
                return logits_reader.rows(split)
            return read_table(score_folder / task.eval_split / f"{split}.parquet").to_pandas()

        def read_outputs(split: str) -> Outputs:
            """Read the run's logits on a split, with the mask of unreadable rows, if any."""
            is_unreadable = np.empty(0)
            if self._is_unreadable is not None:
                is_unreadable = self._is_unreadable[self._mask_for(split)]
            return replace(logits_reader.outputs(split), unreadable=is_unreadable)

        def read_gate_signals(split: str) -> Signals:
            """Read the run's hidden states on a split, with a frozen encoder's text embeddings."""
            embeddings = None
            if self._features is not None and self._features_are_embeddings:
                embeddings = self._features.values[self._mask_for(split)]  # rows × dimensions
            return Signals(hidden_state_reader.outputs(split), embeddings=embeddings)

        # This is the reason, such as "too long", that the policy gives for an unreadable row.
        unreadable_reason = None if self._is_unreadable is None else self._model_input.unreadable
        # A *plain* model has no debiasing, and stands for what the user would run without fairsure.
        names_without_debiasing = task.settings.plain
        candidate = CandidateModel(
            debiasing=method,
            seed=seed,
            rows=cache(read_scored_rows),
            outputs=cache(read_outputs),
            unreadable=unreadable_reason,
            is_plain=method in names_without_debiasing,
            splits=("train", "validation", "calibration", "test"),
            inputs=self._read_inputs,
            ranges=self._ranges,
        )
        # With `groups_from`, it takes that model of groups and fits none of its own.
        parts = FittedParts(
            self._train_rows, read_gate_signals, groups_from=self._shared_group_model
        )
        # This gives the candidate its gate, and its model of groups if it may infer them.
        return candidate.with_parts(parts, self._may_infer_groups)
