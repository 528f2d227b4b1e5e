from collections.abc import Iterator

from fairsure.common.options import setting
from fairsure.decision.goals.base import EVERY_CLASS, GAP, Goal, Wording


class MaxMiss(Goal):
    """A limit on the share of each cell's rows that get a wrong automatic decision."""

    name = "max_miss"
    order = 1
    help = (
        "Guarantee at most this share of wrong automatic decisions in every class of every group, "
        "as in 0.1, or for one class toxic=0.1; repeatable."
    )
    events, trials, event_word = "missed", "rows", "missed"
    takes_classes = bounds_each_class = has_exact_thresholds = True

    def sentences(self, words: Wording) -> Iterator[str]:
        for label, limit in self.limits.items():
            if label != EVERY_CLASS:
                whose = f"“{words.label(label)}” rows are {words.error(label)}"
                yield f"in every group at most {100 * limit:g}% of {whose}"
        if EVERY_CLASS in self.limits:
            each = "each other class" if len(self.limits) > 1 else "each class"
            share = f"{100 * self.limit:g}%"
            yield f"in every group at most {share} of {each} gets a wrong automatic decision"

    def miss_limit(self, label: str) -> float | None:
        return self.limit_for(label)

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        return [topic for topic in topics if topic != GAP or EVERY_CLASS not in self.limits]


def example_goal() -> str:
    """The goal that a message suggests to a user who has set none."""
    return setting(MaxMiss.name, 0.15)
