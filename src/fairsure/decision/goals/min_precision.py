"""This module has the goal that a classifier's precision is high enough, in every group.

A *goal* is a promise about a classifier that may send rows to a person for review. The other rows
get an *automatic decision*. A *bound* is the goal's limit for one class in one group, and a *label*
is the name of a class. `self.limits` has a minimum precision for each label, as a fraction, and its
key EVERY_CLASS stands for the classes that it does not name.

`Goal` is the base class of all goals, and a `Wording` supplies the words in which the report names
the user's classes. A *group* is a demographic one, such as women. A *topic* is the report's phrase
for something that a goal could limit, and `PRECISION` is that for precision.
"""

from collections.abc import Iterator

from fairsure.decision.goals.base import EVERY_CLASS, PRECISION, Bound, Goal, Wording


class MinPrecision(Goal):
    """A lower limit on the fraction of a group's automatic decisions for a class that is right."""

    name = "min_precision"
    topic = "precision"
    order = 3  # its position in lists of goals
    help = (
        "Guarantee that in every group at least this share of the automatic decisions for each "
        "class is right, as in 0.9, or for one class toxic=0.9; repeatable."
    )
    # The rate that is tested is events / trials, or 1 − precision: the false positives out of the
    # automatic decisions for a class.
    events = "false_positives"
    trials = "decided"
    # The report uses these words in "3 of 40 automatic decisions wrong".
    event_word = "wrong"
    trial_word = "automatic decisions"
    takes_classes = True  # users may give each class its own limit
    bounds_each_class = True  # each class is tested separately

    @staticmethod
    def highest_rate(limit: float) -> float:
        """Convert a minimum precision into the highest rate of wrong decisions, or the reverse.

        The rounding removes floating-point error, so that 0.9 gives exactly 0.1.
        """
        return round(1 - limit, 12)

    @staticmethod
    def is_guarded_by(bound: Bound, label: str) -> bool:
        """Say whether the review threshold of the class `label` is one that helps meet the bound.

        A class's threshold sends to review those rows that were predicted as another class, but
        are likely enough to be of this one. A false positive for the bound's class is a row of
        some other class, so it is the other classes' thresholds that have to catch it.
        """
        return bound.label != label

    def sentences(self, words: Wording) -> Iterator[str]:
        """Yield a clause for each named class, and then one for the rest."""
        unnamed_classes = "each other class" if len(self.limits) > 1 else "each class"
        for label in sorted(self.limits, key=lambda label: label == EVERY_CLASS):
            classes = unnamed_classes if label == EVERY_CLASS else words.decision(label)
            percent = 100 * self.limits[label]
            yield f"at least {percent:g}% of the automatic decisions for {classes} are right"

    @staticmethod
    def finding(bound: Bound, percent: str, words: Wording) -> str:
        """Say how many of a group's automatic decisions for a class were right."""
        decided = words.decision(bound.label or "") + words.in_group(bound.attribute, bound.group)
        return f"{percent}% of the automatic decisions for {decided} were right"

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        """Take precision off the report's list of the topics that are not guaranteed.

        If only some classes have a limit, the topic is narrowed to the other classes instead.
        """
        if EVERY_CLASS in self.limits:
            return [topic for topic in topics if topic != PRECISION]
        return [f"any other class's {topic}" if topic == PRECISION else topic for topic in topics]
