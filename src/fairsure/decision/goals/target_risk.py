"""This module has the goal that the selective risk is low, in every group.

A *goal* is a promise about a classifier that may send rows to a person for review. The other rows
are *accepted*, and get an *automatic decision*. The selective risk is the error rate among those.

`Goal` is the base class of all goals, and a `Wording` supplies the words in which the report names
the user's classes. A *group* is a demographic one, such as women. `self.limit` is the user's limit,
as a fraction.
"""

from collections.abc import Iterator

from fairsure.decision.goals.base import Bound, Goal, Wording


class TargetRisk(Goal):
    """An upper limit on the fraction of each group's automatic decisions that is wrong."""

    name = "target_risk"
    topic = "wrong automatic decisions"
    order = 4  # its position in lists of goals
    help = "Guarantee at most this error rate among accepted rows in every group, as in 0.05."
    # The rate that it limits is events / trials: wrong automatic decisions out of accepted rows.
    events = "missed"  # the name of the count of wrong automatic decisions
    trials = "accepted"
    event_word = "wrong"  # as in the report's "3 of 40 rows wrong"

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield the promise as one clause."""
        yield f"at most {100 * self.limit:g}% of the automatic decisions are wrong"

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Say how many of a group's automatic decisions were wrong."""
        in_group = words.in_group(bound.attribute, bound.group)
        return f"{percent}% of the automatic decisions{in_group} were wrong"
