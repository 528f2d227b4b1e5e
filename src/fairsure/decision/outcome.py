"""What a policy gives the test rows. This reports, and changes no choice."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import CandidateModel, Judged
from fairsure.decision.record import Decision, GroupOutcome, Outcome, Point
from fairsure.decision.tally import Cohorts, Steps
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.gaps import predicted
from fairsure.metrics.selection import Candidate, has_collapsed
from fairsure.metrics.units import share_by_cell

LEVELS, LEAST_REACH = 16, 0.25  # of review on the curve, which reaches twice the policy's or that


def outcome_of(decision: Decision, test: Judged, incumbent: CandidateModel) -> Outcome:
    attributes, classes = attributes_of(test.rows), test.classes
    labels, predictions = test.labels, test.verdicts.predictions
    errors, accepted = test.errors, ~test.verdicts.abstains
    before, doubted = incumbent.errors("test"), incumbent.least_sure_first("test")
    marks = {
        "rows": np.ones(len(errors), bool),
        "errors": errors,
        "accepted": accepted,
        "accepted_errors": errors & accepted,
        "incumbent_errors": before,
    }
    if doubted is not None:
        marks["matched_errors"] = before.copy()
        marks["matched_errors"][doubted[: np.sum(~accepted)]] = False

    def counted(cells: Cells) -> dict[str, np.ndarray]:
        return {name: cells.totals(own).astype(int) for name, own in marks.items()} | {
            "selected": predicted(cells[accepted], predictions[accepted]),
            "incumbent_selected": predicted(cells, incumbent.outputs("test").predictions),
        }

    def of(
        counts: dict[str, np.ndarray], where: Any, group: str | None, **more: Any
    ) -> GroupOutcome:
        names = counts if "label" in more else marks
        more |= {name: int(counts[name][where].sum()) for name in names}
        return GroupOutcome(group, **more)

    whole = counted(attributes[0].cells)
    by_class = tuple(of(whole, code, None, label=classes[code]) for code in np.unique(labels))
    groups, cells = [of(whole, ..., None)], []
    for a in attributes:
        counts, by_unit = counted(a.cells), _by_unit(a, errors & accepted)
        for code in a.present:
            whose = {"group": a.groups[code], "attribute": a.name}
            groups.append(of(counts, (..., code), **whose, tiny=not a.counted[code]))
            for label in np.flatnonzero(a.cells.sizes[:, code]).tolist():
                more = {"label": classes[label], "tiny": not a.compared[label, code]}
                cells.append(
                    of(counts, (label, code), **whose, **more, **by_unit.get((label, code), {}))
                )
    contradicts = decision.state == "met" and bool(
        test.tally(decision.bounds).breaches(decision.confidence).any()
    )
    after_review = Candidate.of(attributes, np.where(accepted, predictions, labels))
    # Under a limit on misses, a model may leave a whole class to the reviewers.
    is_mended = decision.state == "met" and decision.max_miss and not after_review.collapsed
    collapsed, fairness = (
        has_collapsed(labels, predictions) and not is_mended,
        after_review.fairness,
    )
    curve = tuple(_curve(decision, test, before, doubted)) if decision.state == "met" else ()
    known = None if np.isnan(fairness) else fairness
    return Outcome(groups, collapsed, contradicts, cells, known, by_class, curve)


def _curve(
    decision: Decision, test: Judged, before: np.ndarray, doubted: np.ndarray | None
) -> Iterator[Point]:
    ranking, size = test.verdicts.ranking, len(test.labels)
    reach = np.clip(2 * test.verdicts.abstains.mean(), LEAST_REACH, 0.95)
    cuts = np.quantile(ranking, 1 - np.linspace(0, reach, LEVELS), method="inverted_cdf")
    cuts = np.unique([*cuts.clip(max=np.finfo(float).max), decision.threshold])[::-1]
    steps = Steps(len(cuts), test.errors, np.searchsorted(-cuts, -ranking, "right"))
    reviews, misses = steps.by_class(test.labels, len(test.classes)).sum(axis=2)
    chosen = int(np.flatnonzero(cuts == decision.threshold)[0])
    tally = Cohorts(decision.bounds, test.rows).tally(steps)
    rates, on_errors = tally.rates(), [bound.goal != "review_budget" for bound in decision.bounds]
    meets = (rates <= np.maximum(tally.limits, rates[chosen]))[:, on_errors].all(axis=1)
    left = None if doubted is None else before.sum() - np.r_[0, before[doubted].cumsum()]
    for step, reviewed in enumerate(reviews.tolist()):
        if step == chosen or reviewed != reviews[chosen]:
            other = None if left is None else float(100 * left[reviewed] / size)
            shares = 100 * reviewed / size, float(100 * misses[step] / size)
            yield Point(*shares, other, bool(meets[step]), step == chosen)


def _by_unit(attribute: Attribute, missed: np.ndarray) -> dict[tuple[int, int], dict[str, Any]]:
    """For each cell, the fields of its outcome that only units give."""
    if attribute.units is None:
        return {}
    found, shares = {}, share_by_cell(attribute, missed)
    for cell, rows in attribute.cells.members().items():
        means = pd.Series(missed[rows]).groupby(attribute.units[rows]).mean()
        effect = float(shares[cell].design_effect)
        found[cell] = {
            "design_effect": effect,
            "units": len(means),
            "units_missed": float(means.sum()),
        }
    return found
