"""A deployed policy's thresholds, set anew from later labelled rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, listing
from fairsure.data.groups import GROUP, attribute_columns, joint_groups, mark_tiny
from fairsure.data.splitter import split_for_audit
from fairsure.data.times import TIME
from fairsure.decision.candidates import CandidateModel, Unreadable
from fairsure.decision.choose import recommend
from fairsure.decision.deployed.monitor import is_random_sample
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.goals import Goals
from fairsure.decision.outcome import outcome_of
from fairsure.decision.policy import Policy, Signals
from fairsure.decision.record import Decision, Outcome
from fairsure.decision.search import SearchSettings
from fairsure.results.scored import PREFIX

SHARES = {"validation": 0.25, "calibration": 0.55}  # the rest are test rows
NO_SAMPLE = (
    "The labelled rows are no random sample: the policy sends far more or fewer of them to review "
    "than of other rows. Label a random sample of all rows, and not the review queue alone."
)


@dataclass(frozen=True)
class Renewal:
    earlier: Decision
    decision: Decision
    earlier_outcome: Outcome  # on the new test rows


def renew(
    model: Predictor,
    signals: Signals,
    rows: pd.DataFrame,
    goals: Goals,
    counted_by: str | None,
    min_group: int,
) -> Renewal:
    """The policy keeps its form, if it had a goal. `rows` are as `later_rows` gives them."""
    earlier, policy = model.decision, Policy.proposed(model.decision)
    labelled = rows["label"].notna().to_numpy()
    if absent := [c.removeprefix(GROUP) for c in attribute_columns(rows) if rows[c].isna().all()]:
        raise FairsureError(f"The guarantee is by group, and no row has {listing(absent)}.")
    if not labelled.any():
        raise FairsureError("No row has a label. If the column has another name, give --label.")
    if earlier.is_certified and not is_random_sample(
        labelled, policy.apply(signals).abstains, earlier
    ):
        raise FairsureError(NO_SAMPLE)
    if signals.uncertainty is not None:
        rows = rows.assign(**{PREFIX + earlier.score: signals.uncertainty})
    rows = rows[labelled].assign(split="test").astype({"label": pd.CategoricalDtype(model.classes)})
    rows["split"] = split_for_audit(rows, SHARES)
    rows = mark_tiny(rows.assign(group=joint_groups(rows, min_group)), min_group)
    has_form = earlier.goals.promises
    candidate = _candidate(model, signals if has_form else replace(signals, groups=None), rows)
    settings = SearchSettings(
        goals,
        [earlier.score],
        [earlier.score] if earlier.score == "sr" else [],
        int((rows["split"] == "calibration").sum()),
        counted_by=counted_by,
        are_alike=TIME not in rows,
        form=replace(policy, checks=()).without_thresholds() if has_form else None,
        harmless=earlier.harmless,
    )
    decision = recommend([candidate], settings)
    if decision.state == "none":
        raise FairsureError(f"No policy can be set on these rows: {decision.reason}.")
    before = _candidate(model, signals, rows).under(earlier, "test")
    outcome = outcome_of(earlier, before, candidate)
    return Renewal(earlier, replace(decision, gate_noise=earlier.gate_noise), outcome)


def _candidate(model: Predictor, signals: Signals, rows: pd.DataFrame) -> CandidateModel:
    """The index of `rows` has their places in the signals."""
    parts = dict(iter(rows.groupby("split")))
    earlier, novelty, groups, unreadable = (
        model.decision,
        signals.novelty,
        signals.groups,
        signals.unreadable,
    )

    def of(values: np.ndarray | None, split: str) -> np.ndarray:
        assert values is not None
        return values[parts[split].index.to_numpy()]

    return CandidateModel(
        earlier.debiasing,
        earlier.seed,
        parts.__getitem__,
        lambda split: signals.outputs[parts[split].index.to_numpy()],
        None if novelty is None else lambda split, noise: of(novelty, split),
        Unreadable(earlier.unreadable, lambda split: of(unreadable, split))
        if earlier.unreadable
        else None,
        None if groups is None else lambda split: of(groups, split),
        model.has_probabilities,
        scale=model.scale,
    )
