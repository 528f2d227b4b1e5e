"""Which model and score to deploy, by validation rows; then its threshold, by calibration rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.data.splits import cells_of
from fairsure.decision.guarantee import Counts, candidate_thresholds, contradicts
from fairsure.metrics.selection import Candidate, balanced_dto, has_collapsed
from fairsure.metrics.selective import aurc
from fairsure.results.scored import PREFIX, errors_of, score_columns
from fairsure.storage import Json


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
) -> Json:
    """The decision. Until the model, score and thresholds are fixed, only validation is read."""
    asked: Json = {"target_risk": target, "confidence": confidence, "threshold": None}
    merits = _merits(entrants, scores, target, confidence, calibration_rows)
    if merits.empty:
        reason = "every method has a collapsed or diverged run"
        return asked | {"state": "none", "reason": reason}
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
    decision: Json = asked | {
        "debiasing": method,
        "seed": winner.seed,
        "score": score,
        "state": "no_target",
    }

    if target:
        decision |= _calibrate(winner, score, target, confidence)
    return decision | {"test": _outcome(winner.rows("test"), decision)}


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


def _calibrate(winner: Entrant, score: str, target: float, confidence: float) -> Json:
    validation = winner.rows("validation")
    thresholds = candidate_thresholds(validation[PREFIX + score].to_numpy())
    calibration = winner.rows("calibration")
    counts = _counts(thresholds, calibration, score)
    tested = {"calibration_rows": len(calibration), "thresholds_tested": len(thresholds)}
    if (best := counts.best_passing(target, confidence)) is not None:
        p_value = float(counts.p_values(target)[best])
        return tested | {"state": "met", "threshold": float(thresholds[best]), "p_value": p_value}
    seen = counts + _counts(thresholds, validation, score)
    sizes = calibration["group"].value_counts()
    return tested | {
        "state": "unmet",
        "rows_needed": seen.rows_needed(target, confidence, len(calibration)),
        "smallest_group": [sizes.idxmin(), int(sizes.min())],
    }


def _outcome(test: pd.DataFrame, decision: Json) -> Json:
    """What all the test rows get, then each group. This reports, and changes no choice."""
    errors, threshold = errors_of(test), decision["threshold"]
    accepted = test[PREFIX + decision["score"]].to_numpy() <= (
        np.inf if threshold is None else threshold
    )
    columns = {
        "rows": 1,
        "errors": errors,
        "accepted": accepted,
        "accepted_errors": errors & accepted,
    }
    sums = test[["group"]].assign(**columns).groupby("group", observed=True).sum()
    parts = [(None, sums.sum()), *sums.iterrows()]
    counts = sums["accepted"].to_numpy(), sums["accepted_errors"].to_numpy()
    return {
        "groups": [{"group": group, **{k: int(v) for k, v in row.items()}} for group, row in parts],
        "collapsed": has_collapsed(
            cells_of(test).labels, test["prediction"].cat.codes.to_numpy(np.int64)
        ),
        "contradicts": threshold is not None
        and contradicts(*counts, decision["target_risk"], decision["confidence"]),
    }
