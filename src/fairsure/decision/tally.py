"""The counts behind each bound, at each step along a path of policies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from fairsure.data.groups import GROUP, UNIT
from fairsure.decision import gap
from fairsure.decision.goals import Bound


@dataclass(frozen=True)
class Steps:
    """What becomes of each row along a path. Until it is reviewed, the model decides it."""

    count: int
    errors: np.ndarray  # of the model's decisions
    reviewed_from: np.ndarray  # a step, or `count` for never
    overruled_from: np.ndarray | None = None  # from this step another class is decided, unreviewed
    errors_if_overruled: np.ndarray | None = None

    @classmethod
    def of_one_policy(cls, abstains: np.ndarray, errors: np.ndarray) -> "Steps":
        return cls(1, errors, np.where(abstains, 0, 1))

    def at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows that are reviewed, and those that get a wrong automatic decision."""
        reviewed = self.reviewed_from <= step
        missed = self.errors & ~reviewed
        if self.overruled_from is None or self.errors_if_overruled is None:
            return reviewed, missed
        overruled = self.overruled_from <= step
        return reviewed & ~overruled, missed | (overruled & self.errors_if_overruled)

    def totals(self, rows: np.ndarray, owners: np.ndarray, width: int) -> np.ndarray:
        """The reviews and the misses among these rows, each as steps × owners."""

        def since(steps: np.ndarray, marked: np.ndarray | None = None) -> np.ndarray:
            slots = steps[rows] * width + owners
            counts = np.bincount(
                slots if marked is None else slots[marked[rows]], minlength=(self.count + 1) * width
            )
            return counts.reshape(-1, width).cumsum(axis=0)

        reviews, caught = since(self.reviewed_from), since(self.reviewed_from, self.errors)
        misses = caught[-1] - caught
        if self.overruled_from is not None:
            reviews -= since(self.overruled_from)
            misses += since(self.overruled_from, self.errors_if_overruled)
        return np.array([reviews[:-1], misses[:-1]])

    def by_class(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return self.totals(np.arange(len(labels)), labels, classes)


@dataclass(frozen=True)
class Tally:
    """Steps × bounds: of so many `trials`, so many `events` that the bound limits."""

    events: np.ndarray
    trials: np.ndarray
    limits: np.ndarray  # by bound
    rivals: Sequence[np.ndarray] = ()  # the sets of bounds whose gaps are limited
    independent: bool = True  # False where two cells may share a unit

    def __getitem__(self, step: int) -> "Tally":
        return replace(self, events=self.events[[step]], trials=self.trials[[step]])

    def __add__(self, other: "Tally") -> "Tally":
        return replace(self, events=self.events + other.events, trials=self.trials + other.trials)

    def scaled(self, factor: float) -> "Tally":
        """What the same rates would give on that many times the rows."""
        events, trials = (np.rint(factor * c).astype(int) for c in (self.events, self.trials))
        return replace(self, events=events, trials=trials)

    def p_values(self) -> np.ndarray:
        """The exact chance of so few events if a rate were at its limit."""
        found = bdtr(self.events, self.trials, self.limits)
        for cells in self.rivals:
            pairs = self._pairs(cells, self.limits[cells[0]])
            found[:, cells] = np.where(np.eye(len(cells)), 0, pairs).max(axis=2)
        return found

    def breaches(self, confidence: float) -> np.ndarray:
        """Mark the rates that are above their limit by more than chance, all taken together."""
        chances = bdtrc(self.events - 1, self.trials, self.limits)
        for cells in self.rivals:
            pairs = self._pairs(cells, -self.limits[cells[0]])
            chances[:, cells] = np.where(np.eye(len(cells)), 1, pairs).min(axis=1) * (
                len(cells) - 1
            )
        return chances <= (1 - confidence) / chances.size

    def _pairs(self, cells: np.ndarray, limit: float) -> np.ndarray:
        return gap.p_values(self.events[:, cells], self.trials[:, cells], limit, self.independent)

    def gaps(self, cells: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return gap.excess(self.events[:, cells], self.trials[:, cells], level, self.independent)

    def rates(self) -> np.ndarray:
        """What each bound limits, as these rows have it."""
        found = self.events / np.maximum(self.trials, 1)
        for cells in self.rivals:
            found[:, cells] -= found[:, cells].min(axis=1, keepdims=True)
        return found

    def upper_ends(self, confidence: float) -> np.ndarray:
        """The least limits that these counts would certify; for a gap, about the least."""
        ends = gap.upper_limit(self.events, self.trials, 1 - confidence)
        for cells in self.rivals:
            ends[:, cells] = self.gaps(cells, 1 - confidence)[1]
        return ends


class Cohorts:
    """The rows that each bound is about, found once for all the policies to be counted.

    Of a unit's rows in a cohort, one is drawn at random. That row is missed with a chance equal to
    the share of the unit's rows that are, so the binomial tests stay exact for the mean over units.
    """

    def __init__(self, bounds: Sequence[Bound], rows: pd.DataFrame) -> None:
        self.bounds, self.members = bounds, _members(bounds, rows)
        self.independent = UNIT not in rows
        if UNIT in rows:
            units, draws = rows[UNIT].to_numpy(), np.random.default_rng(0).random(len(rows))
            shuffled = (own[np.argsort(draws[own])] for own in self.members)
            self.members = [own[np.unique(units[own], return_index=True)[1]] for own in shuffled]
        self.sizes = np.array([len(own) for own in self.members])
        self.limits = np.array([bound.limit for bound in bounds])
        self._rows = np.concatenate(self.members)
        self._owners = np.repeat(np.arange(len(bounds)), self.sizes)
        rivals = defaultdict(list)
        for place, bound in enumerate(bounds):
            if bound.goal == "max_gap":
                rivals[bound.attribute, bound.label].append(place)
        self._rivals = [np.array(places) for places in rivals.values()]

    def count(self, abstains: np.ndarray, errors: np.ndarray) -> Tally:
        return self.tally(Steps.of_one_policy(abstains, errors))

    def tally(self, steps: Steps) -> Tally:
        reviews, misses = steps.totals(self._rows, self._owners, len(self.bounds))
        goals = np.array([bound.goal for bound in self.bounds])
        return Tally(
            np.asarray(np.where(goals == "review_budget", reviews, misses)),
            self.sizes - reviews * (goals == "target_risk"),
            self.limits,
            self._rivals,
            self.independent,
        )


def _members(bounds: Sequence[Bound], rows: pd.DataFrame) -> list[np.ndarray]:
    places: dict[tuple, dict] = {}
    members = []
    for bound in bounds:
        column = GROUP + bound.attribute if bound.attribute else "group"
        wanted = {column if column in rows else "group": bound.group, "label": bound.label}
        wanted = {name: value for name, value in wanted.items() if value is not None}
        if (by := tuple(wanted)) not in places:
            groups = rows[list(by)].assign(every=True).groupby(["every", *by], observed=True)
            places[by] = groups.indices if by else {(True,): np.arange(len(rows))}
        members.append(places[by].get((True, *wanted.values()), np.empty(0, int)))
    return members
