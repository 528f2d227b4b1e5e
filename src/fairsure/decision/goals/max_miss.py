"""This module has the goal that few rows of any class are missed, in every group.

A *goal* is a promise about a classifier that may send rows to a person for review. The other rows
get an *automatic decision*, and a row is *missed* if that is wrong. A *label* is the name of a
class. `self.limits` has a fraction for each label, and its key EVERY_CLASS stands for the classes
that it does not name.

`Goal` is the base class of all goals, and a `Wording` supplies the words in which the report names
the user's classes. A *group* is a demographic one, such as women. A *topic* is the report's phrase
for something that a goal could limit, and `GAP` is that for the difference between groups' rates of
missed rows.
"""

from collections.abc import Iterator

from fairsure.common.options import setting
from fairsure.decision.goals.base import EVERY_CLASS, GAP, Bound, Goal, Wording


class MaxMiss(Goal):
    """An upper limit on the fraction of each class's rows that is missed, in every group."""

    name = "max_miss"
    topic = "errors"
    order = 1  # its position in lists of goals
    help = (
        "Guarantee at most this share of wrong automatic decisions in every class of every group, "
        "as in 0.1, or for one class toxic=0.1; repeatable."
    )
    # The rate that it limits is events / trials: missed rows out of all rows, reviewed ones too.
    events = "missed"
    trials = "rows"
    event_word = "missed"  # as in the report's "3 of 40 rows missed"
    takes_classes = True  # users may give each class its own limit
    bounds_each_class = True  # each class is tested separately
    # Thresholds for review that meet it can be read off the sorted scores of held-out rows.
    has_exact_thresholds = True

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield a clause for each of two classes, or else for each named class and for the rest."""
        has_two_classes = len(words.classes) == 2
        for label in words.classes if has_two_classes else self.limits:
            if label != EVERY_CLASS and (limit := self.limit_for(label)):
                cases, error = words.cases(label), words.error_in_full(label)
                yield f"at most {100 * limit:g}% of {cases} are {error}"
        if EVERY_CLASS in self.limits and not has_two_classes:
            classes = "each other class" if len(self.limits) > 1 else "each class"
            yield f"at most {100 * self.limit:g}% of the cases of {classes} are decided wrongly"

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Say how many of a cell's rows were missed."""
        label, in_group = bound.label or "", words.in_group(bound.attribute, bound.group)
        return f"{percent}% of {words.cases(label)} were {words.error_in_full(label)}{in_group}"

    def miss_limit(self, label: str) -> float | None:
        """Return the fraction of a class that may be missed in each group, or None for no limit.

        `limit_for` gives the class's entry in `self.limits`, or else that of EVERY_CLASS.
        """
        return self.limit_for(label)

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Return what remains of the report's list of the topics that are not guaranteed.

        If every class has a limit, the topic GAP goes: two groups' rates of missed rows cannot
        differ by more than a limit that both of them keep.
        """
        if EVERY_CLASS in self.limits:
            return [topic for topic in topics if topic != GAP]
        return topics


def example_goal() -> str:
    """Return the goal to suggest to a user who has none: `--max-miss 0.15`, or `max_miss=0.15`.

    `setting` writes the first form for a caller on the command line, and the second for one from
    Python.
    """
    return setting(MaxMiss.name, 0.15)
