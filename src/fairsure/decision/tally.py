"""The events and trials behind each bound, at each step along a path of policies."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.data.groups import GROUP, UNIT
from fairsure.decision.binomial import BinomialTest
from fairsure.decision.goals import Bound, Goal
from fairsure.metrics.cells import Cells
from fairsure.metrics.counts import CellCounts, Outcomes


@dataclass(frozen=True)
class BoundCount:
    """The counts of a bound that the rows could not show, only just show, or break."""

    bound: Bound
    events: int
    trials: int
    needed: int | None = None  # the trials that it takes even with no event, if it has fewer
    gap: float | None = None  # how far its rate is above the best-served group's, if that counts


@dataclass(frozen=True)
class BoundList:
    """A list of bounds, arranged for counting and testing them many times."""

    items: Sequence[Bound]

    @cached_property
    def kinds(self) -> list[type[Goal]]:
        known = Goal.known()
        return [known[bound.goal] for bound in self.items]

    @cached_property
    def limits(self) -> np.ndarray:
        """The highest rate of events that each bound allows."""
        pairs = zip(self.kinds, self.items, strict=True)
        return np.array([kind.highest_rate(bound.limit) for kind, bound in pairs])

    def places_by(self, key: Callable[[type[Goal], Bound], tuple]) -> dict[tuple, list[int]]:
        places = defaultdict(list)
        for place, pair in enumerate(zip(self.kinds, self.items, strict=True)):
            places[key(*pair)].append(place)
        return places

    @cached_property
    def families(self) -> dict[tuple, list[int]]:
        """The places of the bounds that are tested together, by a key that starts with the goal."""
        return self.places_by(
            lambda kind, b: (kind, b.attribute, b.label) if kind.compares_groups else (kind,)
        )

    def tally(self, counts: CellCounts, independent: bool = True) -> "Tally":
        """Let each goal pick its events and trials from counts that are steps × bounds."""
        events, trials = np.empty((2, *counts.rows.shape), int)
        for (kind, *_), places in self.families.items():
            events[:, places] = getattr(counts[:, places], kind.events)
            trials[:, places] = getattr(counts[:, places], kind.trials)
        return Tally(self, events, trials, independent)


@dataclass(frozen=True)
class Tally:
    """Steps × bounds: of so many `trials`, so many `events` that the bound limits."""

    bounds: BoundList
    events: np.ndarray
    trials: np.ndarray
    independent: bool = True  # False where two bounds may share a unit

    def __getitem__(self, step: int) -> "Tally":
        return replace(self, events=self.events[[step]], trials=self.trials[[step]])

    def __add__(self, other: "Tally") -> "Tally":
        return replace(self, events=self.events + other.events, trials=self.trials + other.trials)

    def ask(self, question: Callable[[BinomialTest], np.ndarray]) -> np.ndarray:
        """Put a question to the test of each goal, and give the answers as steps × bounds."""
        answers, order = [], []
        for (kind, *_), places in self.bounds.families.items():
            counts = self.events[:, places], self.trials[:, places]
            test = kind.test()(*counts, self.bounds.limits[places], self.independent)
            answers.append(question(test))
            order += places
        return np.hstack(answers)[:, np.argsort(order)]

    def rates(self) -> np.ndarray:
        return self.ask(lambda test: test.rates())

    def p_values(self) -> np.ndarray:
        return self.ask(lambda test: test.p_values())

    def count_of(self, place: int) -> BoundCount:
        """The counts of one bound at the first step."""
        events, trials = int(self.events[0, place]), int(self.trials[0, place])
        return BoundCount(self.bounds.items[place], events, trials)

    def breaches(self, level: float) -> list[BoundCount]:
        """The bounds whose rates are above their limits beyond chance. They share the level."""
        chances = self.ask(lambda test: test.breach_p_values())[0]
        return [self.count_of(int(at)) for at in np.flatnonzero(chances <= level / len(chances))]


@dataclass(frozen=True)
class _Sample:
    """The rows that serve some bounds on one attribute."""

    places: list[int]  # of those bounds
    rows: np.ndarray
    cells: Cells  # of those rows
    labels: np.ndarray  # by bound, the code of its class, or −1 for all classes
    groups: np.ndarray  # by bound, the code of its group
    # Where the trials are automatic decisions, which rows those are depends on the policy. The
    # sample then has all of a unit's rows, in random order, and this has the unit of each.
    units: np.ndarray | None = None

    def counts(self, outcomes: Outcomes) -> CellCounts:
        """Count the outcomes of this sample's rows, as steps × classes × groups."""
        if self.units is None:
            return CellCounts.of(self.cells, outcomes)
        if outcomes.overruled_from is None:
            return self._one_decision_a_unit(outcomes)
        steps = [self.counts(Outcomes.of(*outcomes.at(step))) for step in range(outcomes.steps)]
        return CellCounts(*np.concatenate([astuple(counts) for counts in steps], axis=1))

    def _one_decision_a_unit(self, outcomes: Outcomes) -> CellCounts:
        """Count only each unit's first automatic decision in a group, or there for a class.

        A row is the first from the step at which all the rows before it have gone to review.
        """
        cohorts = [self.units, self.cells.groups]
        if self.labels[0] >= 0:
            cohorts.append(outcomes.predictions)
        last_reviewed = pd.Series(outcomes.reviewed_from).groupby(cohorts).cummax()
        first_from = last_reviewed.groupby(cohorts).shift(fill_value=0).to_numpy()
        not_first = replace(outcomes, reviewed_from=np.minimum(first_from, outcomes.reviewed_from))
        every, others = CellCounts.of(self.cells, outcomes), CellCounts.of(self.cells, not_first)
        drawn = every.accepted - others.accepted
        return CellCounts(
            rows=drawn,
            reviewed=np.zeros_like(drawn),
            missed=every.missed - others.missed,
            decided=every.decided - others.decided,
        )


class BoundRows:
    """The rows that each bound is about, found once for all the policies to be counted.

    Of a unit's trials for a bound, one is drawn at random. Its chance of being an event is the
    unit's own rate, so the binomial tests stay exact for the mean of that rate over units.
    """

    def __init__(self, bounds: Sequence[Bound], rows: pd.DataFrame) -> None:
        self.bounds, self._rows = BoundList(bounds), rows
        places = self.bounds.places_by(
            lambda kind, bound: (bound.attribute, kind.bounds_each_class, kind.trials == "rows")
        )
        self._samples = [self._sample(own, *key) for key, own in places.items()]

    def _sample(
        self, places: list[int], attribute: str | None, by_class: bool, counts_rows: bool
    ) -> _Sample:
        rows, bounds = self._rows, [self.bounds.items[place] for place in places]
        labels = rows["label"].cat
        bound_groups, names = pd.factorize(np.array([bound.group or "" for bound in bounds]))
        groups = np.zeros(len(rows), int)
        if attribute:
            column = rows[GROUP + attribute if GROUP + attribute in rows else "group"]
            groups = column.astype("category").cat.set_categories(names).cat.codes.to_numpy(int)
        cells = Cells(labels.codes.to_numpy(int), groups, len(labels.categories), len(names))
        kept, units = np.flatnonzero(groups >= 0), None
        if UNIT in rows:
            kept = kept[np.argsort(np.random.default_rng(0).random(len(rows))[kept])]
            if counts_rows:
                cohorts = {"unit": rows[UNIT].to_numpy(), "of": cells.index if by_class else groups}
                kept = kept[~pd.DataFrame(cohorts).iloc[kept].duplicated().to_numpy()]
            else:
                units = rows[UNIT].to_numpy()[kept]
        bound_labels = labels.categories.get_indexer([bound.label for bound in bounds])
        return _Sample(places, kept, cells[kept], bound_labels, bound_groups, units)

    def members(self) -> Iterator[tuple[int, np.ndarray]]:
        """The place and the rows of each bound, where every bound is on one class."""
        for sample in self._samples:
            by_cell = sample.cells.members()
            for place, *cell in zip(sample.places, sample.labels, sample.groups, strict=True):
                yield place, sample.rows[by_cell.get((cell[0], cell[1]), [])]

    def counts(self, outcomes: Outcomes) -> CellCounts:
        """The counts of each bound's rows, as steps × bounds."""
        totals = np.zeros((4, outcomes.steps, len(self.bounds.items)), int)
        for sample in self._samples:
            counts = sample.counts(outcomes[sample.rows])
            by_cell = np.array([counts.rows, counts.reviewed, counts.missed, counts.decided])
            with_all_classes = np.concatenate([by_cell, by_cell.sum(axis=2, keepdims=True)], axis=2)
            totals[:, :, sample.places] = with_all_classes[:, :, sample.labels, sample.groups]
        return CellCounts(*totals)

    def tally(self, outcomes: Outcomes) -> Tally:
        return self.bounds.tally(self.counts(outcomes), independent=UNIT not in self._rows)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows, or of units, that each bound is about."""
        return self.counts(Outcomes.of(self._rows["label"].cat.codes.to_numpy(int))).rows[0]
