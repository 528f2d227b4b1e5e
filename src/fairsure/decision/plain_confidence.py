"""Estimate the review that the incumbent would need to meet the goals by its confidence alone.

The *incumbent* is the model that the user would run without a policy. The simplest use of it sends
its least confident rows to a person for review, whatever their class or group. What a policy saves
over that is its reason to exist. Nothing in this file is part of a guarantee.
"""

import numpy as np

from fairsure.decision.candidates import CandidateModel
from fairsure.decision.goals import Bound
from fairsure.decision.tally import BoundRows
from fairsure.metrics.counts import Outcomes

N_STEPS = 100  # The review rises by a whole percent at each step.


def review_by_confidence(
    incumbent: CandidateModel, bounds: list[Bound], splits: list[str], level: float
) -> float | None:
    """Return the least share of review at which the bounds on errors pass their tests.

    They are tested on the rows of `splits` and at the significance `level`, as the policy's were,
    so that both figures include the margin that a certificate takes. The result is 1 if only the
    review of all rows would do. It is None with no bound on errors, or if all rows tie.
    """
    error_bounds = [bound for bound in bounds if bound.kind.limits_errors]
    shares = np.arange(N_STEPS) / N_STEPS
    tallies = []
    for split in splits:
        ranks = incumbent.confidence_ranks(split)
        if ranks is None or not error_bounds:
            return None
        predictions = incumbent.outputs(split).predictions
        outcomes = Outcomes.along(predictions, -ranks / len(ranks), -shares)
        tallies.append(BoundRows(error_bounds, incumbent.rows(split)).tally(outcomes))
    tally = sum(tallies[1:], tallies[0])
    # The exact test is slow for many groups, so it skips the steps whose rates are over a limit.
    is_within_limits = (tally.rates() <= tally.bounds.limits).all(axis=1)
    passing = (
        step for step in np.flatnonzero(is_within_limits).tolist() if tally[step].passes(level)
    )
    return next((float(shares[step]) for step in passing), 1.0)
