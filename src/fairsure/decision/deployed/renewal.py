"""A deployed policy's thresholds, set anew from later labelled rows."""

from dataclasses import dataclass, replace

from fairsure.common.errors import FairsureError
from fairsure.data.groups import joint_groups, mark_tiny
from fairsure.data.splitter import split_for_audit
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import evaluation_of, recommend
from fairsure.decision.deployed.monitor import is_random_sample
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.production_rows import ProductionFile
from fairsure.decision.goals import Goals
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.results.scored import PREFIX

SHARES = {"validation": 0.25, "calibration": 0.55}  # the rest are test rows
NO_SAMPLE = (
    "The labelled rows are no random sample: the policy sends far more or fewer of them to review "
    "than of other rows. Label a random sample of all rows, and not the review queue alone."
)


@dataclass(frozen=True)
class Renewal:
    earlier: Decision  # with what it gives the new test rows
    decision: Decision
    notes: list[str]


def renew(model: Predictor, file: ProductionFile, goals: Goals, min_group: int) -> Renewal:
    """The policy keeps its form, if it had a goal."""
    earlier, policy, source = model.decision, model.decision.policy, model.source
    later, signals = file.read(model, is_partial=False)
    rows, labelled = later.frame, later.frame["label"].notna().to_numpy()
    abstained = policy.apply(signals).abstains
    if earlier.is_certified and not is_random_sample(labelled, abstained, earlier):
        raise FairsureError(NO_SAMPLE)
    if signals.uncertainty is not None:
        rows = rows.assign(**{PREFIX + policy.score: signals.uncertainty})
    rows = rows[labelled].assign(split=split_for_audit(rows[labelled].assign(split="test"), SHARES))
    rows = mark_tiny(rows.assign(group=joint_groups(rows, min_group)), min_group)
    candidate = CandidateModel.in_memory(
        earlier.debiasing,
        earlier.seed,
        rows,
        signals,
        unreadable=policy.unreadable,
        has_probabilities=source.has_logits,
        scale=source.scale,
    )
    form = policy.without_thresholds() if earlier.goals.promises else None
    settings = SearchSettings(
        goals,
        [policy.score],
        [policy.score] if policy.score == "sr" else [],
        int((rows["split"] == "calibration").sum()),
        counted_by=later.counted_by,
        can_pool_validation_rows=not file.time,
        form=form,
    )
    decision = recommend([candidate if form else replace(candidate, groups=None)], settings)
    if decision.state == "none":
        raise FairsureError(f"No policy can be set on these rows: {decision.reason}.")
    decision = replace(decision, policy=replace(decision.policy, gate_noise=policy.gate_noise))
    before = evaluation_of(earlier, candidate.apply_policy(policy, "test"), candidate)
    return Renewal(replace(earlier, test=before), decision, later.notes)
