"""The trained models to choose from, and the result of applying a policy to their held-out rows.

A *policy* decides each row's class, and sends some rows to a person for *review*. It reviews by one
threshold on the uncertainty score that `policy.score` names. If `policy.evidence` is set, it has
instead a threshold for each class on its *evidence*, the class's log-probability plus the log of a
weight. Its *gate* also reviews out-of-distribution rows, whose *novelty* score is above
`policy.gate`. That score tolerates noise in hidden states, of the standard deviation `gate_noise`.
A policy that `infers_groups` weights classes by p(group | row, class). `Signals` holds all that a
policy reads about some rows, and `Outputs` a model's logits and predicted classes.

A *split* is "train", "validation", "calibration" or "test". A frame of rows has each uncertainty
score in a column named `SCORE_COLUMN_PREFIX` plus the score's name, and the true class in the
categorical column "label". Arrays hold a class as its *code*, its position in the categories.

A *group* is a demographic one, such as women. `RowDecisions` has a policy's arrays by row: the
`predictions`, the `review_scores` that its thresholds are compared with, and the reasons for
review. `Outcomes` has just each row's class and whether it is reviewed, ready for counting.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.decision.fitted import FittedParts
from fairsure.decision.goals import Bound
from fairsure.decision.policy import Policy, RowDecisions
from fairsure.decision.ranges import PlausibleRange
from fairsure.decision.tally import BoundRows, Tally
from fairsure.metrics.cells import Cells
from fairsure.metrics.counts import CellCounts, Outcomes
from fairsure.results.scored import PREFIX as SCORE_COLUMN_PREFIX
from fairsure.sources.base import Scale, Signals
from fairsure.uncertainty.base import Outputs
from fairsure.uncertainty.probabilities import chance_of_error


@dataclass(frozen=True)
class CandidateModel:
    """A model to choose from. Its functions take the name of a split, and load only that split."""

    debiasing: str  # the name of the method that trained it, or of the user's own model
    seed: int | None
    rows: Callable[[str], pd.DataFrame]  # with their labels, groups and uncertainty scores
    outputs: Callable[[str], Outputs]
    # This gives each row's novelty score, or NaN if the gate was fitted to the row. It also takes
    # the policy's `gate_noise`.
    novelty: Callable[[str, float], np.ndarray] | None = None
    # This gives p(group | row, class), as rows × classes × groups.
    groups: Callable[[str], np.ndarray] | None = None
    # The reason to give for reviewing a row that the model cannot take in whole, as "too long".
    unreadable: str | None = None
    has_probabilities: bool = True
    is_plain: bool = False  # whether it is a baseline, which the user would run without fairsure
    # The score that a two-class model's cut-offs are stated on. By default that is the second
    # class's probability.
    scale: Scale | None = None
    fitted: FittedParts | None = None  # what computes `novelty` and `groups`, if it is to be saved
    splits: tuple[str, ...] = ("validation", "calibration", "test")  # those that can be loaded
    # This gives the model's input columns by name, and `ranges` has their plausible values.
    inputs: Callable[[str], Mapping[str, np.ndarray]] | None = None
    ranges: tuple[PlausibleRange, ...] = ()
    lacks_score: Callable[[str], np.ndarray] | None = None  # marks the rows with no usable output
    precedence: Sequence[int] = ()  # the classes' codes as they win a tie; by default the lowest

    @classmethod
    def in_memory(
        cls, name: str, seed: int | None, rows: pd.DataFrame, signals: Signals, **other_fields: Any
    ) -> Self:
        """Build an instance from signals that have been computed for all the splits together.

        `rows` has a column "split", and its index has each row's position in `signals`.
        """
        rows_in_split = cache(lambda split: rows[rows["split"] == split])

        def make_split_reader(values: Any) -> Any:
            """Return a function that selects a split's rows from `values`, or None if that is None.

            `values` is an array or an `Outputs`, which can be indexed by row too. The function
            ignores a second argument, so that it can stand for the field `novelty`.
            """
            if values is None:
                return None
            return cache(lambda split, noise=None: values[rows_in_split(split).index.to_numpy()])

        def read_inputs(split: str) -> dict[str, np.ndarray]:
            """Select a split's rows from each of the model's input columns."""
            positions = rows_in_split(split).index.to_numpy()
            return {column: values[positions] for column, values in signals.inputs.items()}

        return cls(
            debiasing=name,
            seed=seed,
            rows=rows_in_split,
            outputs=make_split_reader(signals.outputs),
            novelty=make_split_reader(signals.novelty),
            groups=make_split_reader(signals.groups),
            splits=tuple(sorted(rows["split"].unique())),
            inputs=cache(read_inputs),
            lacks_score=make_split_reader(signals.lacks_score),
            **other_fields,
        )

    def with_parts(self, parts: FittedParts, infers_groups: bool) -> Self:
        """Return a copy that has a gate and, with `infers_groups`, a model of each row's group.

        `parts` holds those two helper models, and fits each only when a policy first needs it.
        """
        groups = parts.groups if infers_groups else None
        return replace(self, fitted=parts, novelty=parts.novelty, groups=groups)

    def errors(self, split: str) -> np.ndarray:
        """Mark the rows of a split that the model itself, with no policy, predicts wrongly."""
        return self.outputs(split).predictions != self.rows(split)["label"].cat.codes.to_numpy()

    def confidence_ranks(self, split: str) -> np.ndarray | None:
        """Rank the rows of a split by the probability of their prediction, from 0 for the lowest.

        Ties are broken at random. The result is None if all rows tie.

        `chance_of_error` is 1 less the softmax probability of the predicted class.
        """
        outputs = self.outputs(split)
        error_chances = chance_of_error(outputs.logits, outputs.predictions)
        if np.ptp(error_chances) == 0:
            return None
        shuffled = np.random.default_rng(0).permutation(len(error_chances))
        least_confident_first = shuffled[np.argsort(-error_chances[shuffled], kind="stable")]
        return np.argsort(least_confident_first)

    def apply_policy(self, policy: Policy, split: str, *more_splits: str) -> "PolicyResult":
        """Apply a policy to the rows of these splits, computing only the signals that it reads."""
        rows = self.rows(split)
        signals = Signals(outputs=self.outputs(split))
        if not policy.evidence:
            uncertainty = rows[SCORE_COLUMN_PREFIX + policy.score].to_numpy()
            signals = replace(signals, uncertainty=uncertainty)
        if self.novelty and policy.gate is not None:
            signals = replace(signals, novelty=self.novelty(split, policy.gate_noise))
        if self.groups and policy.infers_groups:
            signals = replace(signals, groups=self.groups(split))
        if self.inputs and policy.ranges:
            signals = replace(signals, inputs=self.inputs(split))
        if self.lacks_score:
            signals = replace(signals, lacks_score=self.lacks_score(split))
        result = PolicyResult(rows=rows, decisions=policy.apply(signals))
        return result + self.apply_policy(policy, *more_splits) if more_splits else result


@dataclass(frozen=True)
class PolicyResult:
    """Labelled rows, with the class that a policy gave each and whether it goes to review."""

    rows: pd.DataFrame
    decisions: RowDecisions

    def __add__(self, other: "PolicyResult") -> "PolicyResult":
        """Append the same policy's result on other rows."""
        joined_arrays = {
            name: np.concatenate([values, getattr(other.decisions, name)])
            for name, values in vars(self.decisions).items()
        }
        return PolicyResult(
            rows=pd.concat([self.rows, other.rows]), decisions=RowDecisions(**joined_arrays)
        )

    def __getitem__(self, mask: np.ndarray) -> "PolicyResult":
        """Select the masked rows, with their decisions."""
        selected_arrays = {name: values[mask] for name, values in vars(self.decisions).items()}
        return PolicyResult(rows=self.rows[mask], decisions=RowDecisions(**selected_arrays))

    @property
    def classes(self) -> pd.Index:
        """The names of the classes, in the order of their codes."""
        return self.rows["label"].cat.categories

    @cached_property
    def labels(self) -> np.ndarray:
        """The code of each row's true class."""
        return self.rows["label"].cat.codes.to_numpy(np.int64)

    @cached_property
    def errors(self) -> np.ndarray:
        """Whether the policy's class is wrong for each row, be the row reviewed or not."""
        return self.decisions.predictions != self.labels

    @cached_property
    def true_class_scores(self) -> np.ndarray:
        """For each row, the value that is compared with the review threshold of its true class.

        That is the evidence for that class or, if all classes share a threshold, the uncertainty.
        """
        scores = self.decisions.review_scores  # rows × thresholds
        columns = self.labels if scores.shape[1] > 1 else 0
        return scores[np.arange(len(scores)), columns]

    def tally(self, bounds: Sequence[Bound]) -> Tally:
        """Count the events and trials of each bound, a limit on a rate such as a group's errors.

        An event is what the rate counts, such as an error, and the trials are the rows that it is
        out of. `BoundRows` finds those rows for each bound, and the `Tally` holds both counts.
        `decisions.outcomes` is the decisions in the form of `Outcomes`.
        """
        return BoundRows(bounds, self.rows).tally(self.decisions.outcomes)

    def count_by_class(self, outcomes: Outcomes) -> CellCounts:
        """Count the rows that are reviewed, and those with a wrong automatic decision, by class.

        `outcomes` says what becomes of each row at several *steps*, which are settings of the
        thresholds. `CellCounts` counts them as steps × classes × groups. Here all the rows are put
        in one group and that axis is dropped, so the result is steps × classes.
        """
        as_one_group = Cells.by_class(self.labels, len(self.classes))
        return CellCounts.of(as_one_group, outcomes)[..., 0]
