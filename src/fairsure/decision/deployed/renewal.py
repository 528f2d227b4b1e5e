"""This module sets a deployed policy's thresholds anew, from labelled rows of production.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
*review*, and a `Predictor` applies a saved one. Its *goals* are limits on its errors or its review.
It is chosen on validation rows, *certified* to keep its goals on calibration rows, and reported on
test rows. A `Decision` is the record of all that. Nothing is trained here. *Production rows* are
those that came after deployment, and a `ProductionFile` names their file and its columns. Their
*groups* are demographic, and an *attribute*, such as sex, is one way to group them.

A row goes to review if its uncertainty is above a threshold. A policy's *form* is all of it but its
thresholds: which uncertainty score it reads, or how it weights the classes' probabilities.
`Signals` holds the model's outputs and uncertainty on each row. A `CandidateModel` is a model's
rows and outputs, by split, as `recommend` takes them. That function searches for a policy, and
tries to certify it. `goals.promises` lists the goals that are set.
"""

from dataclasses import dataclass, replace

import pandas as pd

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
from fairsure.sources.base import Signals

# The fractions of the labelled rows that go to these splits. The rest are test rows.
SPLIT_FRACTIONS = {"validation": 0.25, "calibration": 0.55}
SOFTMAX_RESPONSE = "sr"  # the uncertainty score that is 1 − the probability of the predicted class


@dataclass(frozen=True)
class Renewal:
    """A policy with new thresholds, beside the one that it was made from."""

    earlier: Decision  # the earlier policy, with its results on the new test rows
    decision: Decision  # the new policy
    notes: list[str]  # warnings about the file of production rows


def renew(predictor: Predictor, file: ProductionFile, goals: Goals, min_group: int) -> Renewal:
    """Renew a policy: choose and certify new thresholds on the labelled rows of a file.

    The guarantee needs those to be a random sample. If the earlier policy was certified, that is
    checked by how many of them it reviews. A group with under `min_group` rows is not certified.
    """
    earlier = predictor.decision
    # `is_partial=False` makes it an error if the file has no labels or no groups. The result's
    # `frame` has each row's label and groups.
    production_rows, signals = file.read(predictor, is_partial=False)
    is_labelled = production_rows.frame["label"].notna().to_numpy()
    is_reviewed = earlier.policy.apply(signals).abstains  # To abstain is to send a row to review.
    if earlier.is_certified and not is_random_sample(is_labelled, is_reviewed, earlier):
        raise FairsureError(
            "The labelled rows are no random sample: the policy sends far more or fewer of them to "
            "review than of other rows. Label a random sample of all rows, and not the review "
            "queue alone."
        )
    rows = production_rows.frame
    if signals.uncertainty is not None:  # The search reads it from a column of the rows.
        score_column = PREFIX + earlier.policy.score  # "uncertainty_" and the score's name
        rows = rows.assign(**{score_column: signals.uncertainty})
    rows = _split_rows(rows[is_labelled], min_group)
    candidate = _make_candidate(predictor, rows, signals)
    # `counted_by` names what dependent rows share, such as a patient, or is None. `file.time` is
    # the column that orders the rows in time, if there is one.
    decision = _search_thresholds(
        earlier, candidate, goals, unit_name=production_rows.counted_by, is_by_time=bool(file.time)
    )
    # This applies the earlier policy to the new test rows, and counts its errors and reviews there,
    # beside the errors of the model alone.
    earlier_on_new_test = evaluation_of(
        earlier, candidate.apply_policy(earlier.policy, "test"), candidate
    )
    return Renewal(
        earlier=replace(earlier, test=earlier_on_new_test),
        decision=decision,
        notes=production_rows.notes,
    )


def _split_rows(rows: pd.DataFrame, min_group: int) -> pd.DataFrame:
    """Divide labelled rows into validation, calibration and test rows, at random or by their time.

    If they have a column "time", the three splits follow each other in that order. This adds the
    column "split", and "group" (`joint_groups`) for the combination of a row's groups under all
    attributes, with the rare combinations merged into one. It also marks the groups with under
    `min_group` rows in a split, and the classes with very few rows in a group, as *tiny*, which
    means too small to compare.
    """
    # `split_for_audit` moves these fractions of the test rows to the other splits, so all rows
    # start as test rows.
    rows = rows.assign(split=split_for_audit(rows.assign(split="test"), SPLIT_FRACTIONS))
    return mark_tiny(rows.assign(group=joint_groups(rows, min_group)), min_group)


def _make_candidate(predictor: Predictor, rows: pd.DataFrame, signals: Signals) -> CandidateModel:
    """Wrap the deployed model's outputs as a model that the search for a policy can choose.

    The index of `rows` has their positions in `signals`, by which `in_memory` picks out each
    split's outputs.
    """
    decision = predictor.decision
    model_name = decision.debiasing  # its debiasing method, or the user's name for it
    return CandidateModel.in_memory(
        model_name,
        decision.seed,  # the model's training seed, if it has one
        rows,
        signals,
        # The reason to give for reviewing a row that the model cannot read whole, such as "too
        # long" for a text. It is None if such rows are not reviewed.
        unreadable=decision.policy.unreadable,
        # The source is what turns rows into the model's outputs. It `has_logits` if those rate
        # every class, and are not just the predicted class or its probability.
        has_probabilities=predictor.source.has_logits,
        # A model of two classes may give one number for each row, such as a credit score. The
        # thresholds are then also reported as values of that number.
        scale=predictor.source.scale,
    )


def _search_thresholds(
    earlier: Decision,
    candidate: CandidateModel,
    goals: Goals,
    unit_name: str | None,
    is_by_time: bool,
) -> Decision:
    """Search the candidate's rows for thresholds that meet the goals, and try to certify them.

    A policy that had goals keeps its form. For one that had none the form is searched too, among
    those that do not guess a row's group from its features. `unit_name` says what dependent rows
    share, such as a patient. If the search has only one policy to try, it may certify it on the
    validation and calibration rows together, unless they were split by time and so are not one
    random sample.
    """
    policy = earlier.policy
    if earlier.goals.promises:
        form = policy.without_thresholds()
    else:
        form = None
        candidate = replace(candidate, groups=None)  # Drop the guesses of each row's group.
    scores = [policy.score]  # the names of the uncertainty scores to try
    # The search may shift the logits to favour a class. It does so only with these scores, which it
    # can compute anew from logits alone.
    recomputable_scores = scores if policy.score == SOFTMAX_RESPONSE else []
    n_calibration_rows = len(candidate.rows("calibration"))
    settings = SearchSettings(
        goals,
        scores,
        recomputable_scores,
        n_calibration_rows,
        counted_by=unit_name,
        can_pool_validation_rows=not is_by_time,
        form=form,
    )
    decision = recommend([candidate], settings)
    if decision.state == "none":  # The search found no usable policy, and `reason` says why.
        raise FairsureError(f"No policy can be set on these rows: {decision.reason}.")
    # A policy may also review the rows that an out-of-distribution detector flags. That was not
    # refitted, so the standard deviation that its Gaussians were widened by (`gate_noise`) stays.
    return replace(decision, policy=replace(decision.policy, gate_noise=policy.gate_noise))
