"""An audited model as one that a policy can be chosen for, and that policy's manifest."""

from dataclasses import replace
from functools import cache

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import possible_scores, run_of
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.data.inputs.text import TextInput
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.fitted import FittedParts
from fairsure.decision.inferred_groups import can_infer
from fairsure.decision.record import Decision
from fairsure.results import analysis
from fairsure.results.gather import find_standard
from fairsure.sources.base import Signals
from fairsure.sources.columns import OutputColumns
from fairsure.uncertainty.base import Score

FEWEST_ROWS = 50  # on which to fit a gate and a model of the groups


def incumbent_name(models: list[Predictions], given: str | None) -> str:
    names = list(dict.fromkeys(model.model for model in models))
    if given is not None and given not in names:
        raise FairsureError(f"--incumbent: {unknown_name_message('model', given, names)}")
    return given or find_standard(names, names[0])


def candidate(model: Predictions, audit: AuditSettings, incumbent: str) -> CandidateModel:
    """With hidden states it gets a gate. With no training rows, validation rows stand in."""
    run = run_of(model, audit.setup, "imbalanced")
    unfitted = {name: score for name, score in possible_scores(model).items() if not score.fits_on}
    plain = CandidateModel(
        model.model,
        model.seed,
        analysis.score(run, unfitted, analysis.LABELLED).splits.__getitem__,
        cache(run.outputs),
        unreadable=TextInput.unreadable if model.outputs.unreadable.size else None,
        has_probabilities=model.has_logits,
        is_plain=model.model == incumbent,
        scale=model.source.scale,
    )
    train, borrows = run.rows("train"), not model.has("train")
    if not model.outputs.hidden.size or len(train) < FEWEST_ROWS * (2 if borrows else 1):
        return plain
    parts = FittedParts(train, lambda split: Signals(run.outputs(split)), borrows)
    return plain.with_parts(parts, audit.infer_groups and model.has_logits and can_infer(train))


def manifest_of(
    decision: Decision, audit: AuditSettings, model: Predictions, ties: list[int]
) -> Manifest:
    """New rows need only the columns that the policy reads. `ties` is the classes' precedence."""
    source, policy = model.source, decision.policy
    if isinstance(source, OutputColumns):
        scores = {name: column for name, column in source.scores.items() if name == policy.score}
        reads_hidden = policy.gate is not None or policy.infers_groups
        if not (scores or policy.evidence):
            reads_hidden |= "hidden" in Score.named(policy.score)().reads()
        source = replace(source, scores=scores, hidden=source.hidden if reads_hidden else [])
    return Manifest(decision, audit.stand_in, source, audit.roles, ties)
