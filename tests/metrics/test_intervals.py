import numpy as np
import pytest
from scipy import stats
from support import cells_with

from benchmarks.intervals import CASES, coverage
from fairsure.metrics.bootstrap import DrawKey, resample
from fairsure.metrics.cells import Attribute
from fairsure.metrics.parity import fairness_from_rates
from fairsure.metrics.shares import Share, gap_p_values


@pytest.mark.parametrize(
    "case", ["2 × 2, cells of 3 to 100", "2 × 2, fair, cells of 30", "2 × 8, one group worse"]
)
def test_intervals_hold_the_truth_with_small_cells(case):
    assert min(coverage(CASES[case], trials=100, draws=200).values()) >= 88  # 95 less 3 errors


def test_with_large_cells_the_interval_is_the_normal_one():
    cells = cells_with([[2000, 2000]])
    errors = np.r_[np.arange(2000) < 200, np.arange(2000) < 600]
    found = resample([Attribute.from_cells(cells)], errors, {}, 2000)
    half = 196 * np.sqrt((0.1 * 0.9 + 0.3 * 0.7) / 2000)
    assert found[DrawKey("tpr_gap")].interval() == pytest.approx((20 - half, 20 + half), abs=0.2)
    assert found[DrawKey("fairness")].interval() == pytest.approx((80 - half, 80 + half), abs=0.2)


def test_three_right_answers_do_not_prove_a_model_fair():
    cells = cells_with([[100, 3]])
    low, high = resample([Attribute.from_cells(cells)], np.zeros(103, bool), {}, 500)[
        DrawKey("fairness")
    ].interval()
    assert fairness_from_rates(np.ones((1, 2))) == high == 100 and low < 60


def test_exact_intervals_agree_with_scipy():
    hits, rows = np.array([0, 3, 7, 0]), np.array([5, 10, 7, 0])
    expected = [
        stats.binomtest(k, n).proportion_ci() for k, n in zip(hits[:3], rows[:3], strict=True)
    ]
    found = np.column_stack(Share(hits, rows).interval())
    np.testing.assert_allclose(found, [*100 * np.array(expected), (np.nan, np.nan)])


def test_chance_is_fishers_test_with_holms_correction():
    def fisher(*table):
        return 2 * min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))

    two, three = (
        Share(np.array([[90, 12]]), np.array([[100, 20]])),
        Share(np.array([[50, 40, 12, 0]]), np.array([[52, 44, 24, 0]])),
    )
    raw = [
        fisher([90, 10], [12, 8]),
        fisher([50, 2], [52, 16]),
        fisher([40, 4], [62, 14]),
        fisher([12, 12], [90, 6]),
    ]
    assert np.argsort(raw).tolist() == [3, 1, 0, 2]
    found = gap_p_values([two, three])
    np.testing.assert_allclose(found[0], [[max(2 * raw[0], 3 * raw[1])] * 2])
    np.testing.assert_allclose(found[1], [[3 * raw[1], raw[2], 4 * raw[3], np.nan]])
