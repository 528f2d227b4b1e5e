"""What a policy is asked for, and the bounds on rates that this comes to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, unknown
from fairsure.data.groups import attributes_of, titles
from fairsure.data.names import respelled

EVERY_CLASS = "*"
FLAGS = {"max_miss": "--max-miss", "costs": "--cost"}  # of the goals that go by class
Goal = Literal["target_risk", "max_miss", "max_gap", "review_budget"]


@dataclass(frozen=True)
class Goals:
    target_risk: float | None = None
    max_miss: dict[str, float] = field(default_factory=dict)  # by class, or for EVERY_CLASS
    review_budget: float | None = None
    costs: dict[str, float] = field(default_factory=dict)  # of an error on a row of that class
    confidence: float = 0.95
    max_gap: float | None = None

    @classmethod
    def of(cls, settings: Any) -> "Goals":
        """From a study's, an audit's or an estimator's settings, which have these fields' names.

        One number for `max_miss` holds for every class.
        """
        given = {goal.name: getattr(settings, goal.name) for goal in fields(cls)}
        given.update({name: per_class(given[name], name) for name in FLAGS})
        return cls(**given)

    def __post_init__(self) -> None:
        shares = [("target-risk", self.target_risk), ("review-budget", self.review_budget)]
        shares += [
            ("max-gap", self.max_gap),
            ("confidence", self.confidence),
            *(("max-miss", v) for v in self.max_miss.values()),
        ]
        for option, value in shares:
            if value is not None and not 0 < value < 1:
                raise FairsureError(
                    f"--{option} must lie between 0 and 1, as in 0.05 for 5%, but is {value:g}."
                )
        if not all(0 < cost < np.inf for cost in self.costs.values()):
            raise FairsureError("--cost must be above 0, as in toxic=5.")

    def __bool__(self) -> bool:
        return self.promises or bool(self.costs)

    @property
    def level(self) -> float:
        """Of the tests."""
        return 1 - self.confidence

    @property
    def bounds_errors(self) -> bool:
        return bool(self.target_risk or self.max_miss or self.max_gap)

    @property
    def promises(self) -> bool:
        return self.bounds_errors or bool(self.review_budget)

    @property
    def bounds_only_misses(self) -> bool:
        return bool(self.max_miss) and not (self.target_risk or self.max_gap or self.review_budget)

    @property
    def seeks_least_review(self) -> bool:
        """A budget is there to be used."""
        return self.bounds_errors and not self.review_budget

    def for_classes(self, classes: Iterable[str]) -> "Goals":
        """With their names spelt as these are. Any other name is refused."""
        known = list(classes)
        misses, costs = (
            dict(zip(respelled(given, known), given.values(), strict=True))
            for given in (self.max_miss, self.costs)
        )
        for name in sorted({*misses, *costs} - {*known, EVERY_CLASS}):
            raise FairsureError(f"In the goals: {unknown('class', name, known)}")
        return replace(self, max_miss=misses, costs=costs)

    def miss_limit(self, label: str) -> float | None:
        return self.max_miss.get(label, self.max_miss.get(EVERY_CLASS))

    def class_costs(self, classes: Sequence[str]) -> np.ndarray:
        return np.array([self.costs.get(name, 1.0) for name in classes])


@dataclass(frozen=True)
class Bound:
    """A limit on one rate among the rows of a group, a class, both, or neither.

    For `max_gap` it is on how far a cell's misses exceed those of any other cell that has such a
    bound in the same attribute and class.
    """

    goal: Goal
    limit: float
    attribute: str | None = None
    group: str | None = None
    label: str | None = None
    title: str = "all rows"

    @property
    def option(self) -> str:
        return f"--{self.goal.replace('_', '-')} {self.limit:g}"


def bounds_of(goals: Goals, validation: pd.DataFrame) -> tuple[list[Bound], list[Bound], list[str]]:
    """The bounds to certify; those with too few rows for that; and the titles to give for those.

    Validation rows decide which those are, so that the calibration rows decide nothing.
    """
    bounds: list[Bound] = []
    uncovered: list[Bound] = []
    left_out, covered = [], np.zeros(len(validation), bool)
    attributes, classes = attributes_of(validation), validation["label"].cat.categories
    for a in attributes if goals.bounds_errors else []:
        covered |= a.compared[a.cells.labels, a.cells.groups]
        names = titles([a.name] * len(a.groups), a.groups, several=len(attributes) > 1)
        for code, (group, title) in enumerate(zip(a.groups, names, strict=True)):
            seen = dict(zip(classes, a.compared_sizes[:, code] > 0, strict=True))
            rivals = np.count_nonzero(a.compared_sizes, axis=1) > 1
            for label, has_rival in zip(classes, rivals, strict=True) if goals.max_gap else []:
                cell = Bound(
                    "max_gap", goals.max_gap or 0, a.name, group, label, f"{label} / {title}"
                )
                if seen[label] and has_rival:
                    bounds.append(cell)
                elif a.counted[code]:
                    left_out.append(cell.title + " (in the gap)" * bool(seen[label]))
            if not a.counted[code]:
                left_out.append(title)
                uncovered += error_bounds(goals, classes, a.name, group, title)
                continue
            for bound in error_bounds(goals, classes, a.name, group, title):
                if bound.label is None or seen[bound.label]:
                    bounds.append(bound)
                else:
                    left_out.append(bound.title)
                    uncovered.append(bound)
    # Rows outside the covered cells, and a class with no such cell, are bounded over all rows.
    bounded = {bound.label for bound in bounds if bound.goal != "max_gap"}
    whole = error_bounds(goals, classes, None, None, "all rows")
    bounds += [bound for bound in whole if not covered.all() or bound.label not in bounded]
    if goals.review_budget:
        bounds.append(Bound("review_budget", goals.review_budget))
    return bounds, uncovered, list(dict.fromkeys(left_out))


def error_bounds(
    goals: Goals, classes: Iterable[str], attribute: str | None, group: str | None, title: str
) -> Iterator[Bound]:
    if goals.target_risk:
        yield Bound("target_risk", goals.target_risk, attribute, group, title=title)
    for label in classes:
        if limit := goals.miss_limit(label):
            yield Bound("max_miss", limit, attribute, group, label, f"{label} / {title}")


def by_class(words: Sequence[str], option: str, bare: bool) -> dict[str, float]:
    """From the command line's toxic=0.1; with `bare`, also from 0.1 for every class."""
    found = {}
    for word in words:
        name, _, number = word.rpartition("=")
        try:
            found[name.strip() or EVERY_CLASS] = float(number)
        except ValueError:
            name, bare = "", False
        if not (name.strip() or bare):
            raise FairsureError(
                f"{option} takes a class and a number, as in toxic=0.1, not {word!r}."
            )
    return found


def per_class(
    given: float | str | list[str] | Mapping[Any, float] | None, goal: str
) -> dict[str, float]:
    """A goal by class, from any of the forms in which people write it."""
    if isinstance(given, Mapping):
        return {str(name): float(value) for name, value in given.items()}
    if isinstance(given, str | list):
        words = [given] if isinstance(given, str) else list(map(str, given))
        return by_class(words, FLAGS[goal], bare=goal == "max_miss")
    if given is not None and goal != "max_miss":
        raise FairsureError(f"{goal} goes by class, as in {{'toxic': 5}}.")
    return {} if given is None else {EVERY_CLASS: float(given)}
