"""This module has the goal that groups' true-positive rates differ by no more than a limit.

A *goal* is a promise about a classifier that may send rows to a person for *review*. A row is
*missed* if it gets a wrong decision with no review, so a reviewed row counts as right. Within one
class, the *gap* between two groups is the difference between their fractions of missed rows.

`Goal` is the base class of all goals, and a `Wording` supplies the words in which the report names
the user's classes. `GAP` is the report's phrase for the gap, and a *topic* is such a phrase for
something that a goal could limit. `self.limit` is the user's limit, as a fraction. A *group* is a
demographic one, such as women.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairsure.decision.goals.base import GAP, Bound, Goal, Wording

if TYPE_CHECKING:
    from fairsure.decision.gap import GapTest


class MaxGap(Goal):
    """An upper limit, as a fraction, on the gap between any two groups in the same class."""

    name = "max_gap"
    topic = GAP
    order = 2  # its position in lists of goals
    help = (
        "Guarantee that after review no two groups' true-positive rates in a class differ by "
        "more, as in 0.05."
    )
    # The rates that it compares are events / trials: a group's missed rows out of its rows.
    events = "missed"
    trials = "rows"
    event_word = "missed"  # as in the report's "3 of 40 rows missed"
    bounds_each_class = True  # the limit applies to each class separately
    compares_groups = True  # it is on the difference between rates, and not on the rates themselves
    # The groups can be weighted so that review goes first to those that are missed most. Such
    # weights are tuned as if these fractions of the rows were reviewed.
    review_shares = (0.1, 0.3)

    @staticmethod
    def test() -> type["GapTest"]:
        """Return the class of the hypothesis test for a difference between two binomial rates.

        It is imported here because it needs NumPy, which would slow down --help.
        """
        from fairsure.decision.gap import GapTest

        return GapTest

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield the promise as one clause, with the limit in percentage points."""
        yield f"error rates on the same class differ by at most {100 * self.limit:g} points"

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Say how far a cell's rate of misses was above the lowest in its class."""
        cases = words.cases(bound.label or "") + words.in_group(bound.attribute, bound.group)
        return f"the error rate on {cases} was {percent} points above that of the best-served group"

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Take the gap off the report's list of the topics that are not guaranteed."""
        return [topic for topic in topics if topic != GAP]
