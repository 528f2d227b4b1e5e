"""`fairsure monitor`: whether a deployed policy still keeps its goals on later rows.

The tests are mixture martingales, so their error rates hold however often one looks at a file
that grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.decision.binomial import State
from fairsure.decision.deployed.monitored_rates import MonitoredRate, monitored_rates
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.production_rows import ProductionFile
from fairsure.decision.deployed.review import differs, expected_reviews, review_line
from fairsure.decision.policy import RowDecisions
from fairsure.decision.record import Decision
from fairsure.decision.tally import BoundRows, Tally

STATES: tuple[State, ...] = ("broken", "too few rows", "holds")  # the gravest first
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
class RateStatus:
    rate: MonitoredRate
    events: int
    trials: int
    state: State

    def __str__(self) -> str:
        share = f" ({100 * self.events / self.trials:.1f}%)" if self.trials else ""
        counts = f"{self.events:,} of {self.trials:,}{share} {self.rate.bound.kind.event_word}"
        return f"{self.rate.bound.title}: {counts}{self.rate.remark}"


@dataclass(frozen=True)
class MonitorReport:
    findings: list[RateStatus]
    notes: list[str]

    @property
    def broken(self) -> bool:
        return any(finding.state == "broken" for finding in self.findings)

    def lines(self) -> Iterator[str]:
        for heading in dict.fromkeys(finding.rate.heading for finding in self.findings):
            own = [finding for finding in self.findings if finding.rate.heading == heading]
            state = min((finding.state for finding in own), key=STATES.index)
            is_gap = own[0].rate.bound.kind.compares_groups  # which one cell cannot show
            deciding = [finding for finding in own if finding.state == state or is_gap]
            yield f"{heading}: {state}"
            for finding in sorted(deciding, key=lambda f: -f.events / max(f.trials, 1)):
                yield f"  {finding}"
        yield from self.notes
        if self.broken:
            yield RECERTIFY


def monitor(model: Predictor, file: ProductionFile) -> MonitorReport:
    decision = model.decision
    if not decision.is_certified:
        raise FairsureError("The model has no certified goal, so there is nothing to monitor.")
    later, signals = file.read(model, is_partial=True)
    decided, verdicts = model.warned(model.decide(signals)), decision.policy.apply(signals)
    rows, notes, labelled = later.frame, later.notes, later.frame["label"].notna().to_numpy()
    if not labelled.any():
        column = later.roles.label
        notes.insert(0, f"No row has a label in {column!r}, so only a review budget can be tested.")
    if later.counted_by:
        notes.append(f"The counts are of units ({later.counted_by}), not rows.")
    rates = monitored_rates(decision, rows)
    trials = _tally(rates, rows, verdicts).trials[0]
    rates = [rate for rate, size in zip(rates, trials, strict=True) if size or not rate.is_optional]
    tally = _tally(rates, rows, verdicts)

    def states_of(counts: Tally) -> np.ndarray:
        return counts.ask(lambda test: test.states(decision.goals.level, len(rates)))[0]

    states, abstained = states_of(tally), verdicts.abstains
    reviews_nothing = labelled.all() and not abstained.any()  # which may be the very fault
    may_be_selected = labelled.any() and not reviews_nothing
    if may_be_selected and not is_random_sample(labelled, abstained, decision):
        notes += [] if labelled.all() else [NO_SAMPLE]
        # At best, every unlabelled row of a group is of the class in question, and right.
        whole_groups = [replace(rate.bound, label=None) for rate in rates]
        unlabelled = BoundRows(whole_groups, _filled(rows[~labelled])).sizes
        at_best = states_of(replace(tally, trials=tally.trials + unlabelled))
        for place, kind in enumerate(tally.bounds.kinds):
            if kind.counts_cells():
                is_broken = at_best[place] == "broken" and not kind.compares_groups
                states[place] = "broken" if is_broken else "too few rows"
    events, trials = tally.events[0].tolist(), tally.trials[0].tolist()
    findings = map(RateStatus, rates, events, trials, states.tolist())
    return MonitorReport(list(findings), [*notes, review_line(decision, decided), QUEUE])


def _tally(rates: list[MonitoredRate], rows: pd.DataFrame, verdicts: RowDecisions) -> Tally:
    """Errors are counted among the labelled rows, and review among all rows."""
    bounds, labelled = [rate.bound for rate in rates], rows["label"].notna().to_numpy()
    sample = BoundRows(bounds, rows[labelled]).tally(verdicts.outcomes[labelled])
    whole = BoundRows(bounds, _filled(rows)).tally(verdicts.outcomes)
    on_errors = [kind.limits_errors for kind in sample.bounds.kinds]
    events = np.where(on_errors, sample.events, whole.events)
    return replace(sample, events=events, trials=np.where(on_errors, sample.trials, whole.trials))


def _filled(rows: pd.DataFrame) -> pd.DataFrame:
    """Give unlabelled rows some class, for counts in which the class plays no part."""
    return rows.fillna({"label": rows["label"].cat.categories[0]})


def is_random_sample(known: np.ndarray, abstained: np.ndarray, decision: Decision) -> bool:
    """A reviewed row is never a miss, so too many or too few of them bias the share of misses."""
    own = int(abstained[known].sum()), int(known.sum())
    has_few_others = (~known).sum() < min(own[1], FEW_ROWS)
    if has_few_others and own[0] in (0, own[1]) and differs(*own, *expected_reviews(decision)):
        return False
    return not differs(*own, int(abstained[~known].sum()), int((~known).sum()))
