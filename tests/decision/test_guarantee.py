"""The tests behind a certificate, against simulations and values from elsewhere."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import confusion_matrix

from benchmarks.guarantee import GOALS, WORLDS, simulate
from fairsure.common.errors import FairsureError
from fairsure.decision import gap, order_statistics
from fairsure.decision.binomial import BinomialTest
from fairsure.decision.candidates import PolicyResult
from fairsure.decision.fixed_sequence import count_passing
from fairsure.decision.goals import Bound, Goal, Goals
from fairsure.decision.goals.base import by_class
from fairsure.decision.policy import RowDecisions
from fairsure.decision.sequential import Windows
from fairsure.decision.tally import BoundList, BoundRows, Tally
from fairsure.decision.thresholds import quantile_thresholds
from fairsure.metrics.cells import Cells
from fairsure.metrics.counts import CellCounts, Outcomes

DRAWS = 100
MOST_BROKEN = 100 * stats.binom.isf(0.005, DRAWS, 0.05) / DRAWS  # what a true 5% can show


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "goals"),
    [
        ("one hard cell", "miss 10%"),
        ("the same, with inferred groups", "miss 20%, budget 15%"),
        ("nine classes", "miss 10%"),
        ("overlapping groups", "risk 8%"),
        ("overlapping groups", "gap 10 points"),
        ("ten rows a unit", "miss 10%"),
        ("overlapping groups", "precision 85%"),
    ],
)
def test_every_goal_holds_on_a_known_population(world, goals):
    found = simulate(WORLDS[world], GOALS[goals], DRAWS)
    assert found.broken <= MOST_BROKEN and found.certified > 70


@pytest.mark.slow
def test_a_precision_holds_for_the_average_unit():
    found = simulate(WORLDS["ten rows a unit"], Goals.of(min_precision=0.8), DRAWS)
    assert found.broken <= MOST_BROKEN and found.certified > 70


def test_counting_the_rows_of_a_unit_breaks_the_goal():
    world, goals = WORLDS["ten rows a unit"], GOALS["miss 10%"]
    assert simulate(world, goals, 20, by_unit=False).broken >= 25


def test_each_goal_counts_its_own_events_and_trials():
    rows = pd.DataFrame({"label": list("nnyyyy"), "group": list("abaaab")}).astype("category")
    bounds = [
        Bound("target_risk", 0.1, "group", "a"),
        Bound("max_miss", 0.2, "group", "a", "y"),
        Bound("review_budget", 0.3),
    ]
    predictions = np.array([1, 1, 0, 1, 0, 1])
    tally = BoundRows(bounds, rows).tally(Outcomes.of(predictions, np.arange(6) > 3))
    assert (tally.events.tolist(), tally.trials.tolist()) == ([[2, 1, 2]], [[3, 3, 6]])
    assert tally.p_values()[0, 1] == pytest.approx(
        stats.binomtest(1, 3, 0.2, alternative="less").pvalue
    )


def test_a_unit_counts_once_in_a_cell_with_its_share_of_misses():
    units = np.r_[np.zeros(5000, int), np.repeat(np.arange(1, 2001), 4)]
    rows = pd.DataFrame({"label": pd.Categorical(["y"] * len(units), ["y", "n"]), "unit": units})
    errors = np.r_[np.ones(5000), np.tile([1, 0, 0, 0], 2000)].astype(int)
    tally = BoundRows([Bound("max_miss", 0.3)], rows).tally(Outcomes.of(errors))
    assert tally.trials.item() == 2001 and tally.events.item() == pytest.approx(500, abs=60)


def test_a_unit_with_one_automatic_decision_counts_whole_however_many_rows_it_has():
    """100 units have one row, which is right. 100 have twenty, and the one automatic is wrong."""
    units = np.r_[np.arange(100), np.repeat(np.arange(100, 200), 20)]
    rows = pd.DataFrame({"label": pd.Categorical(["y"] * len(units), ["y", "n"]), "unit": units})
    reviewed = np.r_[np.zeros(100, bool), np.tile(np.arange(20) > 0, 100)]
    outcomes = Outcomes.of((units >= 100).astype(int), reviewed)
    tally = BoundRows([Bound("target_risk", 0.1)], rows).tally(outcomes)
    assert (tally.events.item(), tally.trials.item()) == (100, 200)


@given(st.integers(0, 1000), st.sampled_from(list(Goal.known())))
def test_a_units_trial_along_a_path_is_the_one_that_each_step_alone_draws(seed, goal):
    rng = np.random.default_rng(seed)
    first, units = rng.integers(6, size=60), rng.integers(12, size=60)
    labels, predictions = rng.integers(3, size=(2, 60))
    rows = pd.DataFrame({"label": pd.Categorical.from_codes(labels, list("abc")), "unit": units})
    outcomes = Outcomes(predictions, first, 5)
    cohorts = BoundRows(list(Goal.named(goal)(limits={"*": 0.5}).bounds("abc")), rows)
    along = cohorts.tally(outcomes)
    for step in range(5):
        decided, reviewed = predictions, first <= step
        alone = cohorts.tally(Outcomes.of(decided, reviewed))
        assert (along[step].events == alone.events).all()
        assert (along[step].trials == alone.trials).all() and alone.trials.max() <= 12
        periods = rng.integers(4, size=60)
        by_period = cohorts.tally_by_period(Outcomes.of(decided, reviewed), periods, 4)
        assert (by_period.events.sum(axis=0) == alone.events[0]).all()
        assert (by_period.trials.sum(axis=0) == alone.trials[0]).all()
        if goal == "target_risk":
            assert alone.trials.item() == len(set(units[~reviewed]))


@given(st.integers(0, 1000))
def test_the_counts_along_a_path_are_those_of_each_step(seed):
    rng = np.random.default_rng(seed)
    first, groups = rng.integers(6, size=50), rng.integers(2, size=50)
    labels, predictions = rng.integers(3, size=(2, 50))
    outcomes = Outcomes(predictions, first, 5)
    counts = CellCounts.of(Cells(labels, groups, 3, 2), outcomes)
    for step, group in product(range(5), range(2)):
        decided, reviewed = predictions, first <= step
        rows = groups == group
        table = confusion_matrix(
            labels[rows], np.where(reviewed, 3, decided)[rows], labels=range(4)
        )
        found, automatic = counts[step, :, group], table[:3, :3]
        np.testing.assert_array_equal(found.rows, table[:3].sum(axis=1))
        np.testing.assert_array_equal(found.reviewed, table[:3, 3])
        np.testing.assert_array_equal(found.right, automatic.diagonal())
        np.testing.assert_array_equal(found.decided, automatic.sum(axis=0))


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=30), st.floats(0.01, 1))
def test_a_threshold_keeps_its_share_and_is_no_value(values, share):
    values = np.array(values)
    (threshold,) = quantile_thresholds(values, np.array([share]))
    assert np.mean(values < threshold) >= share - 1e-9 and threshold not in values


def test_each_step_has_the_whole_level_and_the_first_failure_ends_the_sequence():
    # With no errors, 0.95ⁿ must reach 0.05, which takes 59 rows.
    tally = Tally(
        BoundList([Bound("max_miss", 0.05)]),
        np.array([[0], [0], [0], [9], [0]]),
        np.array([[58], [59], [70], [80], [900]]),
    )
    assert [count_passing(tally, np.arange(at, 5), 0.05) for at in (0, 1)] == [0, 2]


def by_order_statistics(wrong):
    """100 rows a class. The i-th `wrong` one has the evidence i − 100 for its true class."""
    labels, place = np.divmod(np.arange(200), 100)
    is_wrong = place < np.array(wrong)[labels]
    doubts = np.where(np.eye(2)[labels] * is_wrong[:, None], place[:, None] - 100.0, -np.inf)
    rows = pd.DataFrame({"label": pd.Categorical(labels.astype(str))})
    judged = PolicyResult(rows, RowDecisions(labels ^ is_wrong, place, doubts, np.full(200, "")))
    cohorts = BoundRows([Bound("max_miss", 0.2, label=label) for label in "01"], rows)
    thresholds, level = order_statistics.certify_class_thresholds(
        judged, cohorts, np.zeros(2), 0.05
    )
    return [
        int(np.sum(doubts[(labels == c) & is_wrong, c] <= thresholds[c])) for c in (0, 1)
    ], level


def test_classes_share_the_level_until_one_needs_no_review():
    # Of 100 rows at 20%, at most 11 have the chance 0.013, 12 have 0.0253 and 13 have 0.047.
    assert by_order_statistics([40, 30]) == ([11, 11], 0.025)
    assert by_order_statistics([40, 12]) == ([11, 11], 0.025)
    assert by_order_statistics([40, 5]) == ([13, 5], 0.05)


def test_with_no_limit_the_test_of_a_gap_is_fishers():
    found = gap.pairwise_p_values(np.array([3, 11]), np.array([40, 50]), 0.0, True)[0, 1]
    exact = stats.fisher_exact([[3, 37], [11, 39]], alternative="less").pvalue
    assert exact <= found <= 1.1 * exact


@pytest.mark.parametrize("independent", [True, False])
@pytest.mark.parametrize(("sizes", "limit"), [((40, 60), 0.1), ((25, 90), 0.2)])
def test_the_test_of_a_gap_keeps_its_level_at_every_true_rate(sizes, limit, independent):
    counts = np.stack(np.meshgrid(*(np.arange(n + 1) for n in sizes), indexing="ij"), axis=-1)
    trials = np.broadcast_to(sizes, counts.shape)
    passes = gap.pairwise_p_values(counts, trials, limit, independent)[..., 0, 1] <= 0.05
    levels = [
        stats.binom.pmf(counts, sizes, [rate + limit, rate]).prod(axis=-1)[passes].sum()
        for rate in np.linspace(0, 1 - limit, 40)
    ]
    assert (0.02 if independent else 0.001) < max(levels) <= 0.05


def test_a_gap_is_breached_only_by_the_cell_that_is_missed_more():
    cells = BoundList([Bound("max_gap", 0.1, "group", group, "y") for group in "abc"])
    tally = Tally(cells, np.array([[10, 90, 20]]), np.full((1, 3), 300))
    assert [count.bound.group for count in tally.breaches(0.05)] == ["b"]
    assert (tally.p_values() <= 0.05).tolist() == [[True, False, True]]


def test_the_monitor_tells_a_broken_gap_from_one_that_holds():
    def states(events, trials):
        test = gap.GapTest(np.array([events]), np.array([trials]), np.full(2, 0.05))
        is_broken, holds = test.is_broken(np.ones(1), 0.05 / 4), test.holds(0.05)
        return np.select([is_broken, holds], ["broken", "holds"], "too few rows")[0].tolist()

    assert states([400, 1200], [5000, 5000]) == ["holds", "broken"]
    assert states([400, 420], [5000, 5000]) == ["holds", "holds"]
    assert states([4, 9], [50, 50]) == ["too few rows"] * 2


@given(st.integers(0, 1000), st.booleans())
def test_comparing_only_the_extreme_cells_gives_the_p_values_of_all_pairs(seed, independent):
    rng = np.random.default_rng(seed)
    trials = rng.choice([0, 30, 31, 60, 200], (1, 9))
    events = rng.binomial(trials, 0.2)
    test = gap.GapTest(events, trials, np.full(9, 0.2), independent)
    by_pair = gap.pairwise_p_values(events, trials, 0.2, independent)
    of_all_pairs = np.where(np.eye(9), 0, by_pair).max(axis=2)
    np.testing.assert_allclose(test.p_values(), of_all_pairs)
    assert test.decisive_p_values().max() == pytest.approx(of_all_pairs.max())
    breaches = gap.pairwise_p_values(events, trials, -0.2, independent)
    np.testing.assert_allclose(test.breach_p_values(), 8 * np.where(np.eye(9), 1, breaches).min(1))


def first_alarms(is_event, looks, question):
    """For each run, which is a column, the first look at which the question is answered yes."""
    totals = np.vstack([np.zeros(is_event.shape[1], int), is_event.cumsum(axis=0)])
    first = np.full(is_event.shape[1], np.inf)
    for size in looks:
        windows = Windows.ending_at(size)
        events = totals[size] - totals[windows.starts]
        trials = np.broadcast_to(size - windows.starts[:, None], events.shape)
        test = BinomialTest(events, trials, np.full(len(first), 0.1))
        first = np.where(question(test, windows.weights)[0], np.minimum(first, size), first)
    return first


def alarm(test, weights):
    return test.is_broken(weights, 0.05)


def test_looking_again_and_again_keeps_false_alarms_rare_and_finds_a_breach():
    draws, looks = np.random.default_rng(0).random((3000, 300)), range(30, 3001, 30)

    def ever(question, rate):
        return np.isfinite(first_alarms(draws < rate, looks, question)).mean()

    def all_clear(test, _):
        return test.holds(0.05)

    assert ever(alarm, 0.1) <= 0.05 and ever(all_clear, 0.1) <= 0.05
    assert ever(alarm, 0.14) > 0.95 and ever(all_clear, 0.06) > 0.95


@pytest.mark.parametrize(("history", "most_rows"), [(0, 200), (3600, 480), (100_000, 600)])
def test_the_delay_of_an_alarm_hardly_grows_with_the_history(history, most_rows):
    rates = np.r_[np.full(history, 0.06), np.full(1000, 0.19)][:, None]
    is_event = np.random.default_rng(0).random((len(rates), 41)) < rates
    alarms = first_alarms(is_event, range(history + 20, len(rates), 20), alarm)
    assert np.median(alarms) - history <= most_rows


def test_the_weights_of_all_the_windows_that_a_growing_file_ever_has_sum_to_at_most_1():
    weight_by_start = {}
    for size in range(1, 70_000, 16):
        windows = Windows.ending_at(size)
        for start, weight in zip(windows.starts.tolist(), windows.weights.tolist(), strict=True):
            weight_by_start[start] = max(weight, weight_by_start.get(start, 0))
    assert 0.75 < sum(weight_by_start.values()) <= 1


def test_goals_by_class_are_read_and_checked():
    assert by_class(["0.2", "a=b = 0.1"], "--max-miss") == {"*": 0.2, "a=b": 0.1}
    for words in (["5"], ["toxic=lots"], ["toxic"]):
        with pytest.raises(FairsureError, match="--cost takes a class and a number"):
            by_class(words, "--cost", takes_bare_number=False)
    with pytest.raises(FairsureError, match="--max-miss must lie between 0 and 1"):
        Goals.of(max_miss={"*": 15})
    with pytest.raises(FairsureError, match="Did you mean 'toxic'"):
        Goals.of(costs={"toxik": 5}).for_classes(["neutral", "toxic"])
