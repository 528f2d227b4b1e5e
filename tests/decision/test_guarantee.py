import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairsure.decision.choose import Entrant, recommend
from fairsure.decision.guarantee import Counts, candidate_thresholds

TARGET = 0.05


def true_risks(threshold, floor):
    """Uncertainty is uniform, and a row errs with chance floor + slope × uncertainty."""
    return floor + np.array([0.01, 0.03]) * min(threshold, 1) / 2


def draw(rng, size, floor):
    group, uncertainty = rng.integers(2, size=size), rng.random(size)
    errors = rng.random(size) < floor + np.array([0.01, 0.03])[group] * uncertainty
    return uncertainty, errors, group


@pytest.mark.parametrize(
    ("floor", "size", "accepts"), [(0.036, 40_000, True), (0.0495, 4000, False), (0.01, 3000, True)]
)
def test_the_guarantee_holds_in_a_thousand_draws(floor, size, accepts):
    rng, broken, coverage = np.random.default_rng(0), 0, []
    for _ in range(1000):
        thresholds = candidate_thresholds(rng.random(200))
        uncertainty, errors, group = draw(rng, size, floor)
        best = Counts.of(thresholds, uncertainty, errors, [group == 0, group == 1]).best_passing(
            TARGET, 0.95
        )
        coverage.append(0 if best is None else thresholds[best])
        broken += best is not None and true_risks(thresholds[best], floor).max() > TARGET
    assert broken <= 50
    assert (np.mean(coverage) > 0.2) == accepts


def test_the_p_value_is_the_worst_groups_exact_binomial_tail():
    counts = Counts(np.array([[200, 100], [300, 0]]), np.array([[2, 1], [0, 0]]), 300)
    worst = stats.binomtest(1, 100, TARGET, alternative="less").pvalue
    assert counts.p_values(TARGET) == pytest.approx([worst, 1])


def test_the_level_is_shared_between_the_thresholds():
    # With no errors, 0.95ⁿ must reach 0.05 / 20, which takes 117 rows.
    for rows, expected in ((116, None), (117, 19)):
        assert (
            Counts(np.full((20, 1), rows), np.zeros((20, 1), int), rows).best_passing(TARGET, 0.95)
            == expected
        )


def scored(size, floor, seed):
    uncertainty, errors, group = draw(np.random.default_rng(seed), size, floor)
    label = np.arange(size) % 2
    columns = {"label": label, "prediction": label ^ errors, "group": group}
    return pd.DataFrame(
        {k: pd.Categorical.from_codes(v, ["x", "y"]) for k, v in columns.items()}
    ).assign(uncertainty_sr=uncertainty)


def test_only_the_chosen_models_calibration_rows_are_read_and_only_after_the_choice():
    reads = []

    def entrant(name, floor):
        return Entrant(
            name, 1, lambda split: reads.append((name, split)) or scored(4000, floor, len(split))
        )

    decision = recommend([entrant("weak", 0.2), entrant("good", 0.005)], ["sr"], TARGET, 0.95, 4000)
    assert (decision["debiasing"], decision["state"]) == ("good", "met")
    assert (
        [read for read in reads if read[1] != "validation"]
        == reads[-2:]
        == [("good", "calibration"), ("good", "test")]
    )


def test_too_few_rows_are_told_from_an_impossible_target():
    def decide(floor, rows):
        entrant = Entrant(
            "m",
            1,
            lambda split: scored(rows if split == "calibration" else 5000, floor, len(split)),
        )
        return recommend([entrant], ["sr"], TARGET, 0.95, rows)

    few = decide(0.005, 100)
    assert (few["state"], few["threshold"]) == ("unmet", None) and 200 < few["rows_needed"] < 3000
    assert decide(0.005, 3 * few["rows_needed"])["state"] == "met"
    assert decide(0.3, 100)["rows_needed"] is None
