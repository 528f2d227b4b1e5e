"""Which model and score to deploy, by validation rows; then its threshold, by calibration rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.data.splits import cells_of
from fairsure.decision.guarantee import Counts, candidate_thresholds, contradicts
from fairsure.decision.record import Decision, GroupOutcome, Outcome
from fairsure.metrics.selection import Candidate, balanced_dto
from fairsure.metrics.selective import aurc
from fairsure.results.scored import PREFIX, errors_of, is_collapsed, score_columns


@dataclass(frozen=True)
class Entrant:
    debiasing: str
    seed: int | None
    rows: Callable[[str], pd.DataFrame]  # its scored rows in a split


def recommend(
    entrants: Sequence[Entrant],
    scores: Sequence[str],
    target: float | None,
    confidence: float,
    calibration_rows: int,
) -> Decision:
    """The decision. Until the model, score and thresholds are fixed, only validation is read."""
    merits = _merits(entrants, scores, target, confidence, calibration_rows)
    if merits.empty:
        reason = "every method has a collapsed or diverged run"
        return Decision("none", target, confidence, None, reason)
    keys = ["shortfall", "aurc"]
    # The mean over seeds picks the method and score, so that one lucky seed does not.
    method, score = (
        merits.groupby(["debiasing", "score"], sort=False)[keys]
        .mean()
        .sort_values(keys, kind="stable")
        .index[0]
    )
    seeds = merits[(merits["debiasing"] == method) & (merits["score"] == score)]
    winner = entrants[seeds.sort_values(keys, kind="stable")["entrant"].iloc[0]]
    decision = Decision(
        "no_target", target, confidence, None, debiasing=method, seed=winner.seed, score=score
    )
    if target:
        decision = _calibrated(decision, winner, target)
    return replace(decision, test=_outcome(winner.rows("test"), decision))


def _merits(
    entrants: Sequence[Entrant],
    scores: Sequence[str],
    target: float | None,
    confidence: float,
    rows: int,
) -> pd.DataFrame:
    """A row per sound model and score. Lower is better: first by shortfall, then by AURC."""
    found, candidates = [], []
    for place, entrant in enumerate(entrants):
        validation = entrant.rows("validation")
        cells, errors = cells_of(validation), errors_of(validation)
        candidates.append(
            Candidate.of(cells, validation["prediction"].cat.codes.to_numpy(np.int64))
        )
        members = [cells.groups == group for group in np.unique(cells.groups)]
        for score, uncertainty in score_columns(validation).items():
            if score not in scores:
                continue
            merit = {"entrant": place, "debiasing": entrant.debiasing, "score": score}
            merit["aurc"] = max(aurc(errors[own], uncertainty[own]) for own in members)
            if target:
                counts = _counts(candidate_thresholds(uncertainty), validation, score)
                best = counts.scaled(rows).best_passing(target, confidence)
                served = 0 if best is None else (counts.accepted[best] / counts.accepted[-1]).min()
                merit["shortfall"] = 1 - served
            found.append(merit)
    # One collapsed seed rules a method out: its other seeds would compete on luck.
    unsound = {e.debiasing for e, c in zip(entrants, candidates, strict=True) if c.collapsed}
    merits = pd.DataFrame([merit for merit in found if merit["debiasing"] not in unsound])
    if len(merits) and not target:
        merits["shortfall"] = balanced_dto(candidates)[merits["entrant"]]
    return merits


def _counts(thresholds: np.ndarray, rows: pd.DataFrame, score: str) -> Counts:
    cells, uncertainty = cells_of(rows), rows[PREFIX + score].to_numpy()
    return Counts.of(thresholds, uncertainty, errors_of(rows), cells.groups, cells.n_groups)


def _calibrated(decision: Decision, winner: Entrant, target: float) -> Decision:
    validation, score, confidence = winner.rows("validation"), decision.score, decision.confidence
    thresholds = candidate_thresholds(validation[PREFIX + score].to_numpy())
    calibration = winner.rows("calibration")
    counts = _counts(thresholds, calibration, score)
    tested = replace(decision, calibration_rows=len(calibration), thresholds_tested=len(thresholds))
    if (best := counts.best_passing(target, confidence)) is not None:
        p_value = float(counts.p_values(target)[best])
        return replace(tested, state="met", threshold=float(thresholds[best]), p_value=p_value)
    seen = counts + _counts(thresholds, validation, score)
    sizes = calibration["group"].value_counts()
    return replace(
        tested,
        state="unmet",
        rows_needed=seen.rows_needed(target, confidence, len(calibration)),
        smallest_group=[sizes.idxmin(), int(sizes.min())],
    )


def _outcome(test: pd.DataFrame, decision: Decision) -> Outcome:
    """What all the test rows get, and each group. This reports, and changes no choice."""
    errors, threshold = errors_of(test), decision.threshold
    accepted = test[PREFIX + decision.score].to_numpy() <= (
        np.inf if threshold is None else threshold
    )
    sums = (
        test[["group"]]
        .assign(rows=1, errors=errors, accepted=accepted, accepted_errors=errors & accepted)
        .groupby("group", observed=True)
        .sum()
    )
    parts = [(None, sums.sum()), *sums.iterrows()]
    counts = sums["accepted"].to_numpy(), sums["accepted_errors"].to_numpy()
    target = decision.target_risk if threshold is not None else None
    return Outcome(
        groups=[GroupOutcome(group, **row.astype(int).to_dict()) for group, row in parts],
        collapsed=is_collapsed(test),
        contradicts=target is not None and contradicts(*counts, target, decision.confidence),
    )
