import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairsure.report import findings
from fairsure.report.views import Legend, SetupScope
from fairsure.results.gather import Results

METHODS, SPLITS = ["standard", "bteo", "adv", "btj"], ["imbalanced", "balanced"]
# By method, a world in which all six findings are true, and one in which none is.
TRUE = {
    "accuracy": [90, 89, 89, 89],
    "fairness": [80, 95, 88, 95],
    "later_fairness": [99, 96, 96, 96],
    "imbalanced": [100, 120, 180, 120],
    "balanced": [100, 70, 90, 70],
    "sr_cost": 1.2,
    "sr": [90, 80, 80, 80],
    "ddu": [95, 95, 95, 95],
}
FALSE = TRUE | {
    "fairness": [80, 85, 95, 85],
    "later_fairness": [90, 92, 99, 92],
    "imbalanced": [100, 95, 60, 95],
    "balanced": [100, 180, 110, 180],
    "sr_cost": 0.9,
    "sr": [90, 95, 95, 95],
}


def verdicts(world, seeds=5, noise=0.001, source="bios"):
    rng, metrics, curves = np.random.default_rng(0), [], []
    for split in SPLITS:
        for m, method in enumerate(METHODS):
            for seed in range(seeds):
                run = {"setup": "s", "eval_split": split, "debiasing": method, "seed": seed}
                values = {(name, None): world[name][m] for name in ("accuracy", "fairness")}
                values |= {
                    ("rc_auc", "huq"): world[split][m],
                    ("rc_auc", "sr"): world[split][m] * world["sr_cost"],
                }
                values |= {("roc_auc", score): world[score][m] for score in ("sr", "ddu")}
                metrics += [
                    run | {"metric": k, "score": s, "value": v * rng.normal(1, noise)}
                    for (k, s), v in values.items()
                ]
                for coverage in range(50, 101, 10):
                    fairness = world["fairness" if coverage == 100 else "later_fairness"][m]
                    curves.append(
                        run
                        | {
                            "score": "huq",
                            "coverage": coverage,
                            "fairness": fairness * rng.normal(1, noise),
                        }
                    )
    results = Results.of(
        {"metrics": [pd.DataFrame(metrics)], "curves": [pd.DataFrame(curves)]}, {}, []
    )
    scope = SetupScope(
        "s",
        source,
        SPLITS,
        METHODS,
        ["sr", "ddu", "huq"],
        ["sr", "ddu"],
        seeds,
        False,
        False,
        False,
    )
    return [verdict for _, verdict, _ in findings.judge(results, scope, Legend({}, {}, {}, True))]


def test_clear_worlds_get_clear_verdicts():
    assert set(verdicts(TRUE)) == {"holds"}
    assert set(verdicts(FALSE)) == {"does not hold"}


def test_one_seed_or_much_noise_cannot_tell():
    assert (
        set(verdicts(TRUE, seeds=1)) == set(verdicts(TRUE, seeds=2, noise=0.3)) == {"cannot tell"}
    )


def test_on_moji_huq_is_expected_to_gain_little():
    assert verdicts(TRUE, source="moji")[-1] == "does not hold"
    assert verdicts(TRUE | {"sr_cost": 1.01}, source="moji")[-1] == "holds"


def test_intervals_agree_with_scipy():
    differences = pd.Series([1.0, 2.5, 0.3, 1.9])
    found = findings.SeedInterval.from_differences(differences, comparisons=5)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(differences, 0).confidence_interval(0.99)
    )


def test_an_interval_that_rules_nothing_out_is_not_printed():
    assert str(findings.SeedInterval(-92, -17572, 17388)) == "−92.0 (too few seeds)"
    assert str(findings.SeedInterval(150, 40, 260)) == "+150.0 [+40.0, +260.0]"
