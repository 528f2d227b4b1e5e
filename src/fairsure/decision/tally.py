"""Count the events and trials that the statistical tests of a policy's goals are run on.

A *policy* decides each row's class automatically, or sends the row to a person for *review*. A
*miss* is a wrong automatic decision. A *goal* is a promise about a policy, and comes to a list of
*bounds*. A `Bound` limits one rate, of events among trials, in the rows of its `group` and its
class (`label`); None stands for all. Its `attribute` is the way of grouping, such as sex. A *cell*
is the rows of one class in one group. A *unit* is a set of rows that are not independent, such as
one patient's. The column `UNIT`, if there is one, has each row's unit. `level` is a significance
level.

Counts are made for many *steps* at once. A step is one setting of the policy's thresholds, and
later steps review more. `Outcomes` has each row's predicted class, and the step from which it goes
to review (`reviewed_from`). `CellCounts` counts `rows`, and of those the `reviewed`, the `accepted`
(not reviewed) and the `missed`, all by true class, and the automatic decisions for each class
(`decided`).

Each type of goal is a subclass of `Goal`, and `Goal.known()` gives them by name. Its `test()` gives
a `BinomialTest` class, which is built from counts and limits, and computes rates and p-values. A
small p-value *certifies* that a bound holds, and a *breach* is the opposite finding. `Cells` has
each row's class (`labels`) and group (`groups`) as integer *codes*. Its `index` numbers each row's
cell, and `members()` maps each (class, group) to the positions of its rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from fairsure.data.groups import GROUP, UNIT
from fairsure.decision.binomial import BinomialTest
from fairsure.decision.goals import Bound, Goal
from fairsure.metrics.cells import Cells
from fairsure.metrics.counts import CellCounts, Outcomes

Key = TypeVar("Key")


@dataclass(frozen=True)
class BoundCount:
    """One bound's counts, for reporting that it failed its test, barely passed, or is broken."""

    bound: Bound
    events: int
    trials: int
    needed: int | None = None  # the trials needed to pass even with no event, if it has fewer
    gap: float | None = None  # if the goal compares groups: its rate less the lowest group's
    by_row: bool = False  # whether each row is counted, although the rows come in units

    @property
    def percent(self) -> float:
        """The measured value on the scale of the user's limit, such as a precision."""
        rate = self.events / max(self.trials, 1) if self.gap is None else self.gap
        return 100 * self.bound.kind.highest_rate(rate)

    @property
    def is_within_limit(self) -> bool:
        """Whether the measured value keeps the limit, even if on too few rows to be sure."""
        as_rate = self.bound.kind.highest_rate
        return as_rate(self.percent / 100) <= as_rate(self.bound.limit)


class _Family(NamedTuple):
    """Bounds of one goal that are handed to that goal's test together."""

    goal_type: type[Goal]
    positions: list[int]  # in the list of bounds


@dataclass(frozen=True)
class BoundList:
    """A list of bounds, arranged for counting and testing them many times."""

    items: Sequence[Bound]

    @cached_property
    def kinds(self) -> list[type[Goal]]:
        """For each bound, the subclass of `Goal` that defines its events, trials and test."""
        goal_types_by_name = Goal.known()
        return [goal_types_by_name[bound.goal] for bound in self.items]

    @cached_property
    def limits(self) -> np.ndarray:
        """The highest rate of events that each bound allows: 0.1 for a precision of 0.9, say.

        `highest_rate` converts the limit as the user stated it, which may be a minimum.
        """
        pairs = zip(self.kinds, self.items, strict=True)
        return np.array([goal_type.highest_rate(bound.limit) for goal_type, bound in pairs])

    @cached_property
    def families(self) -> list[_Family]:
        """The bounds, split into the sets that are tested together.

        A goal that compares groups with each other has a set for each attribute and class. Any
        other goal has one set.
        """
        keys = [
            (goal_type, (bound.attribute, bound.label) if goal_type.compares_groups else None)
            for goal_type, bound in zip(self.kinds, self.items, strict=True)
        ]
        return [
            _Family(goal_type=goal_type, positions=positions)
            for (goal_type, _), positions in _positions_by_key(keys).items()
        ]

    def tally(self, counts: CellCounts, independent: bool = True) -> "Tally":
        """Pick each bound's events and trials from counts that are steps × bounds.

        A goal's `events` and `trials` each name an attribute of `CellCounts`, such as "missed".
        `independent` is False if one unit may add to the counts of two bounds.
        """
        events, trials = np.empty((2, *counts.rows.shape), int)
        for goal_type, positions in self.families:
            events[:, positions] = getattr(counts[:, positions], goal_type.events)
            trials[:, positions] = getattr(counts[:, positions], goal_type.trials)
        return Tally(bounds=self, events=events, trials=trials, independent=independent)


@dataclass(frozen=True)
class Tally:
    """The numbers of events and of trials behind some bounds, each as steps × bounds."""

    bounds: BoundList
    events: np.ndarray
    trials: np.ndarray
    independent: bool = True  # False if one unit may add to the counts of two bounds

    def __getitem__(self, step: int) -> "Tally":
        """Return the tally of one step, whose arrays are 1 × bounds."""
        return replace(self, events=self.events[[step]], trials=self.trials[[step]])

    def __add__(self, other: "Tally") -> "Tally":
        """Pool these counts with those of other rows, for the same steps and bounds."""
        return replace(self, events=self.events + other.events, trials=self.trials + other.trials)

    def ask(self, question: Callable[[BinomialTest], np.ndarray]) -> np.ndarray:
        """Call a function on the test of each family of bounds, and join the results.

        Each goal has its own subclass of `BinomialTest`. The result is steps × bounds, with the
        bounds in their original order.
        """
        answers, answered_positions = [], []
        for goal_type, positions in self.bounds.families:
            test_type = goal_type.test()
            test = test_type(
                events=self.events[:, positions],
                trials=self.trials[:, positions],
                limits=self.bounds.limits[positions],
                independent=self.independent,
            )
            answers.append(question(test))
            answered_positions += positions
        return np.hstack(answers)[:, np.argsort(answered_positions)]

    def rates(self) -> np.ndarray:
        """Return the observed value of what each bound limits, as steps × bounds.

        That is events / trials, less the lowest group's if the goal compares groups.
        """
        return self.ask(lambda test: test.rates())

    def highest_allowed(self) -> np.ndarray:
        """Return each bound's limit, with room for floating-point error in a rate that is at it."""
        return self.bounds.limits + 1e-12

    def p_values(self) -> np.ndarray:
        """Return the p-values of "the bound is broken", as steps × bounds. Small ones certify."""
        return self.ask(lambda test: test.p_values())

    def passes(self, level: float) -> bool:
        """Say whether every bound is certified at the first step."""
        return bool(self.ask(lambda test: test.decisive_p_values()).max() <= level)

    def bound_count(self, position: int) -> BoundCount:
        """Return the counts of the bound at this position in the list, at the first step."""
        return BoundCount(
            bound=self.bounds.items[position],
            events=int(self.events[0, position]),
            trials=int(self.trials[0, position]),
        )

    def breaches(self, level: float) -> list[BoundCount]:
        """Return the bounds whose rates are significantly above their limits, at the first step.

        The bounds share the level (Bonferroni), so that is the chance of any false alarm at most.
        """
        p_values = self.ask(lambda test: test.breach_p_values())[0]
        breached = np.flatnonzero(p_values <= level / len(p_values))
        return [self.bound_count(position) for position in breached.tolist()]


class _Sampling(NamedTuple):
    """What decides which rows are counted for a bound. Bounds that agree in it share a sample."""

    attribute: str | None  # None for a bound over all groups
    is_by_class: bool  # whether each class has a bound of its own
    trials_are_rows: bool  # otherwise only the automatic decisions are trials


@dataclass(frozen=True)
class _Sample:
    """The rows that are counted for some bounds on one attribute."""

    positions: list[int]  # of those bounds, in the list of all bounds
    rows: np.ndarray  # the positions of the rows, in the frame of all rows
    cells: Cells  # the codes of each row's class (`labels`) and group (`groups`)
    bound_labels: np.ndarray  # by bound, the code of its class, or −1 for all classes
    bound_groups: np.ndarray  # by bound, the code of its group
    # Each row's unit, if one row of each unit is still to be drawn. Where the trials are automatic
    # decisions, the draw depends on the policy, so the sample has all the rows, in random order.
    units: np.ndarray | None = None

    def count(self, outcomes: Outcomes) -> CellCounts:
        """Count the outcomes of this sample's rows, as steps × classes × groups."""
        if self.units is None:
            return CellCounts.of(self.cells, outcomes)
        return self._count_one_decision_per_unit(outcomes)

    def count_by_period(
        self, outcomes: Outcomes, periods: np.ndarray, n_periods: int
    ) -> CellCounts:
        """Count outcomes of a single step, as periods × classes × groups.

        `periods` has the number of each row's period of time. If one automatic decision is drawn
        from each unit, the unit counts in the period of that one.
        """
        n_classes, n_groups = self.cells.n_classes, self.cells.n_groups
        # Each group is divided into one group for each period.
        cells = Cells(
            labels=self.cells.labels,
            groups=periods * n_groups + self.cells.groups,
            n_classes=n_classes,
            n_groups=n_periods * n_groups,
        )
        if self.units is not None:
            is_automatic = ~outcomes.is_reviewed_at(0)
            peers = pd.DataFrame(dict(enumerate([*self._peer_keys(outcomes), is_automatic])))
            is_drawn = is_automatic & ~peers.duplicated().to_numpy()
            cells, outcomes = cells[is_drawn], outcomes[is_drawn]
        counts = CellCounts.of(cells, outcomes)
        return counts.map(lambda array: array.reshape(n_classes, n_periods, -1).swapaxes(0, 1))

    def _peer_keys(self, outcomes: Outcomes) -> list[np.ndarray]:
        """List the arrays in which rows agree if only one of their decisions may be counted.

        They are the unit and the group and, if the bounds are by class, the predicted class.
        """
        assert self.units is not None
        if self.bound_labels[0] >= 0:
            return [self.units, self.cells.groups, outcomes.predictions]
        return [self.units, self.cells.groups]

    def _count_one_decision_per_unit(self, outcomes: Outcomes) -> CellCounts:
        """Count, at every step, only each unit's first automatic decision in each group.

        If the bounds are by class, that is its first decision for each predicted class. A row's
        *peers* are the rows of its unit that it competes with to be first. The rows are in random
        order, so the first is a uniform draw from the unit's automatic decisions.
        """
        peer_keys = self._peer_keys(outcomes)
        # A row is the first from the step at which all its earlier peers have gone to review.
        all_reviewed_from = pd.Series(outcomes.reviewed_from).groupby(peer_keys).cummax()
        first_from = all_reviewed_from.groupby(peer_keys).shift(fill_value=0).to_numpy()
        # If each row went to review on becoming the first, only the later decisions would be left.
        # The first decisions are all the decisions less those.
        without_first = np.minimum(first_from, outcomes.reviewed_from)
        all_decisions = CellCounts.of(self.cells, outcomes)
        later_decisions = CellCounts.of(self.cells, replace(outcomes, reviewed_from=without_first))
        n_first = all_decisions.accepted - later_decisions.accepted
        return CellCounts(
            rows=n_first,
            reviewed=np.zeros_like(n_first),
            missed=all_decisions.missed - later_decisions.missed,
            decided=all_decisions.decided - later_decisions.decided,
        )


class BoundRows:
    """The rows that each bound is about, found once for all the policies to be counted.

    A binomial test needs independent trials. So if the rows come in units, one of each unit's
    trials for a bound is drawn at random. Its chance of being an event is the unit's own rate, so
    the tests stay exact for the mean of that rate over units.
    """

    def __init__(self, bounds: Sequence[Bound], rows: pd.DataFrame) -> None:
        """`rows` has the true class in "label", the groups, and any units in the column `UNIT`."""
        self.bounds = BoundList(bounds)
        self._rows = rows
        samplings = [
            _Sampling(
                attribute=bound.attribute,
                is_by_class=goal_type.bounds_each_class,
                trials_are_rows=goal_type.trials == "rows",
            )
            for goal_type, bound in zip(self.bounds.kinds, bounds, strict=True)
        ]
        self._samples = [
            self._draw_sample(sampling, positions)
            for sampling, positions in _positions_by_key(samplings).items()
        ]

    def _draw_sample(self, sampling: _Sampling, positions: list[int]) -> _Sample:
        """Select the rows to count for the bounds at these positions: those in the bounds' groups.

        With units the rows are shuffled. If every row is a trial, only a unit's first row in each
        group, or in each cell for bounds by class, is then kept.
        """
        rows = self._rows
        bounds = [self.bounds.items[position] for position in positions]
        classes = rows["label"].cat.categories
        group_of_bounds = [bound.group if bound.group else "" for bound in bounds]
        bound_groups, group_names = pd.factorize(np.array(group_of_bounds))
        cells = Cells(
            labels=rows["label"].cat.codes.to_numpy(int),
            groups=self._group_codes(sampling.attribute, group_names),
            n_classes=len(classes),
            n_groups=len(group_names),
        )
        kept_rows = np.flatnonzero(cells.groups >= 0)
        units_to_draw_from = None
        if UNIT in rows:
            units = rows[UNIT].to_numpy()
            sort_keys = np.random.default_rng(0).random(len(rows))
            kept_rows = kept_rows[np.argsort(sort_keys[kept_rows])]
            if sampling.trials_are_rows:
                cell_or_group = cells.index if sampling.is_by_class else cells.groups
                pairs = pd.DataFrame({"unit": units, "cell_or_group": cell_or_group})
                kept_rows = kept_rows[~pairs.iloc[kept_rows].duplicated().to_numpy()]
            else:
                units_to_draw_from = units[kept_rows]
        return _Sample(
            positions=positions,
            rows=kept_rows,
            cells=cells[kept_rows],
            bound_labels=classes.get_indexer([bound.label for bound in bounds]),
            bound_groups=bound_groups,
            units=units_to_draw_from,
        )

    def _group_codes(self, attribute: str | None, group_names: np.ndarray) -> np.ndarray:
        """Return the position of each row's group in `group_names`, or −1 if it is not there.

        With no attribute, all rows are in group 0. An attribute's column is its name after the
        prefix `GROUP`, as in "group:sex", though rows with a single attribute may have just the
        column "group".
        """
        rows = self._rows
        if not attribute:
            return np.zeros(len(rows), int)
        column = GROUP + attribute if GROUP + attribute in rows else "group"
        groups = rows[column].astype("category").cat.set_categories(group_names)
        return groups.cat.codes.to_numpy(int)

    def rows_by_bound(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each bound's position with the positions of the rows that are counted for it.

        Every bound must be on a single class.
        """
        for sample in self._samples:
            rows_by_cell = sample.cells.members()
            bounds = zip(sample.positions, sample.bound_labels, sample.bound_groups, strict=True)
            for position, label, group in bounds:
                yield position, sample.rows[rows_by_cell.get((label, group), [])]

    def count(self, outcomes: Outcomes) -> CellCounts:
        """Count the outcomes among each bound's rows, as steps × bounds."""
        by_sample = (sample.count(outcomes[sample.rows]) for sample in self._samples)
        return self._pick_by_bound(by_sample, outcomes.steps)

    def _pick_by_bound(self, by_sample: Iterable[CellCounts], length: int) -> CellCounts:
        """Turn each sample's counts, as `length` × classes × groups, into `length` × bounds."""
        totals = np.zeros((4, length, len(self.bounds.items)), int)
        for sample, counts in zip(self._samples, by_sample, strict=True):
            by_class = np.array([counts.rows, counts.reviewed, counts.missed, counts.decided])
            # The sum over classes is appended as a last class, which the code −1 then selects.
            with_sum = np.concatenate([by_class, by_class.sum(axis=2, keepdims=True)], axis=2)
            by_bound = with_sum[:, :, sample.bound_labels, sample.bound_groups]
            totals[:, :, sample.positions] = by_bound
        rows, reviewed, missed, decided = totals
        return CellCounts(rows=rows, reviewed=reviewed, missed=missed, decided=decided)

    def tally(self, outcomes: Outcomes) -> Tally:
        """Count each bound's events and trials at each step of these outcomes of the rows."""
        has_units = UNIT in self._rows
        return self.bounds.tally(self.count(outcomes), independent=not has_units)

    def tally_by_period(self, outcomes: Outcomes, periods: np.ndarray, n_periods: int) -> Tally:
        """Count outcomes of a single step in each period of time, as periods × bounds.

        `periods` has the number of each row's period, from 0.
        """
        by_sample = (
            sample.count_by_period(outcomes[sample.rows], periods[sample.rows], n_periods)
            for sample in self._samples
        )
        counts = self._pick_by_bound(by_sample, n_periods)
        return self.bounds.tally(counts, independent=UNIT not in self._rows)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows, or of units if there are any, that each bound is about."""
        # These are outcomes with a single step, which take the true classes as the predictions.
        all_right_and_unreviewed = Outcomes.of(self._rows["label"].cat.codes.to_numpy(int))
        return self.count(all_right_and_unreviewed).rows[0]


def _positions_by_key(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Map each distinct key, in order of first appearance, to the positions at which it occurs."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return positions
