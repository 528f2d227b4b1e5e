"""A decision: search on validation rows, certify on calibration rows, report on test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.decision import guarantee
from fairsure.decision.candidates import Entrant
from fairsure.decision.goals import Goals, bounds_of
from fairsure.decision.outcome import outcome_of
from fairsure.decision.record import Decision
from fairsure.decision.search import Search
from fairsure.decision.tally import Cohorts, Tally
from fairsure.decision.unmet import explained

GATE_SCORE = "ddu"
GATED = 0.01  # of the validation rows, and at most a quarter of a review budget


@dataclass(frozen=True)
class Applied:
    """A policy's predictions on one split. A row that the gate stops is infinitely uncertain."""

    rows: pd.DataFrame
    predictions: np.ndarray
    uncertainty: np.ndarray
    unfamiliar: np.ndarray

    def tally(self, decision: Decision, thresholds: np.ndarray) -> Tally:
        errors = self.predictions != self.rows["label"].cat.codes.to_numpy()
        return Cohorts(decision.bounds, self.rows).tally(thresholds, self.gated, errors)

    @property
    def gated(self) -> np.ndarray:
        return np.where(self.unfamiliar, np.inf, self.uncertainty)


def recommend(entrants: Sequence[Entrant], search: Search, tested: bool = True) -> Decision:
    """Until the policy and the order of its thresholds are fixed, only validation is read."""
    goals = search.goals
    decision = Decision("none", threshold=None, **vars(goals))
    if not (prospects := search.prospects(entrants)):
        return replace(decision, reason="every method has a collapsed or diverged run")
    chosen = search.choose(prospects, len(prospects[0].entrant.rows("validation")))
    winner, rule = chosen.entrant, chosen.rule
    novelty = winner.novelty() if winner.novelty else {}
    decision = replace(
        decision,
        state="no_target",
        debiasing=winner.debiasing,
        seed=winner.seed,
        score=rule.score,
        offsets=list(rule.offsets),
        gate=_gate(novelty["validation"], goals) if novelty else None,
        estimates=search.alternatives(prospects, chosen),
    )

    def applied(split: str) -> Applied:
        rows = winner.rows(split)
        unfamiliar = novelty[split] > decision.gate if novelty else np.zeros(len(rows), bool)
        return Applied(rows, *rule.apply(rows, winner.logits(split)), unfamiliar)

    if goals.promises:
        decision = _certified(decision, applied("validation"), applied("calibration"))
    if not tested:
        return decision
    test = applied("test")
    return replace(decision, test=outcome_of(decision, test.rows, test.predictions, test.gated))


def _gate(novelty: np.ndarray, goals: Goals) -> float:
    share = min(GATED, (goals.review_budget or 1) / 4)
    return float(guarantee.thresholds_at(novelty, np.array([1 - share]))[0])


def _certified(decision: Decision, validation: Applied, calibration: Applied) -> Decision:
    goals, rows = decision.goals, len(calibration.rows)
    bounds, left_out = bounds_of(goals, validation.rows)
    decision = replace(decision, bounds=bounds, not_covered=left_out, calibration_rows=rows)
    thresholds = guarantee.thresholds_at(validation.uncertainty)
    rehearsal, tally = (part.tally(decision, thresholds) for part in (validation, calibration))
    sequence = guarantee.Sequence.planned(rehearsal, rows / len(validation.rows), goals)
    reviews = (calibration.gated > thresholds[:, None]).mean(axis=1)
    if (end := sequence.certify(tally, goals.confidence)) is None:
        return explained(decision, tally, rehearsal, int(sequence.order[0]), reviews)
    return replace(
        decision,
        state="met",
        threshold=float(thresholds[end]),
        review=float(reviews[end]),
        thresholds_tested=min(abs(end - int(sequence.order[0])) + 2, len(sequence.order)),
        p_value=float(tally.p_values()[end].max()),
    )
