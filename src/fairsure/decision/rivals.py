"""One recommendation among setups that have the same rows and goals."""

import math

from fairsure.decision.record import Decision


def favourite(decisions: dict[str, Decision]) -> str | None:
    """By the validation rows' estimates alone, so that its guarantee needs no correction."""
    merits = {}
    for setup, decision in decisions.items():
        for estimate in (e for e in decision.comparison.estimates if e.kind == "chosen"):
            unfairness = 0 if math.isnan(estimate.fairness) else 100 - estimate.fairness
            distance = math.hypot(100 * (estimate.weighted_errors or estimate.errors), unfairness)
            merits[setup] = (
                decision.comparison.at_a_price,
                round(estimate.review, 2) * decision.goals.seeks_least_review,
                distance,
            )
    return min(merits, key=merits.__getitem__, default=None)
