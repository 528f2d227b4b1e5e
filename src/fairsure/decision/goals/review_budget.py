from collections.abc import Iterator

from fairsure.decision.goals.base import REVIEW, Goal, Wording


class ReviewBudget(Goal):
    """A limit on the share of all rows that go to review."""

    name = "review_budget"
    order = 5
    help = "Guarantee that at most this share of rows goes to review."
    events, trials, event_word = "reviewed", "rows", "reviewed"
    limits_errors = False

    def sentences(self, words: Wording) -> Iterator[str]:
        yield f"at most {100 * self.limit:g}% of all rows go to review"

    def leaves_unbounded(self, topics: list[str]) -> list[str]:
        return [topic for topic in topics if topic != REVIEW]
