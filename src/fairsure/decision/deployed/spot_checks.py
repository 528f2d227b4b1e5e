"""Mark a random sample of new rows, the *spot checks*, whose true class the user must find out.

They are drawn before anybody sees an outcome, and whatever was decided, so their labels can test a
policy's *goals*, which are limits on its errors in each group. A `Decision` is the record of a
policy. Its certificate has the *bounds*, each a goal's limit on one rate of events among trials,
such as the wrong decisions among one group's rows. A `Tally` has those counts, as 1 × bounds.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.decision.record import Decision
from fairsure.decision.sequential import WHOLE_FILE_WEIGHT
from fairsure.decision.tally import Tally

SPOT_CHECK = "spot_check"  # the column that marks the spot checks
SAMPLE_SIZES = np.geomspace(10, 10**7, 61)  # the numbers of spot checks that an estimate tries


def draw_spot_checks(n_rows: int, share: float) -> np.ndarray:
    """Mark each of so many rows with this probability, independently and anew at every call."""
    if not 0 < share <= 1:
        raise FairsureError(
            f"{setting(SPOT_CHECK)} must lie between 0 and 1, as in 0.02 for 2%, but is {share:g}."
        )
    return np.random.default_rng().random(n_rows) < share


def sample_size_advice(decision: Decision) -> Iterator[str]:
    """Say, for each goal, about how many spot checks it takes to notice that it is badly broken.

    The estimate is for the bound with the fewest trials among the policy's test rows.
    """
    if not decision.test:
        return
    for option in dict.fromkeys(bound.option for bound in decision.certificate.bounds):
        bounds = [bound for bound in decision.certificate.bounds if bound.option == option]
        if not bounds[0].kind.limits_errors:
            yield f"{option} is tested on all rows, and needs no labels."
            continue
        tally = decision.test.tally(bounds)
        if not tally.trials.any():
            continue
        smallest = int(np.argmin(np.where(tally.trials[0] > 0, tally.trials[0], np.inf)))
        size = _sample_size(tally, smallest, decision.test.overall.rows, decision.goals.level)
        rarest = bounds[smallest]
        where = f"the group “{rarest.group}”" if rarest.group else "all rows"
        if rarest.label:
            where = f"the class “{rarest.label}” of {where}"
        yield (
            f"{option} takes about {size:,} spot checks to test. With that many, `monitor` would "
            f"notice a rate of twice the limit, even where rows are fewest: in {where}."
        )


def _sample_size(tally: Tally, position: int, n_test_rows: int, level: float) -> int:
    """Find the sample size at which the monitor would find twice the limit of one bound.

    `tally` counts `n_test_rows` rows. The bound at `position` is given that rate, on top of the
    other groups' mean rate if the goal limits the difference between groups.
    """
    compares_groups = tally.bounds.kinds[position].compares_groups
    rates = np.full(tally.trials.shape, tally.events.sum() / tally.trials.sum())
    base_rate = rates[0, position] if compares_groups else 0
    rates[0, position] = min(base_rate + 2 * tally.bounds.limits[position], 1)
    # The monitor shares its level among the goal's bounds, and with about one other set of rates.
    alarm_level = level / len(tally.bounds.items) / 2
    weights = np.array([WHOLE_FILE_WEIGHT])
    for size in SAMPLE_SIZES:
        trials = tally.trials * size / n_test_rows
        sample = replace(tally, events=rates * trials, trials=trials)
        if sample.ask(lambda test: test.is_broken(weights, alarm_level))[0, position]:
            break
    return int(float(f"{size:.2g}"))
