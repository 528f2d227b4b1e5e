"""The models to choose from, and a policy's verdicts on their held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.decision.gate import NOISE
from fairsure.decision.goals import Bound
from fairsure.decision.policy import Check, Policy, Signals, Verdicts
from fairsure.decision.record import Decision
from fairsure.decision.tally import Cohorts, Tally
from fairsure.results.scored import PREFIX
from fairsure.uncertainty.base import Outputs
from fairsure.uncertainty.probabilities import chance_of_error


@dataclass(frozen=True)
class Unreadable:
    """The rows that a model cannot read whole, which no policy leaves to it."""

    reason: str
    marks: Callable[[str], np.ndarray]  # by split


@dataclass(frozen=True)
class Scale:
    """The one score that a model of two classes gives."""

    name: str
    positive: int = 1  # the code of the class that it rises with
    is_logit: bool = False
    origin: float = 0.0  # such a score is this much, and `unit` more for each logit
    unit: float = 1.0


@dataclass(frozen=True)
class CandidateModel:
    """A model to choose from. Its functions take the name of a split."""

    debiasing: str
    seed: int | None
    rows: Callable[[str], pd.DataFrame]  # with their labels, groups and scores
    outputs: Callable[[str], Outputs]
    # It also takes the gate's noise, and is NaN on rows that the gate was fitted to.
    novelty: Callable[[str, float], np.ndarray] | None = None
    unreadable: Unreadable | None = None
    groups: Callable[[str], np.ndarray] | None = None  # as in `Signals`
    has_probabilities: bool = True
    is_plain: bool = False  # what the user would run without us
    scale: Scale | None = None  # by default, the second class's probability

    @property
    def checks(self) -> tuple[Check, ...]:
        return (Check(self.unreadable.reason, "unreadable"),) if self.unreadable else ()

    def errors(self, split: str) -> np.ndarray:
        return self.outputs(split).predictions != self.rows(split)["label"].cat.codes.to_numpy()

    def least_sure_first(self, split: str) -> np.ndarray | None:
        """The rows' places by plain confidence, with ties at random. None if it gives none."""
        outputs = self.outputs(split)
        if not np.ptp(doubt := chance_of_error(outputs.logits, outputs.predictions)):
            return None
        shuffled = np.random.default_rng(0).permutation(len(doubt))
        return shuffled[np.argsort(-doubt[shuffled], kind="stable")]

    def judge(self, policy: Policy, split: str, gate_noise: float = NOISE) -> "Judged":
        """Only what the policy reads is worked out."""
        rows, gated = self.rows(split), any(check.signal == "novelty" for check in policy.checks)
        signals = Signals(
            self.outputs(split),
            None if policy.evidence else rows[PREFIX + policy.score].to_numpy(),
            self.novelty(split, gate_noise) if self.novelty and gated else None,
            self.unreadable.marks(split) if self.unreadable else None,
            self.groups(split) if self.groups and policy.infers_groups else None,
        )
        return Judged(rows, policy.apply(signals))

    def under(self, decision: Decision, *splits: str) -> "Judged":
        policy = Policy.proposed(decision)
        first, *others = (self.judge(policy, split, decision.gate_noise) for split in splits)
        return sum(others, first)


@dataclass(frozen=True)
class Judged:
    """A policy's verdicts on labelled rows."""

    rows: pd.DataFrame
    verdicts: Verdicts

    def __add__(self, other: "Judged") -> "Judged":
        pairs = vars(self.verdicts).items()
        joined = {name: np.concatenate([own, getattr(other.verdicts, name)]) for name, own in pairs}
        return Judged(pd.concat([self.rows, other.rows]), replace(self.verdicts, **joined))

    @property
    def classes(self) -> pd.Index:
        return self.rows["label"].cat.categories

    @cached_property
    def labels(self) -> np.ndarray:
        return self.rows["label"].cat.codes.to_numpy(np.int64)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.verdicts.predictions != self.labels

    @cached_property
    def own_doubts(self) -> np.ndarray:
        """What is compared with the threshold that guards each row's true class."""
        doubts = self.verdicts.doubts
        return doubts[np.arange(len(doubts)), self.labels if doubts.shape[1] > 1 else 0]

    def tally(self, bounds: Sequence[Bound]) -> Tally:
        return Cohorts(bounds, self.rows).count(self.verdicts.abstains, self.errors)
