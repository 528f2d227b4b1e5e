"""Which model and score to deploy, by validation rows; then its threshold, by calibration rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of, titles
from fairsure.decision.guarantee import Counts, candidate_thresholds, contradicts
from fairsure.decision.record import Decision, GroupOutcome, Outcome
from fairsure.metrics.selection import MIN_SKILL, Candidate, balanced_dto
from fairsure.metrics.selective import aurc
from fairsure.results.scored import PREFIX, errors_of, is_collapsed, predictions_of, score_columns

EVERYONE = "all rows"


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
    min_skill: float = MIN_SKILL,
) -> Decision:
    """The decision. Until the model, score and thresholds are fixed, only validation is read."""
    merits = _merits(entrants, scores, target, confidence, calibration_rows, min_skill)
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
    min_skill: float,
) -> pd.DataFrame:
    """A row per sound model and score. Lower is better: first by shortfall, then by AURC."""
    found, candidates = [], []
    for place, entrant in enumerate(entrants):
        validation = entrant.rows("validation")
        errors, members = errors_of(validation), _members(validation)
        candidates.append(Candidate.of(attributes_of(validation), predictions_of(validation)))
        for score, uncertainty in score_columns(validation).items():
            if score not in scores:
                continue
            merit = {"entrant": place, "debiasing": entrant.debiasing, "score": score}
            merit["aurc"] = max(
                aurc(errors[own], uncertainty[own]) for own in members.values() if own.any()
            )
            if target:
                counts = _counts(candidate_thresholds(uncertainty), validation, score, members)
                best = counts.scaled(rows).best_passing(target, confidence)
                served = 0 if best is None else (counts.accepted[best] / counts.accepted[-1]).min()
                merit["shortfall"] = 1 - served
            found.append(merit)
    # One collapsed seed rules a method out: its other seeds would compete on luck.
    unsound = {e.debiasing for e, c in zip(entrants, candidates, strict=True) if c.collapsed}
    merits = pd.DataFrame([merit for merit in found if merit["debiasing"] not in unsound])
    if len(merits) and not target:
        merits["shortfall"] = balanced_dto(candidates, min_skill)[merits["entrant"]]
    return merits


def _groups(rows: pd.DataFrame) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Every attribute's groups: the title, a mask of the rows, and whether it counts."""
    attributes = attributes_of(rows)
    for attribute in attributes:
        names = [attribute.name] * len(attribute.groups)
        for code, title in enumerate(titles(names, attribute.groups, len(attributes) > 1)):
            yield title, attribute.cells.groups == code, attribute.counted[code]


def _members(rows: pd.DataFrame, covered: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The groups whose errors are bounded. If they leave out some rows, all rows are one more."""
    groups = _groups(rows)
    found = {t: own for t, own, counts in groups if (counts if covered is None else t in covered)}
    whole = EVERYONE in covered if covered else not np.any([*found.values()], axis=0).all()
    return found | ({EVERYONE: np.ones(len(rows), bool)} if whole else {})


def _counts(
    thresholds: np.ndarray, rows: pd.DataFrame, score: str, members: dict[str, np.ndarray]
) -> Counts:
    return Counts.of(
        thresholds, rows[PREFIX + score].to_numpy(), errors_of(rows), [*members.values()]
    )


def _calibrated(decision: Decision, winner: Entrant, target: float) -> Decision:
    validation, score, confidence = winner.rows("validation"), decision.score, decision.confidence
    thresholds = candidate_thresholds(validation[PREFIX + score].to_numpy())
    calibration = winner.rows("calibration")
    members = _members(calibration)
    counts = _counts(thresholds, calibration, score, members)
    tested = replace(
        decision,
        calibration_rows=len(calibration),
        thresholds_tested=len(thresholds),
        not_covered=[title for title, _, counts in _groups(calibration) if not counts],
    )
    if (best := counts.best_passing(target, confidence)) is not None:
        p_value = float(counts.p_values(target)[best])
        return replace(tested, state="met", threshold=float(thresholds[best]), p_value=p_value)
    seen = counts + _counts(thresholds, validation, score, _members(validation, members))
    sizes = pd.Series({title: own.sum() for title, own in members.items()})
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

    def of(own: np.ndarray, group: str | None = None) -> GroupOutcome:
        taken = own & accepted
        return GroupOutcome(
            group,
            int(own.sum()),
            int(errors[own].sum()),
            int(taken.sum()),
            int(errors[taken].sum()),
        )

    groups = [of(np.ones(len(test), bool))]
    for a in attributes_of(test):
        for code in a.present:
            found = of(a.cells.groups == code, a.groups[code])
            groups.append(replace(found, attribute=a.name, tiny=not a.counted[code]))
    outcome = Outcome(groups, is_collapsed(test), contradicts=False)
    covered = [g for g in groups[1:] if outcome.title(g) not in decision.not_covered] or groups[:1]
    if threshold is None or decision.target_risk is None:
        return outcome
    taken, wrong = np.array([(group.accepted, group.accepted_errors) for group in covered]).T
    return replace(
        outcome, contradicts=contradicts(taken, wrong, decision.target_risk, decision.confidence)
    )
