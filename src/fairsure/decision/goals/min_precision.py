from collections.abc import Iterator

from fairsure.decision.goals.base import EVERY_CLASS, PRECISION, Bound, Goal, Wording


class MinPrecision(Goal):
    """A least share of right decisions among each group's automatic decisions for a class."""

    name = "min_precision"
    order = 3
    help = (
        "Guarantee that in every group at least this share of the automatic decisions for each "
        "class is right, as in 0.9, or for one class toxic=0.9; repeatable."
    )
    events, trials = "wrongly_decided", "decided"
    event_word, trial_word, breach_word = "wrong", "automatic decisions", "below"
    takes_classes = bounds_each_class = True

    @staticmethod
    def highest_rate(limit: float) -> float:
        return round(1 - limit, 12)

    @staticmethod
    def is_guarded_by(bound: Bound, label: str) -> bool:
        """A wrong decision for a class is on a row of another, whose threshold has to catch it."""
        return bound.label != label

    def sentences(self, words: Wording) -> Iterator[str]:
        others = "each other class" if len(self.limits) > 1 else "each class"
        for label in sorted(self.limits, key=lambda label: label == EVERY_CLASS):
            whose = others if label == EVERY_CLASS else f"“{words.label(label)}”"
            share = f"at least {100 * self.limits[label]:g}%"
            yield f"in every group {share} of the automatic decisions for {whose} are right"

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        if EVERY_CLASS in self.limits:
            return [topic for topic in topics if topic != PRECISION]
        return [f"any other class's {topic}" if topic == PRECISION else topic for topic in topics]
