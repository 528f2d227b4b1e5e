from collections.abc import Iterator

from fairsure.decision.goals.base import Goal, Wording


class TargetRisk(Goal):
    """A limit on the error rate among each group's automatic decisions."""

    name = "target_risk"
    order = 4
    help = "Guarantee at most this error rate among accepted rows in every group, as in 0.05."
    events, trials, event_word = "missed", "accepted", "wrong"

    def sentences(self, words: Wording) -> Iterator[str]:
        yield f"in every group at most {100 * self.limit:g}% of the automatic decisions are wrong"
