"""A decision: search on validation rows, certify on calibration rows, report on test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.decision import guarantee
from fairsure.decision.candidates import Entrant, Rule, leanings
from fairsure.decision.goals import Goals, bounds_of
from fairsure.decision.outcome import outcome_of
from fairsure.decision.record import Decision
from fairsure.decision.search import Search
from fairsure.decision.tally import Cohorts, Tally
from fairsure.decision.unmet import explained

GATED = 0.01  # of the validation rows, and at most a quarter of a review budget


@dataclass(frozen=True)
class Applied:
    """A policy's predictions on one split. A row that the gate stops is infinitely uncertain."""

    rows: pd.DataFrame
    predictions: np.ndarray
    uncertainty: np.ndarray
    unfamiliar: np.ndarray

    @classmethod
    def of(
        cls, decision: Decision, model: Entrant, split: str, rule: Rule | None = None
    ) -> "Applied":
        rows, rule = model.rows(split), rule or Rule(decision.score, tuple(decision.offsets))
        unfamiliar = np.zeros(len(rows), bool)
        if model.novelty and decision.gate is not None:
            unfamiliar = model.novelty(split) > decision.gate
        return cls(rows, *rule.apply(rows, model.logits(split)), unfamiliar)

    @property
    def errors(self) -> np.ndarray:
        return self.predictions != self.rows["label"].cat.codes.to_numpy()

    def tally(self, decision: Decision, thresholds: np.ndarray) -> Tally:
        return Cohorts(decision.bounds, self.rows).tally(thresholds, self.gated, self.errors)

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
    decision = replace(
        decision,
        state="no_target",
        debiasing=winner.debiasing,
        seed=winner.seed,
        score=rule.score,
        offsets=list(rule.offsets),
        gate=_gate(winner.novelty("validation"), goals) if winner.novelty else None,
        estimates=search.alternatives(prospects, chosen),
    )

    if goals.promises:
        follows = winner.shifts and rule.score in search.shiftable
        variants = leanings(rule, goals, winner.rows("validation")) if follows else [rule]
        decision = _certified(decision, winner, variants)
    if not tested:
        return decision
    test = Applied.of(decision, winner, "test")
    return replace(decision, test=outcome_of(decision, test.rows, test.predictions, test.gated))


def _gate(novelty: np.ndarray, goals: Goals) -> float:
    share = min(GATED, (goals.review_budget or 1) / 4)
    return float(guarantee.thresholds_at(novelty, np.array([1 - share]))[0])


def _certified(decision: Decision, model: Entrant, variants: list[Rule]) -> Decision:
    validation = model.rows("validation")
    goals, rows = decision.goals, len(model.rows("calibration"))
    bounds, left_out = bounds_of(goals, validation)
    decision = replace(decision, bounds=bounds, not_covered=left_out, calibration_rows=rows)
    factor = rows / len(validation)
    rehearsals = [Applied.of(decision, model, "validation", rule) for rule in variants]
    cuts = np.array([guarantee.thresholds_at(part.uncertainty) for part in rehearsals])
    forecasts = [p.tally(decision, own) for p, own in zip(rehearsals, cuts, strict=True)]
    path = guarantee.safest(forecasts, factor, goals)
    rehearsal = Tally.along(path, forecasts)
    sequence = guarantee.Sequence.planned(rehearsal, factor, goals)
    tests = [Applied.of(decision, model, "calibration", rule) for rule in variants]
    tally = Tally.along(path, [p.tally(decision, own) for p, own in zip(tests, cuts, strict=True)])
    thresholds = cuts[path, np.arange(len(path))]
    reviews = np.array(
        [np.mean(tests[v].gated > cut) for v, cut in zip(path, thresholds, strict=True)]
    )
    if (end := sequence.certify(tally, goals.confidence)) is None:
        return explained(decision, tally, rehearsal, int(sequence.order[0]), reviews)
    return replace(
        decision,
        state="met",
        offsets=list(variants[path[end]].offsets),
        threshold=float(thresholds[end]),
        review=float(reviews[end]),
        thresholds_tested=min(abs(end - int(sequence.order[0])) + 2, len(sequence.order)),
        p_value=float(tally.p_values()[end].max()),
    )
