import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from support import cells_with

from fairsure.metrics import dto, fairness, parity
from fairsure.metrics.calibration import ece
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.selection import Performance, balanced_dto, has_collapsed, selection_costs


def test_fairness_worked_out_on_paper():
    # TPRs: class x 1 and 1/2, class y 1 and 1. So β = (1/2, 0) and δ = √(1/8).
    found = fairness(list("xxxxyy"), list("xxxyyy"), groups=list("aabbab"))
    assert found == pytest.approx(100 * (1 - 8**-0.5))


def test_three_groups_deviate_from_their_mean_not_the_pooled_rate():
    # TPRs 1, 0, 0 have mean 1/3, so β = 4/3, whatever the groups' sizes.
    assert fairness([0] * 5, [0, 0, 0, 1, 1], groups=[0, 0, 0, 1, 2]) == pytest.approx(-100 / 3)


def test_an_empty_cell_is_left_out_and_reported():
    with pytest.warns(UserWarning, match="y / b"):
        assert fairness(list("xxxy"), list("xxyy"), groups=list("abba")) == pytest.approx(50)


def test_columns_are_taken_by_position_and_may_have_any_type():
    labels = pd.Series([True, True, False, False], index=[9, 3, 1, 0], dtype="category")
    assert fairness(
        labels, np.array([1, 0, 0, 0]), groups=[("a", 1), 2, ("a", 1), 2]
    ) == pytest.approx(100 * (1 - 0.5**0.5))


@pytest.mark.parametrize(
    ("true", "predicted"), [([0, 1], ["0", "1"]), ([0, None], [0, 1]), ([0], [0, 1])]
)
def test_mismatched_input_is_refused(true, predicted):
    with pytest.raises(ValueError):
        fairness(true, predicted, groups=["a", "b"])


@pytest.mark.parametrize("classes", [2, 5])
def test_two_group_fairness_agrees_with_fairlib(fairlib, classes):
    rng = np.random.default_rng(classes)
    true, groups = rng.integers(classes, size=500), rng.integers(2, size=500)
    predicted = np.where(
        rng.random(500) < 0.6 + 0.2 * groups, true, rng.integers(classes, size=500)
    )
    theirs, _ = fairlib.evaluators.gap_eval_scores(predicted, true, groups)
    assert fairness(true, predicted, groups=groups) == pytest.approx(
        100 * (1 - theirs["TPR_GAP"]), abs=1e-3
    )


def test_dto_is_a_distance():
    assert dto(97, 96) == pytest.approx(5)


def test_balanced_dto_divides_by_the_maxima_of_sound_candidates():
    candidates = [
        Performance(80, 45, False),
        Performance(60, 90, False),
        Performance(50, 100, True),
    ]
    assert balanced_dto(candidates) == pytest.approx([50, 25, np.inf])


def test_negative_fairness_keeps_its_order():
    assert balanced_dto([Performance(80, -40, False), Performance(80, -10, False)]).argmin() == 1


@pytest.mark.parametrize("criterion", ["balanced_dto", "loss", "accuracy"])
def test_a_collapsed_model_never_wins(criterion):
    assert (
        selection_costs(
            [Performance(95, 100, True, 0.1), Performance(60, 50, False, 2)], criterion
        ).argmin()
        == 1
    )


def test_collapse_is_judged_against_how_rare_the_other_classes_are():
    labels = np.r_[np.zeros(990, int), np.ones(10, int)]
    assert has_collapsed(labels, np.zeros(1000, int))
    assert not has_collapsed(labels, np.r_[np.zeros(995, int), np.ones(5, int)])


def test_gaps_agree_with_fairlearn():
    rng = np.random.default_rng(0)
    true, predicted, groups = rng.integers([[2], [2], [3]], size=(3, 400))
    cells, given = Cells(true, groups, 2, 3), {"sensitive_features": groups}
    assert parity.equalised_odds_gap(Attribute.from_cells(cells), predicted) == pytest.approx(
        100 * equalized_odds_difference(true, predicted, **given)
    )
    assert parity.demographic_parity_gap(Attribute.from_cells(cells), predicted) == pytest.approx(
        100 * demographic_parity_difference(true, predicted, **given)
    )


def test_gaps_skip_empty_cells():
    cells = cells_with([[4, 4], [4, 0]])
    assert parity.equalised_odds_gap(Attribute.from_cells(cells), cells.labels) == 0


def test_calibration_error_worked_out_on_paper():
    # Two rows at 0.9, one right: off by 0.4. Two at 0.62, both right: off by 0.38.
    assert ece(
        np.array([True, False, False, False]), np.array([0.9, 0.9, 0.62, 0.62])
    ) == pytest.approx(39)
