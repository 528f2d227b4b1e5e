"""This module has the goal that few rows go to review.

A *goal* is a promise about a classifier that may abstain on a row, which then goes to a person for
*review*.

`Goal` is the base class of all goals, and a `Wording` supplies the words in which the report names
the user's classes. A *topic* is the report's phrase for something that a goal could limit, and
`REVIEW` is that for the amount of review. `self.limit` is the user's limit, as a fraction.
"""

from collections.abc import Iterator

from fairsure.decision.goals.base import REVIEW, Bound, Goal, Wording


class ReviewBudget(Goal):
    """An upper limit on the fraction of all rows that goes to review."""

    name = "review_budget"
    topic = "review"
    order = 5  # its position in lists of goals
    help = "Guarantee that at most this share of rows goes to review."
    # The rate that it limits is events / trials: reviewed rows out of all rows.
    events = "reviewed"
    trials = "rows"
    event_word = "reviewed"  # as in the report's "3 of 40 rows reviewed"
    limits_errors = False  # it limits review over all rows, and not wrong decisions in each group

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield the promise as one clause."""
        yield f"at most {100 * self.limit:g}% of all cases go to review"

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Say how many rows went to review."""
        return f"{percent}% of all cases went to review"

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Take the amount of review off the report's list of the topics that are not guaranteed."""
        return [topic for topic in topics if topic != REVIEW]
