from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairsure.decision.goals.base import GAP, Goal, Wording

if TYPE_CHECKING:
    from fairsure.decision.gap import GapTest


class MaxGap(Goal):
    """A limit on how far a cell's misses exceed those of any other group in the same class."""

    name = "max_gap"
    order = 2
    help = (
        "Guarantee that after review no two groups' true-positive rates in a class differ by "
        "more, as in 0.05."
    )
    events, trials, event_word = "missed", "rows", "missed"
    bounds_each_class = compares_groups = True
    review_shares = (0.1, 0.3)

    @staticmethod
    def test() -> type["GapTest"]:
        from fairsure.decision.gap import GapTest

        return GapTest

    def sentences(self, words: Wording) -> Iterator[str]:
        yield (
            "within a class, two groups' shares of wrong decisions differ by at most "
            f"{100 * self.limit:g} points"
        )

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        return [topic for topic in topics if topic != GAP]
