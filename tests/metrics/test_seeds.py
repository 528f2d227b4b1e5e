"""Intervals that allow for the spread over seeds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import predictions

import fairsure
from benchmarks.intervals import seed_trials
from fairsure.metrics.bootstrap import Draws
from fairsure.results.gather import select
from fairsure.results.seeds import MeanOverSeeds


def mean_of(values, row_error=0.0, first_seed=1):
    draws = np.mean(values) + row_error * stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    return MeanOverSeeds(dict(enumerate(values, first_seed)), Draws(draws, draws))


@pytest.mark.parametrize("n_seeds", [2, 3, 5])
def test_with_endless_rows_a_difference_has_the_paired_t_interval(n_seeds):
    first, second = np.random.default_rng(n_seeds).normal(80, 4, (2, n_seeds))
    expected = stats.ttest_rel(first, second).confidence_interval()
    low, high = (mean_of(first) - mean_of(second)).draws().interval()
    assert high - low == pytest.approx(expected.high - expected.low, rel=0.02)
    assert (low + high) / 2 == pytest.approx(first.mean() - second.mean())


@pytest.mark.parametrize("values", [[80.0], [80.0, 80.0, 80.0]])
def test_seeds_that_show_no_spread_leave_the_interval_over_rows(values):
    assert mean_of(values, row_error=1).draws().interval() == pytest.approx(
        (78.04, 81.96), abs=0.02
    )


def test_other_seeds_are_not_paired():
    values = np.random.default_rng(0).normal(80, 4, 60)
    low, high = (mean_of(values) - mean_of(values, first_seed=100)).draws().interval()
    expected = stats.ttest_ind(values, values).confidence_interval()
    assert (low, high) == pytest.approx(tuple(expected), rel=0.06)


def test_one_lucky_seed_of_two_does_not_make_a_method_better():
    def run(seed, flipped):
        rows = predictions(3000).assign(seed=seed)
        rows.loc[:flipped, ["logit_no", "logit_yes"]] *= -1
        return rows

    def interval(standard, other):
        models = {"standard": standard, "other": other}
        frames = {
            name: pd.concat(run(seed, n) for seed, n in enumerate(flipped))
            for name, flipped in models.items()
        }
        metrics = fairsure.audit(frames, bootstrap=200).metrics
        found = select(metrics, metric="accuracy_vs_standard", eval_split="imbalanced", score=None)
        return found["low"].item(), found["high"].item()

    low, high = interval(standard=[400, 420], other=[380, 0])
    assert low < 0 < high <= 100
    assert interval(standard=[400, 420, 410], other=[20, 0, 10])[0] > 0


def test_equal_methods_are_seldom_told_apart_however_their_seeds_fall():
    percent = seed_trials(n_seeds=3, trials=60)
    assert max(percent[f"false {metric}"] for metric in ("accuracy", "fairness", "aurc")) <= 10
    assert percent["false accuracy by rows"] > 20
