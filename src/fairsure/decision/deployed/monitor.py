"""`fairsure monitor`: whether a deployed policy still keeps its goals on later rows.

The tests are mixture martingales, so their error rates hold however often one looks at a file
that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.special import betainc, betaln, xlogy

from fairsure.common.errors import FairsureError
from fairsure.data.formats import USUAL, Layout
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.later import Watched, later_rows, watched_rates
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.review import differs, expected_reviews, review_line
from fairsure.decision.record import Decision
from fairsure.decision.tally import Cohorts

State = Literal["holds", "broken", "too few rows"]
STATES: tuple[State, ...] = ("broken", "too few rows", "holds")  # the gravest first
RATES = np.linspace(0.001, 0.999, 999)[:, None]
FEW_ROWS = 100  # unlabelled ones, too few to compare the labelled with
QUEUE = "Labels from the review queue alone cannot test a goal: label a random sample of all rows."
RECERTIFY = (
    "To set the thresholds anew from a labelled random sample of later rows, with no training: "
    "fairsure certify MODEL FILE --out DIR"
)
NO_SAMPLE = (
    "The labelled rows are no random sample, by their share of reviewed rows. Their misses can "
    "break a limit only if they would with every unlabelled row right, and cannot show that "
    "it holds."
)


@dataclass(frozen=True)
class Finding:
    rate: Watched
    events: int
    trials: int
    state: State

    def __str__(self) -> str:
        share = f" ({100 * self.events / self.trials:.1f}%)" if self.trials else ""
        return (
            f"{self.rate.bound.title}: {self.events:,} of {self.trials:,}{share}{self.rate.remark}"
        )


@dataclass(frozen=True)
class Checkup:
    findings: list[Finding]
    notes: list[str]

    @property
    def broken(self) -> bool:
        return any(finding.state == "broken" for finding in self.findings)

    def lines(self) -> Iterator[str]:
        for heading in dict.fromkeys(finding.rate.heading for finding in self.findings):
            own = [finding for finding in self.findings if finding.rate.heading == heading]
            state = min((finding.state for finding in own), key=STATES.index)
            is_gap = own[0].rate.bound.goal == "max_gap"  # which one cell cannot show
            deciding = [finding for finding in own if finding.state == state or is_gap]
            yield f"{heading}: {state}"
            for finding in sorted(deciding, key=lambda f: -f.events / max(f.trials, 1)):
                yield f"  {finding}"
        yield from self.notes
        if self.broken:
            yield RECERTIFY


def log_evidence_above(events: np.ndarray, trials: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Against "the rate is at most the limit": the likelihood ratio, averaged over higher rates."""
    others = trials - events
    with np.errstate(divide="ignore"):
        mass = betaln(events + 1, others + 1) + np.log(betainc(others + 1, events + 1, 1 - limits))
    return mass - np.log(1 - limits) - xlogy(events, limits) - xlogy(others, 1 - limits)


def states_of(
    events: np.ndarray, trials: np.ndarray, limits: np.ndarray, level: float
) -> np.ndarray:
    """The last axis runs over the bounds, which share the level for being called broken."""
    broken = log_evidence_above(events, trials, limits) >= np.log(events.shape[-1] / level)
    holds = log_evidence_above(trials - events, trials, 1 - limits) >= np.log(1 / level)
    return np.where(broken, "broken", np.where(holds, "holds", "too few rows"))


def gap_states(
    events: np.ndarray, trials: np.ndarray, limit: float, level: float, bounds: int
) -> np.ndarray:
    """For the cells of one class, by a confidence sequence around each one's rate."""

    def lowest(events: np.ndarray, share: float) -> np.ndarray:
        # With one prior for all rates, the evidence against a lower one is never weaker.
        evidence = log_evidence_above(events, trials, RATES) + np.log(1 - RATES)
        return np.where(evidence >= -np.log(share), RATES, 0).max(axis=0)

    def beside_others(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.where(np.eye(len(own)), -1, own[:, None] - others).max(axis=1)

    strict = level / bounds / 2
    least = beside_others(lowest(events, strict), 1 - lowest(trials - events, strict))
    most = beside_others(1 - lowest(trials - events, level / 2), lowest(events, level / 2))
    return np.where(least > limit, "broken", np.where(most <= limit, "holds", "too few rows"))


def monitor(
    model: Predictor,
    path: Path,
    label: str | None,
    groups: list[str],
    layout: Layout = USUAL,
    unit: str | None = None,
) -> Checkup:
    decision = model.decision
    if not decision.is_certified:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    sheet = Sheet.read(path, model.wanted, layout)
    decided = model.decide(sheet)
    later = later_rows(sheet, model, label, groups, unit)
    rows, notes = later.rows, later.notes
    notes += (
        [f"The counts are of units ({later.counted_by}), not rows."] if later.counted_by else []
    )
    abstained, labelled = decided["abstain"].to_numpy(), rows["label"].notna().to_numpy()
    errors = (decided["prediction"] != rows["label"].astype(object)).to_numpy() & labelled
    rates = watched_rates(model, rows)
    bounds = [rate.bound for rate in rates]
    goals, limits = np.array([b.goal for b in bounds]), np.array([b.limit for b in bounds])
    sample = Cohorts(bounds, rows[labelled]).count(abstained[labelled], errors[labelled])
    whole = Cohorts(bounds, rows).count(abstained, errors)
    events, trials = (
        np.where(goals == "review_budget", getattr(whole, name), getattr(sample, name))[0]
        for name in ("events", "trials")
    )
    level = 1 - decision.confidence
    states = states_of(events, trials, limits, level)
    for cells in sample.rivals:
        states[cells] = gap_states(
            events[cells], trials[cells], limits[cells[0]], level, len(bounds)
        )
    has_grown_sure = labelled.all() and not abstained.any()  # of every row, which may be the fault
    if (
        labelled.any()
        and not has_grown_sure
        and not is_random_sample(labelled, abstained, decision)
    ):
        notes += [] if labelled.all() else [NO_SAMPLE]
        # At best, every unlabelled row of a group is of the class in question, and right.
        unlabelled = Cohorts([replace(b, label=None) for b in bounds], rows[~labelled]).sizes
        at_best = states_of(events, trials + unlabelled * (goals == "max_miss"), limits, level)
        doubted = np.where(at_best == "broken", "broken", "too few rows")
        states = np.select(
            [goals == "max_miss", goals == "max_gap"], [doubted, "too few rows"], states
        )
    findings = map(Finding, rates, events.tolist(), trials.tolist(), states.tolist())
    return Checkup(list(findings), [*notes, review_line(decision, decided), QUEUE])


def is_random_sample(known: np.ndarray, abstained: np.ndarray, decision: Decision) -> bool:
    """A reviewed row is never a miss, so too many or too few of them bias the share of misses."""
    own = int(abstained[known].sum()), int(known.sum())
    has_few_others = (~known).sum() < min(own[1], FEW_ROWS)
    if has_few_others and own[0] in (0, own[1]) and differs(*own, *expected_reviews(decision)):
        return False
    return not differs(*own, int(abstained[~known].sum()), int((~known).sum()))
