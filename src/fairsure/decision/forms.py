"""The forms that a model's policy can take, before it has thresholds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fairsure.data.groups import attributes_of
from fairsure.debiasing.joint import DIAL
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.goals import Goals
from fairsure.decision.policy import EVIDENCE, Dial, Evidence, Policy
from fairsure.metrics.cells import Attribute, ratio
from fairsure.results.scored import PREFIX
from fairsure.sources.base import Signals, Weights
from fairsure.uncertainty.base import Score

TURNS = (2, 6, 20)  # of aiming, after which the weights become a candidate
# Of a cell's log-weight in the first turn, for each unit of its excess of misses.
REVIEW_GAIN, DECISION_GAIN = 15.0, 3.0


def policy_forms(
    model: CandidateModel, goals: Goals, scores: Sequence[str], of_logits: Sequence[str]
) -> Iterator[Policy]:
    """`of_logits` are those of the scores that can be worked out anew from shifted logits."""
    rows = model.rows("validation")
    attributes = attributes_of(rows)
    costs = np.array(goals.class_costs(rows["label"].cat.categories))
    scores = [name for name in scores if PREFIX + name in rows]
    of_logits = [name for name in of_logits if name in scores and model.has_probabilities]
    if not goals.promises:
        yield from map(Policy, scores)
        for offsets, dial in _other_decisions(model, attributes, costs):
            yield from (Policy(score, offsets, dial) for score in of_logits)
        return
    if model.has_probabilities:
        yield by_evidence(np.ones((len(costs), 1)))
    if model.groups and any(goal.counts_cells() for goal in goals.promises):
        yield by_evidence(_balancing(attributes))
    shares = [share for goal in goals.promises for share in goal.review_shares]
    if model.groups:
        for share in [goals.budget] if goals.budget else shares:
            yield from map(by_evidence, _aimed_review(model, attributes, costs, share))
    # Against misses, a threshold for each class does all that one on its logits could.
    yield from (Policy(s) for s in scores if not (goals.has_exact_thresholds and s in of_logits))


def by_evidence(weights: np.ndarray) -> Policy:
    return Policy(EVIDENCE, evidence=Evidence(_rounded(weights)))


def _other_decisions(
    model: CandidateModel, attributes: list[Attribute], costs: np.ndarray
) -> list[tuple[tuple[float, ...], Dial | None]]:
    """Half and all of the log costs as offsets, and the dial."""
    logs = np.log(costs / costs.min())
    offsets = [(), *(tuple((share * logs).round(2).tolist()) for share in (0.5, 1) if logs.any())]
    dials = []
    if model.groups and model.has_probabilities:
        dials = [Dial(t, _rounded(_balancing(attributes) ** t)) for t in DIAL if t]
        dials += [Dial(None, _rounded(w)) for w in _aimed_decisions(model, attributes)]
    return [(shift, dial) for shift in offsets for dial in (None, *dials) if shift or dial]


def _balancing(attributes: list[Attribute]) -> np.ndarray:
    return np.hstack([attribute.balancing_weights()[:, :-1] for attribute in attributes])


def _aimed(
    attributes: list[Attribute], missed_under: Callable[[Weights], np.ndarray], gain: float
) -> Iterator[np.ndarray]:
    """Ever more weight for the cells that are still missed more than the others of their class."""
    weights = np.ones_like(_balancing(attributes))
    for turn in range(1, TURNS[-1] + 1):
        missed = missed_under(_rounded(weights))
        excess = np.hstack([_excess(a.rates(missed)[:, :-1]) for a in attributes])
        weights = weights * np.exp((gain * excess).clip(-1, 1) / np.sqrt(turn))
        if turn in TURNS:
            yield weights


def _aimed_review(
    model: CandidateModel, attributes: list[Attribute], costs: np.ndarray, share: float
) -> Iterator[np.ndarray]:
    """For when this share of the rows is reviewed."""
    signals, errors = _signals(model), model.errors("validation")
    at_stake = signals.log_probabilities + np.log(costs)
    at_stake[np.arange(len(errors)), signals.outputs.predictions] = -np.inf

    def missed_under(weights: Weights) -> np.ndarray:
        worth = (at_stake + signals.log_weight(weights)).max(axis=1)
        return errors & (worth <= np.quantile(worth, 1 - share))

    return _aimed(attributes, missed_under, REVIEW_GAIN)


def _aimed_decisions(model: CandidateModel, attributes: list[Attribute]) -> Iterator[np.ndarray]:
    signals, labels = _signals(model), attributes[0].cells.labels

    def missed_under(weights: Weights) -> np.ndarray:
        return (signals.outputs.logits + signals.log_weight(weights)).argmax(axis=1) != labels

    return _aimed(attributes, missed_under, DECISION_GAIN)


def _signals(model: CandidateModel) -> Signals:
    assert model.groups
    return Signals(model.outputs("validation"), groups=model.groups("validation"))


def _excess(rates: np.ndarray) -> np.ndarray:
    """Of each cell over the mean of its class's. 0 where it is not compared."""
    means = ratio(np.nansum(rates, axis=1), np.isfinite(rates).sum(axis=1))
    return np.nan_to_num(rates - means[:, None])


def _rounded(weights: np.ndarray) -> Weights:
    return tuple(map(tuple, weights.round(4).clip(1e-4).tolist()))


def depends_only_on_logits(name: str, score: Score) -> bool:
    """Whether a score reads only logits, and is as it comes."""
    plain = vars(score) == vars(Score.named(name)())
    return plain and score.reads() == {"logits"} and not score.fits_on and score.takes_probabilities
