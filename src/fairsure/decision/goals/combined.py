"""This module holds all that a user asks of a policy: goals, their confidence, and error costs.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
*review*. A row is *missed* if it gets a wrong decision with no review. A *goal*, or *promise*, is
a limit that the policy is guaranteed to keep, such as on the missed fraction of each class in each
demographic group. Each type of goal is a subclass of `Goal`, and `Goal.known()` gives them all by
name. A *bound* is a goal's limit in one group or class, and a *label* is the name of a class.

A `ByClass` maps labels to numbers, and its key EVERY_CLASS stands for the classes that it does not
name. `setting` writes a setting's name for a message, as a command-line option or as a Python
keyword. A `FairsureError` is an error whose message is meant for the user. In the examples, "toxic"
is the name of a class, and `max_miss` is the goal that limits missed rows.

A `Goal` has its `limits` by class. Only one that `takes_classes` may name classes there, and any
other has a single `limit`. A `Bound` has the name (`goal`) and type (`kind`) of its goal, its
`limit`, and any `label`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.names import match_spelling
from fairsure.decision.goals.base import EVERY_CLASS, Bound, ByClass, Goal, by_class

DEFAULT_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Goals:
    """The goals that a user has set, the confidence in them, and the costs of errors.

    Attributes:
        limits: For the name of each goal that is set, its limits by class, as fractions.
        costs: The cost of an error on a row of each class. Costs steer the choice of a policy, and
            promise nothing.
        confidence: The probability with which all the goals are guaranteed to hold together.
    """

    limits: dict[str, ByClass] = field(default_factory=dict)
    costs: ByClass = field(default_factory=dict)
    confidence: float = DEFAULT_CONFIDENCE

    @classmethod
    def of(cls, costs: Any = None, confidence: float | None = None, **settings: Any) -> Self:
        """Build the goals from a user's settings, as in `Goals.of(max_miss=0.1)`.

        Settings that are not named after a goal are ignored. `by_class` parses each value, which
        may be a number, a mapping by class, or texts such as "toxic=0.1". A cost must name its
        class, and the setting for `costs` is called "cost" on the command line.
        """
        limits = {}
        for name, goal_type in Goal.known().items():
            if settings.get(name) is None:
                continue
            class_limits = by_class(settings[name], setting(name))
            if not class_limits:
                continue
            if not goal_type.takes_classes and set(class_limits) != {EVERY_CLASS}:
                raise FairsureError(f"{setting(name)} takes one number, and no class.")
            limits[name] = class_limits
        return cls(
            limits=limits,
            costs=by_class(costs, setting("cost"), takes_bare_number=False) if costs else {},
            confidence=DEFAULT_CONFIDENCE if confidence is None else float(confidence),
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Build the goals from what `as_json` gave. Other keys in the mapping are ignored."""
        return cls.of(**saved)

    def as_json(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults, as a config file has them.

        A goal that can have a limit for each class gets a mapping, and any other a single number.
        """
        saved: dict[str, Any] = {
            goal.name: goal.limits if goal.takes_classes else goal.limit for goal in self.promises
        }
        if self.costs:
            saved["costs"] = self.costs
        if self.confidence != DEFAULT_CONFIDENCE:
            saved["confidence"] = self.confidence
        return saved

    def __post_init__(self) -> None:
        """Check that limits and confidence lie between 0 and 1, and that costs are positive."""
        for goal in self.promises:
            for limit in goal.limits.values():
                _check_fraction(goal.name, limit)
        _check_fraction("confidence", self.confidence)
        if not all(0 < cost < math.inf for cost in self.costs.values()):
            raise FairsureError(f"{setting('cost')} must be above 0, as in toxic=5.")

    def __bool__(self) -> bool:
        """Say whether the user has set any goal or cost."""
        return bool(self.limits or self.costs)

    @property
    def promises(self) -> list[Goal]:
        """A `Goal` object with its limits for each goal that is set, always in the same order."""
        return [
            goal_type(limits=self.limits[name])
            for name, goal_type in Goal.known().items()
            if name in self.limits
        ]

    @property
    def options(self) -> Iterator[str]:
        """The goals as the caller would type them, one text at a time.

        That is `--max-miss 0.1` on the command line, and `max_miss=0.1` in Python.
        """
        for goal in self.promises:
            yield from goal.as_settings()

    @property
    def level(self) -> float:
        """The significance level, which is 1 − confidence."""
        return 1 - self.confidence

    @property
    def limits_errors(self) -> bool:
        """Whether some goal limits wrong decisions. A goal that does not is a limit on review."""
        return any(goal.limits_errors for goal in self.promises)

    @property
    def budget(self) -> float | None:
        """The largest fraction of all rows that may go to review, or None if no goal limits it."""
        review_limits = [goal.limit for goal in self.promises if not goal.limits_errors]
        return min(review_limits, default=None)

    @property
    def seeks_least_review(self) -> bool:
        """Whether to choose the policy that keeps its limits on errors with the least review.

        With a review budget the whole budget is spent instead, to remove more errors.
        """
        return self.limits_errors and not self.budget

    @property
    def has_exact_thresholds(self) -> bool:
        """Whether some goals limit errors, and review thresholds for them all are order statistics.

        The thresholds can then be read off the sorted scores of held-out rows, with no need to
        test a sequence of candidate thresholds. Any limit on review is tested afterward.
        """
        error_goals = [goal for goal in self.promises if goal.limits_errors]
        return bool(error_goals) and all(goal.has_exact_thresholds for goal in error_goals)

    @property
    def named_classes(self) -> set[str]:
        """The classes that have a limit or a cost of their own."""
        labels = set(self.costs)
        for class_limits in self.limits.values():
            labels.update(class_limits)
        return labels - {EVERY_CLASS}

    def miss_limit(self, label: str) -> float | None:
        """Return the tightest limit on the missed fraction of a class, or None if it has none."""
        limits = [goal.miss_limit(label) for goal in self.promises]
        return min((limit for limit in limits if limit), default=None)

    def limits_misses(self, classes: Iterable[str]) -> bool:
        """Say whether a goal limits the missed fraction of any of these classes."""
        return any(self.miss_limit(label) for label in classes)

    def class_costs(self, classes: Iterable[str]) -> list[float]:
        """Return the cost of an error on each of these classes, which is 1 unless it was set."""
        return [self.costs.get(label, 1.0) for label in classes]

    def for_classes(self, classes: Iterable[str]) -> Self:
        """Return these goals with their classes spelt as in the data, which has these `classes`.

        For example, "1.0" becomes "1". A class that the data lacks is an error, whose message lists
        the classes that it has.
        """
        data_classes = list(classes)

        def respell(numbers: ByClass) -> ByClass:
            """Replace each key by the data's spelling of that class, if the data has it."""
            # This gives one name for each key, in the same order.
            labels = match_spelling(numbers, data_classes)
            return dict(zip(labels, numbers.values(), strict=True))

        limits = {name: respell(class_limits) for name, class_limits in self.limits.items()}
        goals = replace(self, limits=limits, costs=respell(self.costs))
        if unknown_classes := goals.named_classes - set(data_classes):
            problem = unknown_name_message("class", min(unknown_classes), data_classes)
            raise FairsureError(f"In the goals: {problem}")
        return goals

    def loosened(self, bounds: Iterable[Bound]) -> Self:
        """Return these goals, with each limit relaxed to the loosest of its bounds in `bounds`.

        The looser of two limits is the one that allows the higher rate of errors or of review. For
        a goal that sets a minimum, such as on precision, that is the lower limit.
        `highest_rate` converts a limit into the rate that it allows.
        """
        limits = {name: dict(class_limits) for name, class_limits in self.limits.items()}
        for bound in bounds:
            goal_type = bound.kind
            class_limits = limits[bound.goal]
            key = bound.label if bound.label and bound.label in class_limits else EVERY_CLASS
            class_limits[key] = max(class_limits[key], bound.limit, key=goal_type.highest_rate)
        return replace(self, limits=limits)


def _check_fraction(name: str, value: float) -> None:
    """Raise an error unless the setting with this name lies strictly between 0 and 1."""
    if not 0 < value < 1:
        raise FairsureError(
            f"{setting(name)} must lie between 0 and 1, as in 0.05 for 5%, but is {value:g}."
        )
