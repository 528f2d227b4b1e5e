"""Simulations with known truths: do the intervals hold them, and does the gate keep its level?"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from scipy.stats import hypergeom
from sklearn.metrics import roc_auc_score
from support import cells_with

from fairsure.metrics.auc import mean_auc
from fairsure.metrics.calibration import calibration_bias
from fairsure.metrics.cells import Cells
from fairsure.metrics.impact import impact_ratio
from fairsure.metrics.paired import PairedCounts
from fairsure.metrics.shares import Share, smaller_hypergeometric_tail

TRIALS = 1000
LEAST_COVERAGE = 0.935  # This is 95%, less two standard errors of the simulation.


def coverage(estimates, truth):
    return np.mean([(estimate.low <= truth) & (truth <= estimate.high) for estimate in estimates])


@pytest.mark.parametrize(
    ("sizes", "rates"),
    [((500, 2000), (0.4, 0.65)), ((20, 300), (0.1, 0.5)), ((40, 30), (0.9, 0.97))],
)
def test_an_impact_ratios_interval_holds_the_truth(sizes, rates):
    rng = np.random.default_rng(0)
    group, reference = (
        Share(rng.binomial(size, rate, TRIALS), np.full(TRIALS, size)).estimate()
        for size, rate in zip(sizes, rates, strict=True)
    )
    assert coverage([impact_ratio(group, reference)], 100 * rates[0] / rates[1]) >= LEAST_COVERAGE


def test_with_many_rows_an_impact_ratios_interval_is_katzs():
    group, reference = (Share(np.array(hits), np.array(10_000)).estimate() for hits in (4000, 6000))
    margin = 1.96 * np.sqrt(1 / 4000 + 1 / 6000 - 2 / 10_000)
    ratio = impact_ratio(group, reference)
    assert [ratio.low, ratio.high] == pytest.approx(200 / 3 * np.exp([-margin, margin]), abs=0.03)


@pytest.mark.parametrize(
    ("positives", "negatives", "shift", "copies"),
    [(200, 200, 1, 1), (15, 300, 1.5, 1), (30, 30, 3, 1), (40, 60, 1, 5)],
)
def test_an_aucs_interval_holds_the_truth(positives, negatives, shift, copies):
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(positives + negatives), copies)
    labels = (units < positives).astype(int)
    draws = [rng.normal(size=units[-1] + 1)[units] + shift * labels for _ in range(TRIALS)]
    estimates = [mean_auc({1: scores}, labels, units) for scores in draws]
    assert estimates[0].value == pytest.approx(100 * roc_auc_score(labels, draws[0]))
    assert coverage(estimates, 100 * ndtr(shift / 2**0.5)) >= LEAST_COVERAGE


@pytest.mark.parametrize(("size", "centre", "copies"), [(500, 0, 1), (40, -3.5, 1), (60, 0, 5)])
def test_a_calibration_biass_interval_holds_the_truth(size, centre, copies):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(size), copies)
    estimates = []
    for _ in range(TRIALS):
        chances = expit(rng.normal(centre, size=size))
        is_class = rng.random(size) < chances
        estimates.append(calibration_bias(0.8 * chances[units], is_class[units], 0 * units, units))
    truth = -20 * expit(rng.normal(centre, size=10**6)).mean()
    assert coverage(estimates, truth) >= LEAST_COVERAGE


def share_that_fails(sizes, newly_wrong, newly_right, allowed):
    """The share of 20,000 trials in which some cell fails the gate, by Bonferroni's rule."""
    chances = [newly_wrong, newly_right, 1 - newly_wrong - newly_right]
    counts = np.random.default_rng(0).multinomial(sizes, chances, (20_000, len(sizes)))
    paired = PairedCounts(counts.sum(axis=-1), counts[..., 0], counts[..., 1])
    return (paired.lower_limit(0.05 / len(sizes)) > allowed).any(axis=1).mean()


@pytest.mark.parametrize("changed", [0.005, 0.1])
@pytest.mark.parametrize("sizes", [[500] * 4, [5, 12, 30, 80, 300] * 2])
@pytest.mark.parametrize("allowed", [0, 0.02])
def test_the_gate_passes_a_model_that_is_no_worse_than_allowed(sizes, allowed, changed):
    assert share_that_fails(sizes, changed + allowed, changed, allowed) <= 0.05


def test_the_gate_fails_a_model_that_is_clearly_worse():
    assert share_that_fails([300, 300], 0.22, 0.03, 0.02) > 0.999


def test_a_units_rows_that_change_together_count_once_in_the_gate():
    cells = cells_with([[40, 70], [50, 20]])
    changes = np.random.default_rng(0).integers(-1, 2, 180)
    units = np.repeat(np.arange(180), 6)
    copied = PairedCounts.of(
        Cells(cells.labels[units], cells.groups[units], 2, 2), changes[units], units
    )
    once = PairedCounts.of(cells, changes, None)
    np.testing.assert_allclose(copied.lower_limit(0.01), once.lower_limit(0.01))


def test_with_no_rise_allowed_the_gates_test_is_mcnemars():
    counts = PairedCounts(np.array([400.0]), np.array([30.0]), np.array([10.0]))
    p_value = ndtr(-(30 - 10 - 0.5) / 40**0.5)
    assert counts.lower_limit(p_value) == pytest.approx(0, abs=1e-6)


@given(st.tuples(*[st.integers(0, 3000)] * 4).filter(any))
def test_the_hypergeometric_tail_is_scipys(table):
    hits, rows, all_hits = table[0], table[0] + table[1], table[0] + table[2]
    drawn = hypergeom(sum(table), all_hits, rows)
    ours = smaller_hypergeometric_tail(*np.array([hits, rows, all_hits, sum(table)]))
    assert ours == pytest.approx(min(drawn.cdf(hits), drawn.sf(hits - 1)), rel=1e-8, abs=1e-290)
