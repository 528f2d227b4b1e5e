"""List the forms that a model's policy can take. A *form* is a policy that has no thresholds yet.

A *policy* decides each row's class, and may send the row to a person for *review*. A *miss* is a
wrong automatic decision. A *cell* is the rows of one class in one group, and an *attribute* is one
way to group rows, such as by sex. A policy can have these parts:

- An uncertainty `score`, by name, with one threshold for review.
- *Evidence*, in place of a score, with a threshold for each class. The evidence for a class is
  log p(class | row) + log Σ weights[class, group] · p(group | row, class), summed over the groups.
  `Signals.log_weight` is the second term.
- `offsets`, which are added to the classes' logits before deciding.
- A *dial*, which adds that same second term to the logits before deciding. Its value, from 0 to 1,
  says how far its weights go toward making the cells of a class count equally.

Weights are classes × the groups of all attributes. They can be by group only if `model.groups`
gives p(group | row, class). `goals.promises` lists the guarantees that the user has asked for, and
`goals.budget` is any limit among them on the share of rows in review. Only validation rows are
read here, so no guarantee depends on how well the weights are tuned.

A `CandidateModel` is a trained classifier that gives, for each split, its `outputs` (logits and
predictions), a mask of its `errors`, and its `rows`. Those have the true class in "label", and each
score under `SCORE_COLUMN_PREFIX` plus its name. `Signals` bundles the outputs with the group
probabilities. An `Attribute` has each row's class and group under one attribute, and its `rates`
are the share of each cell's rows that a mask marks. `Weights` is a table of weights as nested
tuples, and `costs` has the user's cost of an error on a row of each class.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fairsure.data.groups import attributes_of
from fairsure.debiasing.joint import DIAL_VALUES
from fairsure.decision.candidates import CandidateModel
from fairsure.decision.goals import Goals
from fairsure.decision.policy import EVIDENCE, Dial, Evidence, Policy
from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.results.scored import PREFIX as SCORE_COLUMN_PREFIX
from fairsure.sources.base import Signals, Weights
from fairsure.uncertainty.base import Score

CANDIDATE_ROUNDS = (2, 6, 20)  # the rounds of tuning after which the weights become a candidate
# In the first round of tuning, a cell's log-weight changes by this times its excess rate of misses.
REVIEW_LEARNING_RATE = 15.0
DECISION_LEARNING_RATE = 3.0


def policy_forms(
    model: CandidateModel, goals: Goals, scores: Sequence[str], logit_scores: Sequence[str]
) -> Iterator[Policy]:
    """Yield each form to consider for this model and these goals.

    `scores` names the uncertainty scores to try, if the model has them. `logit_scores` are those
    of them that can be computed anew once offsets or a dial have been added to the logits. That
    needs a model that gives class probabilities (`has_probabilities`), and not just a class.
    Offsets and dials are tried only if the user has asked for no guarantee.
    """
    rows = model.rows("validation")
    attributes = attributes_of(rows)
    costs = np.array(goals.class_costs(rows["label"].cat.categories))  # of an error, by true class
    scores = [name for name in scores if SCORE_COLUMN_PREFIX + name in rows]
    logit_scores = [name for name in logit_scores if name in scores and model.has_probabilities]
    if not goals.promises:
        yield from (Policy(score=name) for name in scores)
        yield from _forms_that_change_decisions(model, attributes, costs, logit_scores)
        return
    yield from _evidence_forms(model, goals, attributes, costs)
    # If the only goal on errors limits each cell's misses (`has_exact_thresholds`), a threshold on
    # each class's evidence does all that one threshold on a score of the logits could.
    redundant_scores = logit_scores if goals.has_exact_thresholds else []
    yield from (Policy(score=name) for name in scores if name not in redundant_scores)


def evidence_form(weights: np.ndarray) -> Policy:
    """Build the form that reviews by each class's evidence under these weights.

    `EVIDENCE` is the name that such a policy has in place of a score's.
    """
    return Policy(score=EVIDENCE, evidence=Evidence(weights=_round_weights(weights)))


def _evidence_forms(
    model: CandidateModel, goals: Goals, attributes: list[Attribute], costs: np.ndarray
) -> Iterator[Policy]:
    """Yield the forms that review by evidence: with no weights, balancing ones, and tuned ones."""
    if model.has_probabilities:
        # A single column is one weight for each class, whatever the group.
        yield evidence_form(np.ones((len(costs), 1)))
    if not model.groups:
        return
    # `counts_cells` marks a goal on misses as a share of all the rows of each cell.
    if any(goal.counts_cells() for goal in goals.promises):
        yield evidence_form(_balancing_weights(attributes))
    # Tuning needs to know the share of rows in review. With no budget, a goal may suggest some.
    if goals.budget:
        review_shares = [goals.budget]
    else:
        review_shares = [share for goal in goals.promises for share in goal.review_shares]
    for review_share in review_shares:
        yield from map(evidence_form, _tune_review_weights(model, attributes, costs, review_share))


def _forms_that_change_decisions(
    model: CandidateModel, attributes: list[Attribute], costs: np.ndarray, scores: Sequence[str]
) -> Iterator[Policy]:
    """Yield, for each of these scores, the forms that have offsets, a dial, or both.

    The offsets are half and all of the log of the classes' costs of an error, if those differ.
    """
    log_costs = np.log(costs / costs.min())
    offset_choices: list[tuple[float, ...]] = [()]
    if log_costs.any():
        offset_choices += [tuple((share * log_costs).round(2).tolist()) for share in (0.5, 1)]
    dial_choices = [None, *_dials(model, attributes)]
    for offsets in offset_choices:
        for dial in dial_choices:
            if offsets or dial:
                yield from (Policy(score=name, offsets=offsets, dial=dial) for name in scores)


def _dials(model: CandidateModel, attributes: list[Attribute]) -> Iterator[Dial]:
    """Yield a dial for each value above 0, and then dials with tuned weights, which have no value.

    The values are the fixed grid `DIAL_VALUES`. Each is the power to which the dial raises the
    weights that make a class's cells count equally.
    """
    if not (model.groups and model.has_probabilities):
        return
    balancing = _balancing_weights(attributes)
    for value in DIAL_VALUES:
        if value > 0:
            yield Dial(value=value, weights=_round_weights(balancing**value))
    for weights in _tune_decision_weights(model, attributes):
        yield Dial(value=None, weights=_round_weights(weights))


def _balancing_weights(attributes: list[Attribute]) -> np.ndarray:
    """Return the weights, inverse to the cells' sizes, that make a class's cells count equally.

    Each attribute's last group holds the rows whose group is unknown, and gets no weight.
    """
    return np.hstack([attribute.balancing_weights()[:, :-1] for attribute in attributes])


def _tune_weights(
    attributes: list[Attribute], find_misses: Callable[[Weights], np.ndarray], learning_rate: float
) -> Iterator[np.ndarray]:
    """Tune weights to even out the cells' misses, and yield them after `CANDIDATE_ROUNDS`.

    This is the multiplicative-weights method: each round gives more weight to the cells that are
    still missed more than the others of their class, by steps that shrink as 1 / √round.
    `find_misses` marks the validation rows that are missed under the given weights.
    """
    weights = np.ones_like(_balancing_weights(attributes))
    for round_number in range(1, CANDIDATE_ROUNDS[-1] + 1):
        is_missed = find_misses(_round_weights(weights))
        excess = np.hstack([_excess_miss_rates(attribute, is_missed) for attribute in attributes])
        weights = weights * np.exp((learning_rate * excess).clip(-1, 1) / np.sqrt(round_number))
        if round_number in CANDIDATE_ROUNDS:
            yield weights


def _tune_review_weights(
    model: CandidateModel, attributes: list[Attribute], costs: np.ndarray, review_share: float
) -> Iterator[np.ndarray]:
    """Tune the evidence's weights for when this share of the rows goes to review.

    `costs` has the cost of an error on a row of each class.
    """
    signals = _validation_signals(model)
    errors = model.errors("validation")
    # For each row and class, this is log(p(class | row) × the cost of an error on that class). The
    # predicted class gets −∞, since no error is made if that is the true one.
    log_expected_costs = signals.log_probabilities + np.log(costs)
    log_expected_costs[np.arange(len(errors)), signals.outputs.predictions] = -np.inf

    def find_misses(weights: Weights) -> np.ndarray:
        """Mark the errors that remain when the rows of highest weighted cost are reviewed."""
        priorities = (log_expected_costs + signals.log_weight(weights)).max(axis=1)
        return errors & (priorities <= np.quantile(priorities, 1 - review_share))

    return _tune_weights(attributes, find_misses, REVIEW_LEARNING_RATE)


def _tune_decision_weights(
    model: CandidateModel, attributes: list[Attribute]
) -> Iterator[np.ndarray]:
    """Tune a dial's weights for when no row goes to review."""
    signals = _validation_signals(model)
    labels = attributes[0].cells.labels  # the true classes, which are the same in every attribute

    def find_misses(weights: Weights) -> np.ndarray:
        """Mark the rows that are decided wrongly when these weights shift the logits."""
        return (signals.outputs.logits + signals.log_weight(weights)).argmax(axis=1) != labels

    return _tune_weights(attributes, find_misses, DECISION_LEARNING_RATE)


def _validation_signals(model: CandidateModel) -> Signals:
    """Bundle the model's logits on the validation rows with p(group | row, class) for them."""
    assert model.groups
    return Signals(outputs=model.outputs("validation"), groups=model.groups("validation"))


def _excess_miss_rates(attribute: Attribute, is_missed: np.ndarray) -> np.ndarray:
    """Return each cell's rate of misses less the mean over its class's cells, as classes × groups.

    A cell with too few rows to be compared has a rate of NaN. It is left out of the mean, and its
    excess is 0. The last group, which holds the rows of unknown group, is dropped.
    """
    rates = attribute.rates(is_missed)[:, :-1]
    # A class with no cell to compare has 0 / 0, which gives NaN.
    class_means = divide_or_nan(np.nansum(rates, axis=1), np.isfinite(rates).sum(axis=1))
    return np.nan_to_num(rates - class_means[:, None])


def _round_weights(weights: np.ndarray) -> Weights:
    """Convert weights to the nested tuples that a policy stores: four decimals, and above 0."""
    return tuple(map(tuple, weights.round(4).clip(1e-4).tolist()))


def depends_only_on_logits(name: str, score: Score) -> bool:
    """Say whether an uncertainty score can be computed anew from its name and shifted logits alone.

    For that it must have its default options, read only logits, be fitted on no split of the data,
    and work when log-probabilities stand in for the logits (`takes_probabilities`). `Score.named`
    looks up a score's class. A score `reads` some of a model's outputs, `fits_on` some splits, and
    has its options as attributes.
    """
    default_score = Score.named(name)()
    return (
        vars(score) == vars(default_score)
        and score.reads() == {"logits"}
        and not score.fits_on
        and score.takes_probabilities
    )
