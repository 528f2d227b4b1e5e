"""All that a policy is asked for: its goals, their confidence, and the costs of errors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.data.names import match_spelling
from fairsure.decision.goals.base import EVERY_CLASS, Bound, ByClass, Goal, by_class

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Goals:
    limits: dict[str, ByClass] = field(default_factory=dict)  # by the name of the goal
    costs: ByClass = field(default_factory=dict)  # of an error on a row of that class
    confidence: float = CONFIDENCE

    @classmethod
    def of(cls, costs: Any = None, confidence: float | None = None, **settings: Any) -> Self:
        """Read the goals among a study's, an audit's or an estimator's settings."""
        limits = {}
        for name, kind in Goal.known().items():
            given = settings.get(name)
            if given is not None and (numbers := by_class(given, kind.flag())):
                if not kind.takes_classes and set(numbers) != {EVERY_CLASS}:
                    raise FairsureError(f"{kind.flag()} takes one number, and no class.")
                limits[name] = numbers
        costs = by_class(costs or {}, "--cost", takes_bare_number=False)
        return cls(limits, costs, CONFIDENCE if confidence is None else float(confidence))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls.of(**saved)

    def as_json(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as a config has them."""
        saved: dict[str, Any] = {
            goal.name: goal.limits if goal.takes_classes else goal.limit for goal in self.promises
        }
        if self.costs:
            saved["costs"] = self.costs
        if self.confidence != CONFIDENCE:
            saved["confidence"] = self.confidence
        return saved

    def __post_init__(self) -> None:
        shares = [(goal.flag(), limit) for goal in self.promises for limit in goal.limits.values()]
        for option, share in [*shares, ("--confidence", self.confidence)]:
            if not 0 < share < 1:
                raise FairsureError(
                    f"{option} must lie between 0 and 1, as in 0.05 for 5%, but is {share:g}."
                )
        if not all(0 < cost < math.inf for cost in self.costs.values()):
            raise FairsureError("--cost must be above 0, as in toxic=5.")

    def __bool__(self) -> bool:
        return bool(self.limits or self.costs)

    @property
    def promises(self) -> list[Goal]:
        kinds = Goal.known().items()
        return [kind(limits=self.limits[name]) for name, kind in kinds if name in self.limits]

    @property
    def options(self) -> Iterator[str]:
        """The promises as they are typed on the command line."""
        for goal in self.promises:
            for label, limit in goal.limits.items():
                whose = "" if label == EVERY_CLASS else f"{label}="
                yield f"{goal.flag()} {whose}{limit:g}"

    @property
    def level(self) -> float:
        """The significance level, which is 1 − confidence."""
        return 1 - self.confidence

    @property
    def limits_errors(self) -> bool:
        return any(goal.limits_errors for goal in self.promises)

    @property
    def budget(self) -> float | None:
        """The largest share of all rows that may go to review, if a goal limits that."""
        return min((goal.limit for goal in self.promises if not goal.limits_errors), default=None)

    @property
    def seeks_least_review(self) -> bool:
        """Whether to minimise review. With a budget we spend it instead."""
        return self.limits_errors and not self.budget

    @property
    def has_exact_thresholds(self) -> bool:
        return bool(self.limits) and all(goal.has_exact_thresholds for goal in self.promises)

    @property
    def named_classes(self) -> set[str]:
        return set(self.costs).union(*self.limits.values()) - {EVERY_CLASS}

    def miss_limit(self, label: str) -> float | None:
        return min(filter(None, (goal.miss_limit(label) for goal in self.promises)), default=None)

    def limits_misses(self, classes: Iterable[str]) -> bool:
        return any(map(self.miss_limit, classes))

    def class_costs(self, classes: Iterable[str]) -> list[float]:
        return [self.costs.get(name, 1.0) for name in classes]

    def for_classes(self, classes: Iterable[str]) -> Self:
        """Spell the classes' names as these are spelt. Any other name is refused."""
        known = list(classes)

        def spelt(numbers: ByClass) -> ByClass:
            return dict(zip(match_spelling(numbers, known), numbers.values(), strict=True))

        limits = {name: spelt(numbers) for name, numbers in self.limits.items()}
        goals = replace(self, limits=limits, costs=spelt(self.costs))
        if strangers := goals.named_classes - set(known):
            raise FairsureError(
                f"In the goals: {unknown_name_message('class', min(strangers), known)}"
            )
        return goals

    def loosened(self, bounds: Iterable[Bound]) -> Self:
        """These goals, with each limit loosened as far as the loosest of the bounds under it."""
        limits = {name: dict(numbers) for name, numbers in self.limits.items()}
        for bound in bounds:
            numbers = limits[bound.goal]
            key = bound.label if bound.label and bound.label in numbers else EVERY_CLASS
            numbers[key] = max(numbers[key], bound.limit, key=bound.kind.highest_rate)
        return replace(self, limits=limits)
