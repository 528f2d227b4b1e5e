"""The policies to choose from: each model, with a few class offsets, and each usable score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of
from fairsure.decision.goals import Goals
from fairsure.results.scored import PREFIX, apply_score, predictions_of
from fairsure.uncertainty.base import Outputs, Score

BALANCING = (0, 0.25, 0.5, 0.75, 1)  # of the way from the classes' own shares to equal ones
LEANINGS = (0.15, -0.15, 0.3, -0.3, 0.45, 0.6, 0.8, 1.0)  # logits
UNEVEN = 1.2  # times the noise of another class, before there is reason to lean
ALIKE = 0.1  # offsets that differ by less are not worth trying twice


@dataclass(frozen=True)
class Entrant:
    """A model. Its functions take the name of a split."""

    debiasing: str
    seed: int | None
    rows: Callable[[str], pd.DataFrame]  # scored
    logits: Callable[[str], np.ndarray]
    novelty: Callable[[str], np.ndarray] | None = None  # the gate's score, by split
    shifts: bool = True  # False where its predictions do not follow from its logits


@dataclass(frozen=True)
class Rule:
    """How a model's outputs become a prediction and an uncertainty."""

    score: str
    offsets: tuple[float, ...] = ()  # added to the logits

    def apply(self, rows: pd.DataFrame, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.offsets:
            return predictions_of(rows), rows[PREFIX + self.score].to_numpy()
        shifted = Outputs(logits=logits + np.array(self.offsets))
        return shifted.predictions, apply_score(Score.named(self.score)(), {}, shifted)


def rules(
    scores: Sequence[str], shiftable: Sequence[str], goals: Goals, labels: pd.Series
) -> Iterator[Rule]:
    """Offsets go only with the `shiftable` scores, which can be worked out anew from the logits."""
    yield from (Rule(score) for score in scores)
    shares = labels.value_counts(sort=False).to_numpy() + 1.0
    rarity, costs = -np.log(shares), np.log(goals.class_costs(labels.cat.categories))
    wanted = [t * rarity for t in BALANCING if goals.promises] + [costs / 2, costs]
    tried = [np.zeros(len(shares))]
    for offsets in wanted:
        if all(np.ptp(offsets - other) > ALIKE for other in tried):
            tried.append(offsets)
            yield from (Rule(score, _rounded(offsets)) for score in shiftable)


def leanings(rule: Rule, goals: Goals, validation: pd.DataFrame) -> list[Rule]:
    """The rule, then variants that lean toward the classes with the smallest cells, or away.

    A small cell's misses are the hardest to certify. Wherever the large cells have room to spare,
    leaning hands it over.
    """
    sizes = np.hstack([a.compared_sizes for a in attributes_of(validation)])
    noise = np.where(sizes > 0, sizes, np.inf).min(axis=1) ** -0.5
    if not goals.max_miss or goals.costs or noise.max() <= UNEVEN * noise.min():
        return [rule]
    toward = (noise - noise.min()) / np.ptp(noise)
    leant = (np.array(rule.offsets or 0.0) + step * toward for step in LEANINGS)
    return [rule, *(Rule(rule.score, _rounded(offsets)) for offsets in leant)]


def _rounded(offsets: np.ndarray) -> tuple[float, ...]:
    return tuple((offsets - offsets.min()).round(2).tolist())


def can_shift(name: str, score: Score) -> bool:
    """Whether a score follows class offsets: it reads only logits, and is as it comes."""
    plain = vars(score) == vars(Score.named(name)())
    return plain and score.reads() == {"logits"} and not score.fits_on and score.takes_probabilities
