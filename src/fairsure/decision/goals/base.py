"""This module has the base class of all goals, and the bounds that a goal breaks down into.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
*review*. The other rows get an *automatic decision*, and a row is *missed* if that is wrong. An
*attribute*, such as sex, divides the rows into *groups*. A *cell* is the rows of one true class in
one group, and a *label* is the name of a class.

A *goal* is a promise about a policy, such as "at most 10% of every cell is missed". It limits a
rate, which is a number of *events* (missed rows) out of a number of *trials* (the cell's rows). A
*bound* is that limit in one group or cell, and each bound is tested on held-out rows.

`setting` writes a setting's name, with any value, as the caller would type it: as a command-line
option or as a Python keyword. A `FairsureError` is an error whose message is meant for the user. In
the examples, "toxic" is the name of a class, and "max_miss" is the goal that limits missed rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.common.registry import Registered

if TYPE_CHECKING:
    from fairsure.decision.binomial import BinomialTest

# A number for each class, by its name. The key EVERY_CLASS stands for all that are not named.
ByClass = dict[str, float]
EVERY_CLASS = "*"
ALL_ROWS = "all rows"  # the title of a bound that is not confined to one group

# The report lists these topics as not guaranteed, unless a goal takes them off its list.
PRECISION = "precision (how often a decision for a class is right)"
GAP = "the gap between groups"
REVIEW = "the amount of review"


class Wording(Protocol):
    """An object that supplies the words in which a report speaks of the user's data."""

    @property
    def classes(self) -> Sequence[str]:
        """The names of the classes, with any positive one first. It is empty if unknown."""

    def decision(self, label: str) -> str:
        """Name a class as something that is decided, in quotation marks."""

    def cases(self, label: str) -> str:
        """Name the rows of one true class, as in "“toxic” cases"."""

    def error_in_full(self, label: str) -> str:
        """Say what befalls a wrongly decided row of a class, such as "missed"."""

    def in_group(self, attribute: str | None, group: str | None) -> str:
        """Return a phrase such as " in the group “female”", or "" for all rows together."""


@dataclass(frozen=True)
class Bound:
    """A goal's limit on one rate, among the rows of a group, a class, both, or neither."""

    goal: str  # the name of the type of goal, such as "max_miss"
    limit: float  # a fraction, as the user gave it
    attribute: str | None = None  # the attribute that the group belongs to
    group: str | None = None  # None for all groups together
    label: str | None = None  # None for all classes together
    title: str = ALL_ROWS  # what messages call these rows

    @property
    def kind(self) -> type["Goal"]:
        """The subclass of `Goal` that this bound comes from."""
        return Goal.named(self.goal)

    @property
    def option(self) -> str:
        """The goal and limit as the caller types them: `--max-miss 0.1`, or `max_miss=0.1`."""
        return setting(self.goal, _round_for_display(self.limit))


class Goal(Registered):
    """The base class of the types of goal. An instance holds the limits that a user chose.

    A subclass sets `name`, `help`, `topic`, `events`, `trials` and `event_word`, defines
    `sentences` and `finding`, and overrides whatever else differs. `Registered` makes it a
    dataclass that `Goal.named` finds by its `name`. That name is also its Python keyword, its
    config key and, with dashes, its option.
    """

    # These tell `Registered` what errors call a subclass, and where to find and keep subclasses.
    _kind = "goal"
    _package = "fairsure.decision.goals"
    _members: ClassVar[dict[str, Any]] = {}

    help: ClassVar[str]  # the text for --help
    topic: ClassVar[str]  # what reports say that it limits, as in "your limit on errors"
    # The goal limits events / trials. Each names a count of rows in `metrics.counts.CellCounts`,
    # such as "missed", "reviewed", or "rows" for all of them.
    events: ClassVar[str]
    trials: ClassVar[str]
    # Reports use these words for the events and the trials, as in "3 of 40 rows missed".
    event_word: ClassVar[str]
    trial_word: ClassVar[str] = "rows"
    # Whether users may give each class its own limit.
    takes_classes: ClassVar[bool] = False
    # True if it limits wrong decisions in every group, and False if it limits review over all rows.
    limits_errors: ClassVar[bool] = True
    # Whether it has a bound for each class in a group, and not just one for the whole group.
    bounds_each_class: ClassVar[bool] = False
    # Whether it limits the difference between two groups' rates, and not the rates themselves.
    compares_groups: ClassVar[bool] = False
    # Whether review thresholds that meet it can be read off the held-out rows' sorted scores (order
    # statistics). Other goals need a sequence of tests, one for each candidate threshold.
    has_exact_thresholds: ClassVar[bool] = False
    # The search for a policy can weight the groups, so that review goes first to the cells that are
    # missed most. It tunes such weights for each of these fractions of reviewed rows.
    review_shares: ClassVar[tuple[float, ...]] = ()

    limits: ByClass  # fractions; a goal that takes no classes has the one key EVERY_CLASS

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield the promise in words, as clauses that can follow "In each of the 3 groups,".

        `words` gives the report's names for the classes and their errors.
        """
        raise NotImplementedError

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Write a clause, in the past tense, on what was measured for one of this goal's bounds.

        `percent` is the measured value on the scale of the user's limit, without a percent sign.
        """
        raise NotImplementedError

    @staticmethod
    def test() -> type["BinomialTest"]:
        """Return the class of the hypothesis test that shows whether a bound holds.

        The default is the exact binomial test, since each independent trial is an event or not.

        That class is built from counts of events and trials with their limits, and gives p-values.
        """
        from fairsure.decision.binomial import BinomialTest

        return BinomialTest

    @staticmethod
    def highest_rate(limit: float) -> float:
        """Convert the user's limit into the highest rate of events that it allows.

        The two differ where the limit is a minimum: a precision of 0.9 allows 0.1 of errors. An
        override must be its own inverse, since callers also use it to turn a rate into a limit.
        """
        return limit

    @staticmethod
    def is_guarded_by(bound: Bound, label: str) -> bool:
        """Say whether the review threshold of the class `label` is one that helps meet the bound.

        A class's threshold sends to review those rows that were predicted as another class, but
        are likely enough to be of this one. So by default it serves the bounds on its own class.
        """
        return bound.label == label

    def miss_limit(self, label: str) -> float | None:
        """Return the fraction of a class that may be missed in each group, or None for no limit.

        The default is None. A goal that sets such a limit overrides this.
        """
        return None

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Return those of the topics, such as PRECISION, that this goal does not guarantee.

        A *topic* is a phrase for something that a goal could limit. The report lists those that
        remain after every goal as not guaranteed. By default a goal removes none.
        """
        return topics

    @classmethod
    def counts_cells(cls) -> bool:
        """Say whether the trials of each bound are all the rows of one cell.

        Review then removes events and leaves the trials alone, so it can only lower a cell's rate.
        """
        return cls.bounds_each_class and cls.trials == "rows"

    @property
    def limit(self) -> float:
        """The limit that is not tied to a named class. Many goals have no other."""
        return self.limits[EVERY_CLASS]

    def limit_for(self, label: str) -> float | None:
        """Return a class's own limit, or else the one for unnamed classes, or else None."""
        return self.limits.get(label, self.limits.get(EVERY_CLASS))

    def as_settings(self) -> list[str]:
        """Write the limits as the caller would type them, for a message.

        The command line repeats the option for each class, as in `--max-miss 0.2` and
        `--max-miss toxic=0.1`. Python takes one keyword, with a mapping if any class is named.
        """
        limits = {label: _round_for_display(limit) for label, limit in self.limits.items()}
        if set(limits) == {EVERY_CLASS}:
            return [setting(self.name, limits[EVERY_CLASS])]
        option = setting(self.name)
        is_python_keyword = not option.startswith("--")
        if is_python_keyword:
            return [setting(self.name, limits)]
        return [
            f"{option} {limit:g}" if label == EVERY_CLASS else f"{option} {label}={limit:g}"
            for label, limit in limits.items()
        ]

    def bounds(
        self,
        classes: Iterable[str],
        attribute: str | None = None,
        group: str | None = None,
        title: str = ALL_ROWS,
    ) -> Iterator[Bound]:
        """Yield this goal's bounds in one group, or by default over all rows.

        That is a single bound, or one for each class that has a limit. `title` is the name to
        display for the group.
        """
        if not self.bounds_each_class:
            yield Bound(
                goal=self.name, limit=self.limit, attribute=attribute, group=group, title=title
            )
            return
        for label in classes:
            if limit := self.limit_for(label):
                yield Bound(
                    goal=self.name,
                    limit=limit,
                    attribute=attribute,
                    group=group,
                    label=label,
                    title=f"{label} / {title}",
                )


def by_class(value: Any, option: str, takes_bare_number: bool = True) -> ByClass:
    """Parse the value of a setting into a number for each class.

    The value is a mapping, a text such as "toxic=0.1", a number with no class, or a list of such
    texts and numbers. A number with no class is for EVERY_CLASS, and is an error unless
    `takes_bare_number`. `option` is what the error calls the setting.
    """
    if isinstance(value, Mapping):
        return {str(label): float(number) for label, number in value.items()}
    entries = value if isinstance(value, list) else [value]
    numbers = {}
    for entry in map(str, entries):
        before_equals, _, after_equals = entry.rpartition("=")
        label = before_equals.strip()
        try:
            number = float(after_equals.strip())
        except ValueError:
            number = None
        if number is None or not (label or takes_bare_number):
            raise FairsureError(
                f"{option} takes a class and a number, as in toxic=0.1, not {entry!r}."
            )
        numbers[label or EVERY_CLASS] = number
    return numbers


def _round_for_display(limit: float) -> float:
    """Round to six significant digits, so that 0.1 + 0.2 is shown as 0.3."""
    return float(f"{limit:g}")
