"""What a policy gives the test rows. This reports, and changes no choice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of, group_display_names
from fairsure.decision.candidates import CandidateModel, PolicyResult
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.tally import BoundList, BoundRows
from fairsure.metrics.cells import Attribute
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.metrics.selection import Performance, has_collapsed
from fairsure.metrics.units import share_by_cell

LEVELS, LEAST_REACH = 16, 0.25  # of review on the curve, which reaches twice the policy's or that


@dataclass(frozen=True)
class GroupOutcome:
    """Counts of test rows. The rates are in percent."""

    group: str | None  # None for all rows
    rows: int
    errors: int
    accepted: int
    accepted_errors: int
    attribute: str | None = None
    tiny: bool = False
    label: str | None = None  # for a cell, or a class
    incumbent_errors: int | None = None
    matched_errors: int | None = None  # the incumbent's, with as many least sure rows reviewed
    selected: int | None = None  # the group's automatic decisions for the class
    incumbent_selected: int | None = None
    # Of a cell whose rows are not independent.
    design_effect: float = 1.0
    units: int | None = None
    units_missed: float | None = None  # the sum of each unit's share of missed rows

    @property
    def error_rate(self) -> float:
        return 100 * self.errors / self.rows

    @property
    def coverage(self) -> float:
        return 100 * self.accepted / self.rows

    @property
    def missed(self) -> float:
        """The rows with a wrong automatic decision."""
        return 100 * self.accepted_errors / self.rows

    @property
    def risk(self) -> float:
        return 100 * self.accepted_errors / self.accepted if self.accepted else math.nan


@dataclass(frozen=True)
class CurvePoint:
    """The policy with its threshold moved, on the test rows. The shares are in percent."""

    review: float
    missed: float
    incumbent_missed: float | None  # at the same review
    meets_goals: bool  # or comes as near to them as the chosen one does
    is_chosen: bool


@dataclass(frozen=True)
class Evaluation:
    groups: list[GroupOutcome]
    collapsed: bool
    contradicts: bool  # whether some rate is higher than the guarantee allows
    cells: list[GroupOutcome] = field(default_factory=list)
    fairness: float | None = None  # after review
    classes: tuple[GroupOutcome, ...] = ()
    curve: tuple[CurvePoint, ...] = ()

    @property
    def overall(self) -> GroupOutcome:
        return next(outcome for outcome in self.groups if outcome.group is None)

    @property
    def by_group(self) -> list[GroupOutcome]:
        """Of the groups that are large enough to count."""
        return [o for o in self.groups if o.group is not None and not o.tiny]

    def title(self, outcome: GroupOutcome) -> str:
        if not outcome.group:
            return "All rows"
        several = len({o.attribute for o in self.groups if o.group is not None}) > 1
        return next(group_display_names([outcome.attribute or ""], [outcome.group], several))

    def first_exceeded(self, bounds: list[Bound]) -> Bound | None:
        """The first of these bounds whose rate is past its limit here, even if only by chance."""
        outcomes = *self.groups, *self.cells, *self.classes
        parts = {(o.attribute, o.group, o.label): o for o in outcomes}
        shown = [(b, o) for b in bounds if (o := parts.get((b.attribute, b.group, b.label)))]
        if not shown:
            return None
        counts = [
            (o.rows, o.rows - o.accepted, o.accepted_errors, o.selected or 0) for _, o in shown
        ]
        tally = BoundList([b for b, _ in shown]).tally(CellCounts(*np.transpose(counts)[:, None]))
        is_exceeded = tally.rates()[0] > tally.bounds.limits + 1e-12
        return next(compress(tally.bounds.items, is_exceeded), None)


def _counted(test: PolicyResult, incumbent: CandidateModel) -> Evaluation:
    """Count what each group and cell gets, beside what the incumbent gives it."""
    attributes, classes, verdicts = attributes_of(test.rows), test.classes, test.decisions
    earlier, ranks = incumbent.outputs("test").predictions, incumbent.confidence_ranks("test")
    sides = [verdicts.outcomes, Outcomes.of(verdicts.predictions), Outcomes.of(earlier)]
    if ranks is not None:
        sides.append(Outcomes.of(earlier, ranks < verdicts.abstains.sum()))
    groups, cells = [], []
    for attribute in attributes:
        counts = [CellCounts.of(attribute.cells, outcomes)[0] for outcomes in sides]
        by_unit = _by_unit(attribute, test.errors & ~verdicts.abstains)
        for code in attribute.groups_with_rows:
            whose = {"group": attribute.groups[code], "attribute": attribute.name}
            groups.append(
                _outcome(counts, (..., code), **whose, tiny=not attribute.is_large_group[code])
            )
            for label in np.flatnonzero(attribute.cells.sizes[:, code]).tolist():
                more = {"label": classes[label], "tiny": not attribute.is_large_cell[label, code]}
                more |= by_unit.get((label, code), {})
                cells.append(_outcome(counts, (label, code), **whose, **more))
    fairness = _after_review(test).fairness
    present = np.unique(test.labels)
    return Evaluation(
        groups=[_outcome(counts, ..., group=None), *groups],
        collapsed=has_collapsed(test.labels, verdicts.predictions),
        contradicts=False,
        cells=cells,
        fairness=None if np.isnan(fairness) else fairness,
        classes=tuple(_outcome(counts, c, group=None, label=classes[c]) for c in present),
    )


def evaluate(
    test: PolicyResult,
    incumbent: CandidateModel,
    goals: Goals,
    bounds: list[Bound],
    threshold: float | None,
) -> Evaluation:
    """For a policy with thresholds, also test its bounds and show what others would give."""
    evaluation = _counted(test, incumbent)
    if threshold is None:
        return evaluation
    # Under a limit on misses, a model may leave a whole class to the reviewers.
    is_mended = goals.limits_misses(test.classes) and not _after_review(test).collapsed
    return replace(
        evaluation,
        collapsed=evaluation.collapsed and not is_mended,
        contradicts=bool(test.tally(bounds).breaches(goals.level)),
        curve=tuple(_curve(test, incumbent, bounds, threshold)),
    )


def _after_review(test: PolicyResult) -> Performance:
    final = np.where(test.decisions.abstains, test.labels, test.decisions.predictions)
    return Performance.of(attributes_of(test.rows), final)


def _outcome(counts: list[CellCounts], where: Any, **fields: Any) -> GroupOutcome:
    """The counts are of the policy, the model alone, the incumbent, and that with review."""
    policy, alone, incumbent, *matched = (side[where].map(np.sum) for side in counts)
    if "label" in fields:
        fields |= {"selected": int(policy.decided), "incumbent_selected": int(incumbent.decided)}
    return GroupOutcome(
        rows=int(policy.rows),
        errors=int(alone.missed),
        accepted=int(policy.accepted),
        accepted_errors=int(policy.missed),
        incumbent_errors=int(incumbent.missed),
        matched_errors=int(matched[0].missed) if matched else None,
        **fields,
    )


def _curve(
    test: PolicyResult, incumbent: CandidateModel, bounds: list[Bound], threshold: float
) -> Iterator[CurvePoint]:
    ranking, size = test.decisions.ranking, len(test.labels)
    reach = np.clip(2 * test.decisions.abstains.mean(), LEAST_REACH, 0.95)
    cuts = np.quantile(ranking, 1 - np.linspace(0, reach, LEVELS), method="inverted_cdf")
    cuts = np.unique([*cuts.clip(max=np.finfo(float).max), threshold])[::-1]
    outcomes = Outcomes.along(test.decisions.predictions, ranking, cuts)
    totals, tally = (
        test.by_class(outcomes).sum(axis=1),
        BoundRows(bounds, test.rows).tally(outcomes),
    )
    rates, chosen = tally.rates(), int(np.flatnonzero(cuts == threshold)[0])
    meets = (rates <= np.maximum(tally.bounds.limits, rates[chosen])).all(axis=1)
    errors, ranks = incumbent.errors("test"), incumbent.confidence_ranks("test")
    for step, reviewed in enumerate(totals.reviewed.tolist()):
        if step == chosen or reviewed != totals.reviewed[chosen]:
            other = None if ranks is None else float(100 * errors[ranks >= reviewed].sum() / size)
            shares = 100 * reviewed / size, float(100 * totals.missed[step] / size)
            yield CurvePoint(*shares, other, bool(meets[step]), step == chosen)


def _by_unit(attribute: Attribute, missed: np.ndarray) -> dict[tuple[int, int], dict[str, Any]]:
    """For each cell, the fields of its outcome that only units give."""
    if attribute.units is None:
        return {}
    found, shares = {}, share_by_cell(attribute, missed)
    for cell, rows in attribute.cells.members().items():
        means = pd.Series(missed[rows]).groupby(attribute.units[rows]).mean()
        found[cell] = {"units": len(means), "units_missed": float(means.sum())}
        found[cell]["design_effect"] = float(shares[cell].design_effect)
    return found
