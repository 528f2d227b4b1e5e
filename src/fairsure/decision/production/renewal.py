"""This module sets a deployed policy's thresholds anew, from labelled rows of production.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
*review*, and a `Predictor` applies a saved one. Its *goals* are limits on its errors or its review.
It is chosen on validation rows, *certified* to keep its goals on calibration rows, and reported on
test rows. A `Decision` is the record of all that, and a `Manifest` describes the saved policy.
Nothing is trained here.

A policy's *form* is all of it but its thresholds: which uncertainty score it reads, or how it
weights the classes' probabilities. `Signals` holds the model's outputs and uncertainty on each row.
A *unit* is a set of rows that are not independent, such as one patient's or the copies of a row.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.groups import joint_groups, mark_tiny
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splitter import split_for_audit
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.choose import evaluation_of, recommend
from fairsure.decision.deployed.drift import make_histograms
from fairsure.decision.deployed.history import made_today
from fairsure.decision.deployed.manifest import Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.goals import Goals
from fairsure.decision.production.rows import (
    ProductionRows,
    ProductionSettings,
    read_production_rows,
)
from fairsure.decision.record import Decision
from fairsure.decision.search import SearchSettings
from fairsure.results.scored import PREFIX

# The fractions of the labelled rows that go to these splits. The rest are test rows.
SPLIT_FRACTIONS = {"validation": 0.25, "calibration": 0.55}
MIN_ROWS = 10  # With fewer, some split would have none.
SOFTMAX_RESPONSE = "sr"  # the uncertainty score that is 1 − the probability of the predicted class


@dataclass(frozen=True)
class Renewal:
    """A policy with new thresholds, beside the one that it was made from."""

    earlier: Decision  # the earlier policy, with its results on the new test rows
    manifest: Manifest  # the new policy
    rows: ProductionRows  # all the rows that were read, with the earlier policy's decisions
    notes: list[str]  # warnings about those rows, and which of them were used


def renew(
    predictor: Predictor,
    sheet: Sheet,
    checksum: str,
    settings: ProductionSettings,
    goals: Goals,
    min_group: int,
) -> Renewal:
    """Choose and certify new thresholds for a policy, on a user's table that has this checksum.

    It uses the labelled rows that are a random sample, and of those only the ones since the rows
    last changed. A group with under `min_group` rows is not certified, unless it was before.
    """
    earlier = predictor.decision
    production_rows = read_production_rows(predictor, sheet, settings, goals, is_partial=False)
    if production_rows.sample.doubt:
        raise FairsureError(production_rows.sample.doubt)
    notes = list(production_rows.notes)
    positions = np.flatnonzero(production_rows.sample.for_errors)
    if change := production_rows.change:
        is_sampled = production_rows.sample.for_errors
        positions = np.sort(production_rows.timeline.rows_since(change.latest_row, is_sampled))
        notes.append(
            f"The rows changed from about {production_rows.name_row(change.likeliest_row)}. "
            f"Only the {len(positions):,} labelled rows from "
            f"{production_rows.name_row(change.latest_row)} on are used."
        )
    if len(positions) < MIN_ROWS:
        problem = f"{len(positions)} labelled rows are too few to set thresholds on."
        raise FairsureError(" ".join([*notes, problem]))
    rows = _take_with_copies(predictor, production_rows, positions)
    frame = _split_rows(rows.frame.set_axis(positions), min_group)
    candidate = _make_candidate(predictor, frame, production_rows)
    decision = _search_thresholds(earlier, candidate, goals, rows)
    earlier_on_new_test = evaluation_of(
        earlier, candidate.apply_policy(earlier.policy, "test"), candidate
    )
    version = made_today(decision, [checksum], parent=earlier.policy_id)
    manifest = replace(
        predictor.manifest,
        decision=decision,
        histograms=make_histograms(predictor.source, production_rows.signals, positions),
        history=(*predictor.manifest.versions, version),
    )
    return Renewal(
        earlier=replace(earlier, test=earlier_on_new_test),
        manifest=manifest,
        rows=production_rows,
        notes=notes + rows.notes,
    )


def _take_with_copies(predictor: Predictor, rows: ProductionRows, positions: np.ndarray) -> Rows:
    """Select the rows at these positions. Unless a column gives units, copies of a row form one."""
    selected = rows.rows.take(positions)
    if selected.counted_by:
        return selected
    outputs = rows.signals.outputs[positions]
    return selected.with_units(
        lambda _: predictor.source.copies(selected.sheets[0], outputs, selected.frame)
    )


def _split_rows(rows: pd.DataFrame, min_group: int) -> pd.DataFrame:
    """Divide labelled rows into validation, calibration and test rows, at random or by their time.

    This adds the column "split", and "group" for the combination of a row's groups under all
    attributes, such as sex and age. It also marks the groups with under `min_group` rows in a
    split, and the classes with very few rows in a group, as too small to compare.
    """
    # The splitter draws the other splits out of the rows that are marked as test rows.
    rows = rows.assign(split=split_for_audit(rows.assign(split="test"), SPLIT_FRACTIONS))
    return mark_tiny(rows.assign(group=joint_groups(rows, min_group)), min_group)


def _make_candidate(
    predictor: Predictor, frame: pd.DataFrame, rows: ProductionRows
) -> CandidateModel:
    """Wrap the deployed model's outputs as a model that the search for a policy can choose.

    `frame` has the rows to use, and its index has their positions among all the `rows`.
    """
    decision = predictor.decision
    if rows.signals.uncertainty is not None:
        score_column = PREFIX + decision.policy.score  # as in "uncertainty_sr"
        frame = frame.assign(**{score_column: rows.signals.uncertainty[frame.index]})
    model_name = decision.debiasing
    return CandidateModel.in_memory(
        model_name,
        decision.seed,
        frame,
        rows.signals,
        # The reason to give for reviewing a row that the model cannot read whole, if any.
        unreadable=decision.policy.unreadable,
        ranges=decision.policy.ranges,  # the plausible values of its inputs, which do not change
        has_probabilities=predictor.source.has_logits,
        scale=predictor.source.scale,  # the scale that thresholds are reported on
        precedence=predictor.manifest.precedence,  # which class wins a tie
    )


def _search_thresholds(
    earlier: Decision, candidate: CandidateModel, goals: Goals, rows: Rows
) -> Decision:
    """Search the candidate's rows for thresholds that meet the goals, and try to certify them.

    A policy that had goals keeps its form. For one that had none the form is searched too, among
    those that use no estimate of a row's group. Rows that were split by time are not one random
    sample, so validation rows cannot then join the calibration rows.
    """
    policy = earlier.policy
    if earlier.goals.promises:
        form = policy.without_thresholds()
    else:
        form = None
        candidate = replace(candidate, groups=None)
    scores = [policy.score]
    settings = SearchSettings(
        goals=goals,
        scores=scores,
        # The search can recompute these scores after it has added an offset to each class's logit.
        of_logits=scores if policy.score == SOFTMAX_RESPONSE else [],
        calibration_rows=len(candidate.rows("calibration")),
        counted_by=rows.counted_by,  # what the units are, if there are any
        can_pool_validation_rows=not rows.roles.time,
        form=form,
        earlier_bounds=earlier.certificate.bounds,
    )
    decision = recommend([candidate], settings)
    if decision.state == "none":  # No model was chosen.
        raise FairsureError(f"No policy can be set on these rows: {decision.reason}.")
    # The out-of-distribution detector was not refitted, so the noise that it allows for in the
    # hidden states (`gate_noise`) is still the earlier policy's.
    return replace(decision, policy=replace(decision.policy, gate_noise=policy.gate_noise))
