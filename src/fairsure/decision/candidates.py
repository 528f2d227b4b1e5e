"""The models to choose from, and a policy's verdicts on their held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.decision.fitted import FittedParts
from fairsure.decision.goals import Bound
from fairsure.decision.policy import Policy, RowDecisions
from fairsure.decision.tally import BoundRows, Tally
from fairsure.metrics.cells import Cells
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.results.scored import PREFIX
from fairsure.sources.base import Scale, Signals
from fairsure.uncertainty.base import Outputs
from fairsure.uncertainty.probabilities import chance_of_error


@dataclass(frozen=True)
class CandidateModel:
    """A model to choose from. Its functions take the name of a split, and load only that."""

    debiasing: str
    seed: int | None
    rows: Callable[[str], pd.DataFrame]  # with their labels, groups and scores
    outputs: Callable[[str], Outputs]
    # It also takes the gate's noise, and is NaN on rows that the gate was fitted to.
    novelty: Callable[[str, float], np.ndarray] | None = None
    groups: Callable[[str], np.ndarray] | None = None  # as in `Signals`
    unreadable: str | None = None  # the reason to give for the rows that its outputs mark as such
    has_probabilities: bool = True
    is_plain: bool = False  # what the user would run without us
    scale: Scale | None = None  # by default, the second class's probability
    fitted: FittedParts | None = None  # behind `novelty` and `groups`, if they are still to save

    @classmethod
    def in_memory(
        cls, name: str, seed: int | None, rows: pd.DataFrame, signals: Signals, **more: Any
    ) -> Self:
        """A candidate from the signals of all its rows. The index of `rows` has their places."""
        rows_of = cache(lambda split: rows[rows["split"] == split])

        def pick(values: Any) -> Any:
            if values is None:
                return None
            return cache(lambda split, noise=None: values[rows_of(split).index.to_numpy()])

        parts = pick(signals.outputs), pick(signals.novelty), pick(signals.groups)
        return cls(name, seed, rows_of, *parts, **more)

    def with_parts(self, parts: FittedParts, infers_groups: bool) -> Self:
        """Give it a gate, and perhaps inferred groups, which are fitted if a policy needs them."""
        groups = parts.groups if infers_groups else None
        return replace(self, fitted=parts, novelty=parts.novelty, groups=groups)

    def errors(self, split: str) -> np.ndarray:
        return self.outputs(split).predictions != self.rows(split)["label"].cat.codes.to_numpy()

    def confidence_ranks(self, split: str) -> np.ndarray | None:
        """Each row's place from the least sure, with ties at random. None if all are alike."""
        outputs = self.outputs(split)
        if not np.ptp(doubt := chance_of_error(outputs.logits, outputs.predictions)):
            return None
        shuffled = np.random.default_rng(0).permutation(len(doubt))
        return np.argsort(shuffled[np.argsort(-doubt[shuffled], kind="stable")])

    def apply_policy(self, policy: Policy, split: str, *more_splits: str) -> "PolicyResult":
        """Apply a policy to the rows of these splits. Only what it reads is worked out."""
        rows, is_gated = self.rows(split), policy.gate is not None
        signals = Signals(
            self.outputs(split),
            None if policy.evidence else rows[PREFIX + policy.score].to_numpy(),
            self.novelty(split, policy.gate_noise) if self.novelty and is_gated else None,
            self.groups(split) if self.groups and policy.infers_groups else None,
        )
        judged = PolicyResult(rows, policy.apply(signals))
        return judged + self.apply_policy(policy, *more_splits) if more_splits else judged


@dataclass(frozen=True)
class PolicyResult:
    """A policy's verdicts on labelled rows."""

    rows: pd.DataFrame
    decisions: RowDecisions

    def __add__(self, other: "PolicyResult") -> "PolicyResult":
        pairs = vars(self.decisions).items()
        joined = {
            name: np.concatenate([own, getattr(other.decisions, name)]) for name, own in pairs
        }
        return PolicyResult(pd.concat([self.rows, other.rows]), replace(self.decisions, **joined))

    @property
    def classes(self) -> pd.Index:
        return self.rows["label"].cat.categories

    @cached_property
    def labels(self) -> np.ndarray:
        return self.rows["label"].cat.codes.to_numpy(np.int64)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.decisions.predictions != self.labels

    @cached_property
    def own_doubts(self) -> np.ndarray:
        """What is compared with the threshold that guards each row's true class."""
        doubts = self.decisions.doubts
        return doubts[np.arange(len(doubts)), self.labels if doubts.shape[1] > 1 else 0]

    def tally(self, bounds: Sequence[Bound]) -> Tally:
        return BoundRows(bounds, self.rows).tally(self.decisions.outcomes)

    def by_class(self, outcomes: Outcomes) -> CellCounts:
        """Count these outcomes of its rows, as steps × classes."""
        return CellCounts.of(Cells.by_class(self.labels, len(self.classes)), outcomes)[..., 0]
