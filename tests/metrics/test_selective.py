from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from fairsure.metrics import aurc, fairness, rc_auc, roc_auc
from fairsure.metrics.abstention import abstention_curve
from fairsure.metrics.bootstrap import DrawKey, resample
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.ood import fpr_at_95
from fairsure.metrics.selective import augrc, excess_aurc, risks, weighted_aurc


def random_rows(size, ties=False):
    rng = np.random.default_rng(0)
    cells = Cells(rng.integers(2, size=size), rng.integers(3, size=size), 2, 3)
    uncertainty = rng.random(size)
    return cells, rng.random(size) < uncertainty / 2, uncertainty.round(1) if ties else uncertainty


def test_rc_auc_worked_out_on_paper():
    errors, uncertainty = [1, 0, 0, 1], [0.9, 0.1, 0.5, 0.3]  # in order: 0, 1, 0, 1
    assert rc_auc(errors, uncertainty) == pytest.approx(0 + 1 / 2 + 1 / 3 + 2 / 4)
    assert aurc(errors, uncertainty) == pytest.approx(1 / 3)
    assert excess_aurc(risks(errors, uncertainty)) == pytest.approx(1 / 3 - (1 / 3 + 2 / 4) / 4)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=5))
def test_ties_give_the_mean_over_all_orders(rows):
    def plain(order):
        errors = [error for error, _ in sorted(order, key=lambda row: row[1])]
        return sum(np.mean(errors[:k]) for k in range(1, len(errors) + 1))

    assert rc_auc(*zip(*rows, strict=True)) == pytest.approx(
        np.mean([plain(p) for p in permutations(rows)])
    )


@pytest.mark.parametrize(
    "arguments", [([], []), ([0, 1], [1, np.nan]), ([0, 2], [1, 2]), ([0], [1, 2])]
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(ValueError):
        rc_auc(*arguments)


def test_augrc_agrees_with_its_closed_form():
    _, errors, uncertainty = random_rows(300, ties=True)
    rate, ranking = errors.mean(), roc_auc_score(errors, uncertainty)
    assert augrc(risks(errors, uncertainty)) == pytest.approx(
        (1 - ranking) * rate * (1 - rate) + rate**2 / 2
    )


@pytest.mark.parametrize("size", [100, 137])
def test_ood_metrics_agree_with_scikit_learn(size):
    rng = np.random.default_rng(0)
    known, novel = rng.normal(size=200).round(1), rng.normal(1, size=size).round(1)
    truth, scores = np.r_[np.zeros(200), np.ones(size)], np.r_[known, novel]
    assert roc_auc(known, novel) == pytest.approx(100 * roc_auc_score(truth, scores))
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert fpr_at_95(known, novel) == pytest.approx(100 * false[true >= 0.95][0])


def predicted(cells, errors):
    return (cells.labels + errors) % cells.n_classes


@pytest.mark.parametrize("coverage", [30, 80, 100])
def test_abstention_agrees_with_dropping_rows(coverage):
    cells, errors, uncertainty = random_rows(400)
    kept = uncertainty.argsort().argsort() < 4 * coverage
    curve = (
        pd.DataFrame(
            abstention_curve([Attribute.from_cells(cells)], predicted(cells, errors), uncertainty)
        )
        .query("coverage == @coverage")
        .fillna({"group": "-1"})
        .astype({"group": int})
        .set_index("group")
    )
    by_group = [100 * errors[kept & (cells.groups == g)].mean() for g in range(3)]
    assert list(curve["risk"]) == pytest.approx([100 * errors[kept].mean(), *by_group])
    assert curve.loc[1, "accepted"] == pytest.approx(100 * kept[cells.groups == 1].mean())
    assert curve.loc[-1, ["worst_risk", "risk_gap"]].tolist() == pytest.approx(
        [max(by_group), np.ptp(by_group)]
    )
    reviewed = np.where(errors & kept, 1 - cells.labels, cells.labels)
    assert curve.loc[-1, "fairness"] == pytest.approx(
        fairness(cells.labels, reviewed, groups=cells.groups)
    )


def test_abstention_does_not_depend_on_row_order():
    cells, errors, uncertainty = random_rows(233, ties=True)
    order = np.random.default_rng(1).permutation(233)
    shuffled = abstention_curve(
        [Attribute.from_cells(cells[order])], predicted(cells, errors)[order], uncertainty[order]
    )
    ordered = abstention_curve([Attribute.from_cells(cells)], predicted(cells, errors), uncertainty)
    pd.testing.assert_frame_equal(pd.DataFrame(shuffled), pd.DataFrame(ordered))


@pytest.mark.parametrize("ties", [False, True])
def test_bootstrap_agrees_with_really_drawing_the_rows(ties):
    cells, errors, uncertainty = random_rows(200, ties)
    found = resample([Attribute.from_cells(cells)], errors, {"s": uncertainty}, draws=5)
    for draw, rows in enumerate(np.random.default_rng(0).integers(200, size=(5, 200))):
        area, accuracy = rc_auc(errors[rows], uncertainty[rows]), 100 - 100 * errors[rows].mean()
        assert found[DrawKey("rc_auc", "s")].low[draw] == pytest.approx(area)
        assert found[DrawKey("accuracy")].high[draw] == pytest.approx(accuracy)


def test_weighted_aurc_agrees_with_repeating_rows():
    _, errors, uncertainty = random_rows(3000, ties=True)
    times = np.random.default_rng(0).integers(4, size=3000) * (1 + errors)
    plain, weighted = weighted_aurc(errors, uncertainty, times, np.array([0, 1]))
    assert plain == pytest.approx(aurc(errors, uncertainty))
    assert weighted == pytest.approx(
        aurc(errors.repeat(times), uncertainty.repeat(times)), rel=1e-3
    )
