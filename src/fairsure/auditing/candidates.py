"""This module prepares audited models for the choice of a policy, and records the chosen one.

A *policy* is a decision rule, with the checks that send uncertain rows to human review. It is
chosen among `CandidateModel`s, and compared with the *incumbent*, which is the baseline model that
the user would run anyway. From a model's hidden states a policy can get two fitted parts: the
*gate*, which is an out-of-distribution check, and a classifier that infers each row's demographic
group. A `Decision` records the chosen model and policy.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. Its `source` says where the
outputs were read from, which may be `OutputColumns` of the user's table. `AuditSettings` are the
user's options.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import as_model_run, available_scores
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.inputs.text import TextInput
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.deployed.drift import make_histograms
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.deployed.training_rows import TRAINING_ROWS, TrainingRows
from fairsure.decision.fitted import FittedParts
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.ranges import plausible_ranges
from fairsure.decision.record import Decision
from fairsure.results import analysis
from fairsure.results.gather import find_standard
from fairsure.sources.base import Signals, keys_of_outputs
from fairsure.sources.columns import OutputColumns
from fairsure.uncertainty.base import Score, State

MIN_ROWS_FOR_FITTED_PARTS = 50


def choose_incumbent(models: list[Predictions], user_choice: str | None) -> str:
    """Return the name of the incumbent, which the user may have given with --incumbent.

    Otherwise it is the model called "standard" in any letter case, which is the usual name for one
    with no debiasing, or else the first model. An unknown name is an error that names the option.
    """
    names = list(dict.fromkeys(model.name for model in models))
    if user_choice is not None and user_choice not in names:
        problem = unknown_name_message("model", user_choice, names)
        raise FairsureError(f"{setting('incumbent')}: {problem}")
    return user_choice or find_standard(names, names[0])  # The second argument is the fallback.


def build_candidate(
    model: Predictions, settings: AuditSettings, incumbent: str, tie_break_order: list[int]
) -> CandidateModel:
    """Make a candidate of a model, with those of its uncertainty scores that need no fitting.

    It also gets the fitted parts if it has hidden states and enough rows. With no training rows,
    those are fitted on one half of the validation rows and applied to the other, which takes twice
    as many.

    `run` gives the model's rows and outputs for a split, and `settings.setup` is the data set's
    name. A score needs fitting if it has splits that it `fits_on`. `LABELLED` names the validation,
    calibration and test splits, and `analysis.score` adds the predicted class and the scores to
    their rows. In a `CandidateModel`, `debiasing` is the model's name, and `is_plain` marks the
    incumbent. `Signals` wraps outputs in the form that a policy reads. `can_infer` says whether
    there are groups to tell apart, and not too many.
    """
    run = as_model_run(model, settings.setup, "imbalanced")  # That is all rows, with no balancing.
    scores = {name: score for name, score in available_scores(model).items() if not score.fits_on}
    splits = [*analysis.LABELLED, "train"] if model.has_split("train") else analysis.LABELLED
    scored_rows_by_split = analysis.score(run, scores, splits).splits

    def read_inputs(split: str) -> dict[str, np.ndarray]:
        """Return, by its name, the model's score on a split, if that has no fixed range."""
        return model.source.inputs_from(run.outputs(split))

    # In `outputs.unreadable`, a Hugging Face model marks the texts that were too long for it. Those
    # go to review, and `TextInput.unreadable` is the reason that is given: "too long".
    too_long_reason = TextInput.unreadable if model.outputs.unreadable.size else None
    candidate = CandidateModel(
        debiasing=model.name,
        seed=model.seed,
        rows=scored_rows_by_split.__getitem__,
        outputs=cache(run.outputs),
        unreadable=too_long_reason,
        # This is false if the model gives only a predicted class, with or without its probability.
        has_probabilities=model.has_logits,
        is_plain=model.name == incumbent,
        # With two classes, this says how to convert log-odds to the number in the user's file, so
        # that the policy's thresholds can be reported in terms of that number.
        scale=model.source.scale,
        precedence=tie_break_order,  # the class codes, in the order that they win a tie
        splits=tuple(scored_rows_by_split),
        inputs=cache(read_inputs),
        # A score far outside those of the validation rows will send its row to review.
        ranges=plausible_ranges(read_inputs("validation")),
    )
    fitting_rows = run.rows("train")  # With no training rows, these are the validation rows.
    fits_on_validation = not model.has_split("train")
    min_rows = MIN_ROWS_FOR_FITTED_PARTS * (2 if fits_on_validation else 1)
    if not model.outputs.hidden.size or len(fitting_rows) < min_rows:
        return candidate
    parts = FittedParts(fitting_rows, lambda split: Signals(run.outputs(split)), fits_on_validation)
    infers_groups = settings.infer_groups and model.has_logits and can_infer(fitting_rows)
    # The copy gets the gate, and the classifier of groups if `infers_groups`. Each is fitted only
    # when a policy first needs it.
    return candidate.with_parts(parts, infers_groups)


def build_manifest(
    decision: Decision, settings: AuditSettings, model: Predictions, tie_break_order: list[int]
) -> Manifest:
    """Make the record that is saved with the chosen policy, and says how to apply it to new rows.

    It lists the user's uncertainty columns and the hidden states only if the policy reads them, so
    that new rows need not have the others. `tie_break_order` has the class codes in the order that
    they win a tie.

    In the `Manifest`, that order is called `precedence`, and `roles` names the columns with the
    label and the groups. `settings.stand_in` says that the data is generated.
    """
    source = model.source
    policy = decision.policy
    if isinstance(source, OutputColumns):
        # `source.scores` maps the name of each of the user's uncertainty scores to its column, and
        # `policy.score` is the name of the score that the policy uses.
        user_score = {
            name: column for name, column in source.scores.items() if name == policy.score
        }
        reads_hidden = policy.gate is not None or policy.infers_groups
        # A policy with `evidence` puts its thresholds on weighted class probabilities, and has no
        # uncertainty score. Otherwise the score is the user's column, or a `Score` that fairsure
        # computes, whose `reads()` names the outputs that it needs. `source.hidden` lists the
        # columns with the hidden states.
        has_computed_score = not (user_score or policy.evidence)
        if has_computed_score:
            reads_hidden |= "hidden" in Score.named(policy.score)().reads()
        source = replace(source, scores=user_score, hidden=source.hidden if reads_hidden else [])
    is_held_out = model.rows["split"].isin(analysis.LABELLED).to_numpy()
    return Manifest(
        decision=decision,
        # The histograms of the model's score, which later rows are compared with to find drift.
        histograms=make_histograms(source, Signals(model.outputs), is_held_out),
        generated_data=settings.stand_in,
        source=source,
        roles=settings.roles,
        outcomes=settings.outcomes,
        precedence=tie_break_order,
    )


def sketch_training_rows(model: Predictions) -> dict[str, State]:
    """Return, as a policy's fitted part, a noisy sketch of any rows marked as training rows.

    It lets `monitor` and `certify` notice those rows in a later file that does not mark them.
    """
    is_training = (model.rows["split"] == "train").to_numpy()
    if not is_training.any() or not model.has_logits:
        return {}
    keys = keys_of_outputs(model.outputs[is_training])  # Equal outputs have equal keys.
    return {TRAINING_ROWS: vars(TrainingRows.sketch(keys, model.rows["label"][is_training]))}
