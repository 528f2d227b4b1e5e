"""What a kind of goal declares, and the bounds on single rates that a goal comes to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from fairsure.common.errors import FairsureError
from fairsure.common.registry import Registered

if TYPE_CHECKING:
    from fairsure.decision.binomial import BinomialTest

EVERY_CLASS = "*"
ALL_ROWS = "all rows"
# The card says of each of these that it is not bounded, unless a goal takes it off the list.
PRECISION, GAP, REVIEW = "precision", "the gap between groups", "the amount of review"
ByClass = dict[str, float]  # EVERY_CLASS stands for the classes that are not named


class Wording(Protocol):
    """The reader's words for a class, and for a wrong decision on one of its rows."""

    def label(self, name: str) -> str: ...
    def error(self, label: str) -> str: ...


@dataclass(frozen=True)
class Bound:
    """A goal's limit on one rate, among the rows of a group, a class, both, or neither."""

    goal: str
    limit: float
    attribute: str | None = None
    group: str | None = None
    label: str | None = None
    title: str = ALL_ROWS

    @property
    def kind(self) -> type["Goal"]:
        return Goal.named(self.goal)

    @property
    def option(self) -> str:
        return f"{self.kind.flag()} {self.limit:g}"


class Goal(Registered):
    """One kind of promise. Its `name` is its keyword, its config key and, with dashes, its option.

    A subclass gives its help text, events, trials and `sentences`, and overrides what else differs.
    """

    _kind = "goal"
    _package = "fairsure.decision.goals"
    _members: ClassVar[dict[str, Any]] = {}

    help: ClassVar[str]
    # It limits the share of its events among its trials. Both name a count of `CellCounts`.
    events: ClassVar[str]
    trials: ClassVar[str]
    # These are the reader's words for them, as in "3 of 40 rows missed".
    event_word: ClassVar[str]
    trial_word: ClassVar[str] = "rows"
    breach_word: ClassVar[str] = "above"  # on which side of the limit a figure breaks it
    takes_classes: ClassVar[bool] = False  # whether users may give each class its own limit
    # These say which rates it bounds.
    limits_errors: ClassVar[bool] = True  # in every group; otherwise it limits all rows' review
    bounds_each_class: ClassVar[bool] = False
    compares_groups: ClassVar[bool] = False  # it limits a rate's difference from another group's
    # These tell the search how it can be met.
    has_exact_thresholds: ClassVar[bool] = False  # by order statistics, with no sequence of tests
    review_shares: ClassVar[tuple[float, ...]] = ()  # at which to aim the groups' weights

    limits: ByClass

    def sentences(self, words: Wording) -> Iterator[str]:
        """The promise, in clauses that can follow "With 95% confidence,"."""
        raise NotImplementedError

    @staticmethod
    def test() -> type["BinomialTest"]:
        from fairsure.decision.binomial import BinomialTest

        return BinomialTest

    @staticmethod
    def highest_rate(limit: float) -> float:
        """The highest rate of events that a limit allows. It must also convert such a rate back."""
        return limit

    @staticmethod
    def is_guarded_by(bound: Bound, label: str) -> bool:
        """Whether the threshold on the evidence for this class is there to meet the bound."""
        return bound.label == label

    def miss_limit(self, label: str) -> float | None:
        """The limit that it puts on the misses of this class in every group, if any."""
        return None

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Take from the card's list of what is not bounded that which this goal bounds."""
        return topics

    @classmethod
    def counts_cells(cls) -> bool:
        """Whether its trials are all the rows of a cell, so that more review can only help it."""
        return cls.bounds_each_class and cls.trials == "rows"

    @classmethod
    def flag(cls) -> str:
        return "--" + cls.name.replace("_", "-")

    @property
    def limit(self) -> float:
        """The limit of a goal that takes no classes."""
        return self.limits[EVERY_CLASS]

    def limit_for(self, label: str | None) -> float | None:
        return self.limits.get(label or EVERY_CLASS, self.limits.get(EVERY_CLASS))

    def bounds(
        self,
        classes: Iterable[str],
        attribute: str | None = None,
        group: str | None = None,
        title: str = ALL_ROWS,
    ) -> Iterator[Bound]:
        """Its bounds in one group, or by default over all rows."""
        if not self.bounds_each_class:
            yield Bound(self.name, self.limit, attribute, group, title=title)
            return
        for label in classes:
            if limit := self.limit_for(label):
                yield Bound(self.name, limit, attribute, group, label, f"{label} / {title}")


def by_class(given: Any, option: str, takes_bare_number: bool = True) -> ByClass:
    """Read numbers by class from a mapping, from words such as toxic=0.1, or from one number."""
    if isinstance(given, Mapping):
        return {str(name): float(value) for name, value in given.items()}
    numbers = {}
    for word in map(str, given if isinstance(given, list) else [given]):
        name, _, number = (part.strip() for part in word.rpartition("="))
        try:
            numbers[name or EVERY_CLASS] = float(number)
        except ValueError:
            name, takes_bare_number = "", False
        if not (name or takes_bare_number):
            raise FairsureError(
                f"{option} takes a class and a number, as in toxic=0.1, not {word!r}."
            )
    return numbers
