"""Read rows that came after a policy was deployed, apply the policy, and count what it did.

A *policy* is a classifier's decision rule, with checks that send some rows to a person for review.
A `Predictor` applies a saved one, and its `manifest` describes it. A *goal* limits a rate, such as
that of wrong decisions, and a `Bound` is that limit in one group or class. A `Tally` has the counts
of events and trials behind such rates.

An *attribute*, such as sex, divides the rows into *groups*. Several columns can be *crossed* into
one attribute, whose groups have names such as "female × young". A *unit* is a set of rows that are
not independent, such as one patient's, and a guarantee counts it once. A `Sheet` is a user's table
as it was given, and `Rows` has its checked labels, groups and units in its `frame`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data import units
from fairsure.data.copies import COPIES
from fairsure.data.groups import CROSS, GROUP, GroupColumns, attribute_columns, read_yes_or_no
from fairsure.data.labels import read_labels
from fairsure.data.rows import KnownNames, Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splits import read_times
from fairsure.decision.coverage import overall_bounds
from fairsure.decision.deployed.drift import (
    MIN_RECENT_ROWS,
    Drift,
    has_moved,
    model_score,
    watched_columns,
)
from fairsure.decision.deployed.files import MODEL_PREDICTION
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.spot_checks import SPOT_CHECK
from fairsure.decision.evaluation import GroupOutcome
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.goals.max_miss import MaxMiss
from fairsure.decision.policy import RowDecisions
from fairsure.decision.production.labels import LabelledOutcomes, Sample
from fairsure.decision.production.order import find_batches, find_falling_dates, undo_sorting
from fairsure.decision.production.timeline import Change, Timeline
from fairsure.decision.record import Decision
from fairsure.decision.tally import BoundRows, Tally
from fairsure.metrics.counts import Outcomes
from fairsure.sources.base import Signals

NO_TIME = "none"  # The user gives this in place of a column, to say that the rows have no order.


@dataclass(frozen=True)
class ProductionSettings:
    """What the user says about a table of later rows.

    A label, group or unit column that is not named here has the name that it had when the policy
    was made.
    """

    label: str | None = None
    groups: list[str] = field(default_factory=list)  # one for each of the policy's group columns
    unit: str | None = None  # "none" says that the rows are independent
    time: str | None = None  # the column that orders the rows; by default they are in order
    final: str | None = None  # the column with the decision that was finally made, after review
    random_sample: bool = False  # whether the user vouches that the labelled rows are random


@dataclass(frozen=True)
class ProductionRows:
    """Later rows, with a policy's decisions on them. They are in order of time, if they have one.

    Attributes:
        rows: Their labels, groups and units.
        signals: The model's outputs on them, and all else that the policy reads.
        decisions: The class that the policy gives each, and whether it goes to review.
        sample: Which of them may be counted for errors, and which for review.
        timeline: Their division into periods.
        notes: What the user should know about how they were read.
        final_decisions: The number of the class that each was finally given, or −1 if that is not
            known. None if the user named no such column.
        drifts: The model's inputs, and its score, that have moved since the policy was made.
        change: When the errors or review last rose, or a drifted column last moved, if ever.
        first_relevant: The place in time from which the rows bear on the policy. It is above 0 if
            only the earlier rows are unlike those that the policy was made on.
    """

    rows: Rows
    signals: Signals
    decisions: RowDecisions
    sample: Sample
    timeline: Timeline
    notes: list[str]
    final_decisions: np.ndarray | None = None
    drifts: list[Drift] = field(default_factory=list)
    change: Change | None = None
    first_relevant: int = 0

    @property
    def sheet(self) -> Sheet:
        """The same rows in the same order, with all their columns as they were given."""
        return self.rows.sheets[0]

    def tally(self, bounds: Sequence[Bound], outcomes: Outcomes | None = None) -> Tally:
        """Count these bounds' events and trials in each period, as periods × bounds.

        The bounds must all limit errors, or all limit review. `outcomes` gives each row's class and
        whether it was reviewed, in place of the policy's own decisions.
        """
        frame = self.rows.frame
        is_counted = self.sample.for_errors
        if not bounds[0].kind.limits_errors:
            is_counted = self.sample.for_review
            # The class plays no part in counting review, so unlabelled rows may have any.
            frame = frame.fillna({"label": frame["label"].cat.categories[0]})
        if outcomes is None:
            outcomes = self.decisions.outcomes
        return BoundRows(bounds, frame[is_counted]).tally_by_period(
            outcomes[is_counted], self.timeline.period_of_row[is_counted], len(self.timeline.starts)
        )

    def name_row(self, position: int) -> str:
        """Say where a place in time is, by a row's number in the user's table and by any time."""
        place = f"row {self.sheet.lines[position]:,}"
        if time_column := self.rows.roles.time:
            time = self.sheet.take(np.array([position])).strings(time_column)[0].as_py()
            return f"{time} ({place})"
        return place


def read_production_rows(
    predictor: Predictor, sheet: Sheet, settings: ProductionSettings, goals: Goals, is_partial: bool
) -> ProductionRows:
    """Check a table of later rows, apply the policy, and find which rows can test these goals.

    With `is_partial` the table is whatever has come in so far, so it may lack labels and groups,
    and have very few units. Otherwise it must be fit to certify a policy, and a column that looks
    like a person's id is an error unless the user has said what the unit is.
    """
    rows = _read_rows(predictor, sheet, settings, is_partial)
    (sheet,) = rows.sheets  # Rows that are marked as training rows are gone from it.
    signals = predictor.signals(sheet)
    decisions = predictor.decision.policy.apply(signals)
    sample = _choose_sample(predictor, rows, signals, decisions, settings.random_sample)
    _refuse_training_rows(predictor, rows, signals, sample.for_errors)
    final_decisions = None
    if settings.final:
        final_classes = read_labels(sheet, settings.final, None, True, predictor.classes)
        final_decisions = final_classes.set_categories(predictor.classes).codes.astype(int)
    production_rows = ProductionRows(
        rows=rows,
        signals=signals,
        decisions=decisions,
        sample=sample,
        timeline=Timeline(np.arange(len(sheet)), is_in_time_order=False),
        notes=[*rows.notes, *sample.notes],
        final_decisions=final_decisions,
    )
    if settings.time != NO_TIME:
        production_rows = _with_order_of_time(production_rows, predictor, goals)
    return _with_drift(production_rows, predictor)


def _read_rows(
    predictor: Predictor, sheet: Sheet, settings: ProductionSettings, is_partial: bool
) -> Rows:
    """Read each row's label, groups and unit, after sorting the rows by any column of times."""
    time_column = None if settings.time == NO_TIME else settings.time
    if time_column:
        order = np.argsort(read_times(sheet, time_column), kind="stable")
        sheet = replace(sheet, table=sheet.table.take(order), lines=sheet.lines[order])
    elif not settings.time and (date_column := find_falling_dates(sheet)):
        raise FairsureError(
            f"{sheet.source} has its newest rows first, by {date_column!r}, and later rows must "
            f"come last. Give {setting('time', date_column)}, or {setting('time', NO_TIME)} if "
            "that column is not when the rows arrived."
        )
    # In a file from `predict`, "prediction" is the policy's, and the model's own has another name.
    if MODEL_PREDICTION in sheet and "abstain" in sheet:
        sheet = sheet.renamed({MODEL_PREDICTION: "prediction"})
    roles = predictor.manifest.roles  # which columns hold the label, the groups and so on
    if settings.label:
        sheet.column(settings.label)  # This raises an error if there is no such column.
        roles = replace(roles, label=settings.label)
    unit_column = settings.unit or _certified_unit_column(predictor.decision, sheet)
    roles = replace(roles, unit=unit_column, time=time_column)
    groups_by_attribute = {
        attribute: _known_groups(predictor.decision, attribute)
        for attribute in roles.groups.attributes
    }
    known_names = KnownNames(predictor.classes, groups_by_attribute, is_partial)
    sheet = _rename_group_columns(sheet, settings.groups, roles.groups, known_names)
    rows = Rows.read({"all": sheet}, roles, known_names)  # One table has all the rows.
    if not is_partial:
        rows.refuse_unnamed_unit(exempt=settings.groups)
    # No copies are looked for: an input that recurs in live traffic counts each time.
    return rows.with_units(find_copies=lambda _: None, fewest=0 if is_partial else units.FEWEST)


def _certified_unit_column(decision: Decision, sheet: Sheet) -> str | None:
    """Return the column of the units that the guarantee counted, or None if no column gave any."""
    certified_unit = decision.certificate.counted_by
    if certified_unit == COPIES:  # The units were sets of equal rows that fairsure itself found.
        return None
    if certified_unit and certified_unit not in sheet:
        raise FairsureError(
            f"The guarantee counts each {certified_unit} once, and {sheet.source} has no such "
            f"column. Name it with {setting('unit')}, or give {setting('unit', units.NO_UNIT)} if "
            "the rows are independent."
        )
    return certified_unit


def _rename_group_columns(
    sheet: Sheet, file_columns: list[str], policy_groups: GroupColumns, known_names: KnownNames
) -> Sheet:
    """Give the group columns that the user named the names that the policy knows them by.

    If the policy has one column whose groups are crossed, the user may name the separate columns
    instead, and they are crossed here. `known_names` has the policy's groups by attribute, and as
    `words` the single values that their names are made of.
    """
    policy_columns = policy_groups.columns
    if not file_columns:
        return sheet
    if not policy_columns:
        raise FairsureError(f"The policy has no groups, so it takes no {setting('group')}.")
    are_several_for_one = len(policy_columns) == 1 and len(file_columns) > 1
    if are_several_for_one and any(
        CROSS in group for group in known_names.groups[policy_columns[0]]
    ):
        crossing = GroupColumns(crossed=file_columns)
        (crossed_groups,) = crossing.read(sheet, known=known_names.words).values()
        crossed_column = CROSS.join(file_columns)
        table = sheet.table.append_column(crossed_column, pa.array(crossed_groups))
        sheet = replace(sheet, table=table)
        file_columns = [crossed_column]
    if len(file_columns) != len(policy_columns):
        raise FairsureError(
            f"Give {setting('group')} once for each of {short_list(policy_columns)}, in order."
        )
    return sheet.renamed(dict(zip(file_columns, policy_columns, strict=True)))


def _known_groups(decision: Decision, attribute: str) -> set[str]:
    """Return the names of an attribute's groups that a policy was tested or certified on.

    They come from its results on the test rows, and from its certificate's bounds. A record that
    names no attribute counts for any attribute.
    """
    test_results = decision.test.groups if decision.test else []
    records: list[GroupOutcome | Bound] = [*test_results, *decision.certificate.bounds]
    return {
        record.group for record in records if record.group and record.attribute in (attribute, None)
    }


def _choose_sample(
    predictor: Predictor,
    rows: Rows,
    signals: Signals,
    decisions: RowDecisions,
    is_declared_random: bool,
) -> Sample:
    """Choose the labelled rows that are a random sample, or find reason to doubt that any are."""
    (sheet,) = rows.sheets
    is_spot_check = None
    if SPOT_CHECK in sheet:
        marks = read_yes_or_no(
            sheet, SPOT_CHECK, "no true or false", "Keep it as `predict` wrote it."
        )
        is_spot_check = marks >= 0.5  # An empty value is NaN, and so is no spot check.
    classes = predictor.classes
    labelled_outcomes = LabelledOutcomes(
        outcomes=np.where(decisions.abstains, len(classes), decisions.predictions),
        names=[*(f"were decided as “{name}”" for name in classes), "went to review"],
        is_labelled=rows.frame["label"].notna().to_numpy(),
        is_spot_check=is_spot_check,
        reported_mix=predictor.reported_outcomes,
        log_odds=np.diff(signals.outputs.logits)[:, 0] if len(classes) == 2 else None,
    )
    return labelled_outcomes.choose_sample(is_declared_random)


def _refuse_training_rows(
    predictor: Predictor, rows: Rows, signals: Signals, is_counted: np.ndarray
) -> None:
    """Raise an error if many of the masked rows are among those that trained or chose the model."""
    if not predictor.training_rows or not is_counted.any():
        return
    sheet = rows.sheets[0][is_counted]
    keys = predictor.source.row_keys(sheet, signals.outputs[is_counted])
    if keys is None:
        return
    if overlap := predictor.training_rows.estimate_overlap(keys, rows.frame["label"][is_counted]):
        raise FairsureError(
            f"{sheet.source}: about {overlap:,} of its {len(sheet):,} labelled rows were used to "
            "train or choose this model, which looks too good on those. Give only rows that it "
            "has not seen."
        )


def _with_order_of_time(
    unordered: ProductionRows, predictor: Predictor, goals: Goals
) -> ProductionRows:
    """Take the rows' order for that of time, and look for a rise in errors or review.

    Rows that are sorted by their score, label or group are shuffled within each sorted batch. One
    of the model's inputs may be a time, such as a month, or may not. If the rows are sorted by one
    and show a rise, the user must say which it is.
    """
    has_time_column = bool(unordered.rows.roles.time)
    columns = [] if has_time_column else _columns_that_are_no_time(unordered, predictor)
    order, sorted_by = undo_sorting(columns, unordered.timeline.n_rows)
    if not sorted_by:
        ordered = replace(unordered, timeline=Timeline(order, is_in_time_order=True))
        tallies = [ordered.tally(bounds) for bounds in _bounds_to_watch(ordered.rows.frame, goals)]
        rise = ordered.timeline.find_rise(tallies)
        inputs = {} if has_time_column else ordered.signals.inputs
        sorted_inputs = (name for name in inputs if find_batches(inputs[name][order]) is not None)
        sorted_by = next(sorted_inputs, None)
        if not sorted_by:
            return replace(ordered, change=rise)
        if rise:
            raise FairsureError(
                f"{ordered.sheet.source} is sorted by {sorted_by!r}, and its errors rise from "
                f"about {ordered.name_row(rise.likeliest_row)}. If later rows are later in time, "
                f"give {setting('time', sorted_by)}. If not, give {setting('time', NO_TIME)}."
            )
    note = (
        f"The rows are sorted by {sorted_by}, so no change over time is looked for. "
        f"{setting('time')} names a column that orders them."
    )
    return replace(unordered, notes=[*unordered.notes, note])


def _with_drift(rows: ProductionRows, predictor: Predictor) -> ProductionRows:
    """Find the columns that have drifted and, for those that drifted far, when they last moved.

    Labels from before such a move say nothing about the rows since, so it counts as a change. If
    the rows since then have not drifted far, it is the earlier ones that are foreign to the policy,
    as when it was certified anew on the end of this same file. Those are then set aside.
    """
    timeline, is_counted = rows.timeline, rows.sample.for_review

    def find_drift_since(place: int) -> list[Drift]:
        """List the columns that have drifted among the rows from this place in time on."""
        positions = timeline.rows_since(place, is_counted)
        return predictor.find_drift(rows.signals, positions, timeline.is_in_time_order)

    drifts = find_drift_since(0)
    far_columns = {drift.column for drift in drifts if drift.is_large}
    has_shifted = partial(has_moved, units_per_row=predictor.decision.certificate.units_per_row)
    shifts = []
    for histogram in predictor.manifest.histograms:
        if histogram.column in far_columns:
            values = watched_columns(predictor.source, rows.signals)[histogram.column]
            periods = timeline.period_of_row[is_counted]
            counts = histogram.count_by_period(values[is_counted], periods, len(timeline.starts))
            shifts.append(timeline.find_shift(counts, has_shifted))
    latest_shift = max(filter(None, shifts), default=None)
    if not latest_shift:
        return replace(rows, drifts=drifts)
    rows = replace(rows, change=max(filter(None, [latest_shift, rows.change])))
    recent_drifts = find_drift_since(latest_shift.latest_row)
    n_recent = timeline.n_rows - latest_shift.latest_row
    if any(drift.is_large for drift in recent_drifts) or n_recent < MIN_RECENT_ROWS:
        return replace(rows, drifts=drifts)
    return replace(rows, drifts=recent_drifts, first_relevant=latest_shift.latest_row)


def _columns_that_are_no_time(
    rows: ProductionRows, predictor: Predictor
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield, by name, the values that a file may be sorted by and that cannot stand for time."""
    yield model_score(predictor.source, rows.signals)
    yield "their uncertainty", rows.decisions.uncertainty
    yield "their predicted class", rows.decisions.predictions
    yield "whether they went to review", rows.decisions.abstains.astype(int)
    frame = rows.rows.frame
    for column in ("label", *attribute_columns(frame)):
        codes = frame[column].cat.codes.to_numpy(int)  # A missing value has the code −1.
        yield column.removeprefix(GROUP), np.where(codes < 0, np.nan, codes)


def _bounds_to_watch(frame: pd.DataFrame, goals: Goals) -> Iterator[list[Bound]]:
    """Yield the sets of rates in which a change is looked for. Their limits play no part.

    They are each class's wrong decisions, over all rows and in each group, and what each goal
    limits over all rows.
    """
    classes = list(frame["label"].cat.categories)
    every_class = MaxMiss(limits=dict.fromkeys(classes, 1))
    error_bounds = list(every_class.bounds(classes))
    for column in attribute_columns(frame):
        for group in frame[column].cat.categories:
            error_bounds += every_class.bounds(classes, column.removeprefix(GROUP), group)
    goal_bounds = [bound for bound in overall_bounds(goals, classes) if bound.kind is not MaxMiss]
    yield error_bounds + [bound for bound in goal_bounds if bound.kind.limits_errors]
    if review_bounds := [bound for bound in goal_bounds if not bound.kind.limits_errors]:
        yield review_bounds
