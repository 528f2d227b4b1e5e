"""Compare models and curves in the ways that the report's tables, figures and page all share.

This file uses these terms:

- `Results` holds data frames by name, and `results.where(name, column=value)` selects rows of one.
  A value of None selects the rows in which the column is empty. The frame "metrics" has a row for
  each measured value. Its `group`, `attribute` and `score` (the name of the uncertainty score that
  was measured) are empty where they do not apply. `results[name]` is a whole frame.
- A *study* is one run of the pipeline, and a *setup* is one data set with one model in it.
- A *method* is a debiasing method, named in the column `debiasing`. *Standard* is no debiasing.
- An *attribute* is one way to divide the rows into groups, such as sex.
- `eval_split` names the test set: "imbalanced" as given, or "balanced" to equal group sizes.
- The *baseline* is an ordinary classifier with no debiasing, to compare the methods with. The frame
  "baseline" has its display name (`model`) and its metrics, for each setup and test set.
- *Fairness* is 100 when each class has the same true-positive rate in all groups of people.
- A `Note` is a warning for the report. `Tags` say what it is about, and their `note` makes one from
  its kind and its text.
- The *coverage* is the percent of rows that the model decides. It abstains on the least certain.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.common.notes import Note, Tags
from fairsure.results.gather import Results

HIGHER_IS_BETTER = {"accuracy", "fairness"}  # for the other compared metrics, lower is better
MIN_GAP_GROWTH_POINTS = 1.0  # a gap that widens by fewer percentage points is not reported
MIN_BASELINE_LEAD_POINTS = 0.5  # the baseline's lead in accuracy that earns a warning
MIN_COVERAGE_PERCENT = 50  # below this, groups have too few decided rows to be compared
MIN_INLIERS = 4  # the fewest values against which another can be called an outlier
OUTLIER_MARGIN = 0.3  # the room left beside an outlier, as a share of the other values' range


def interval_verdict(metric: str, low: float, high: float) -> str:
    """Judge a confidence interval for a difference in a metric, such as a method minus Standard.

    The result is "better" or "worse", "tie" if it holds 0, or "cannot tell" if it is missing.
    """
    if math.isnan(low):
        return "cannot tell"
    if low <= 0 <= high:
        return "tie"
    is_higher = low > 0
    return "better" if is_higher == (metric in HIGHER_IS_BETTER) else "worse"


def coverage_of_widest_gap(curve: pd.DataFrame) -> int | None:
    """Return the coverage at which abstention most widens the gap in error rate between groups.

    Only coverages that lower the overall error rate count. `curve` is indexed by rising coverage.
    Its `risk` is the percent of errors among decided rows, and its `risk_gap` is the difference in
    that between the worst and the best group. Both are compared with full coverage. The result is
    None if the gap never widens by `MIN_GAP_GROWTH_POINTS`. This describes the test set, and is no
    significance test.
    """
    without_abstention = curve.loc[100]
    candidates = curve.loc[MIN_COVERAGE_PERCENT:]
    lowers_risk = candidates["risk"] < without_abstention["risk"]
    gap_growth = (candidates["risk_gap"] - without_abstention["risk_gap"])[lowers_risk]
    return int(gap_growth.idxmax()) if (gap_growth >= MIN_GAP_GROWTH_POINTS).any() else None


def positive_from(values: pd.Series) -> int | None:
    """Return the first index label from which all values to the end are above 0, if any."""
    stays_positive = (values > 0)[::-1].cummin()  # runs from the last value to the first
    return int(stays_positive.index[stays_positive][-1]) if stays_positive.any() else None


def has_many_groups(results: Results, setup: str) -> bool:
    """Return whether the setup has more than two groups, counted over all its attributes.

    Groups that are too small to be compared count too. Two attributes with two groups each make
    four.
    """
    # Every group has a row for the metric "counted", which says if it is large enough to compare.
    groups = results.where("metrics", setup=setup, metric="counted")[["attribute", "group"]]
    return len(groups.drop_duplicates()) > 2


def with_baselines(results: Results, learners: dict[str, list[str]]) -> Results:
    """Return the results with more rows in the frame "baseline", taken from trained models.

    `learners` maps a setup to [name, display title] of the classifier that is to be its baseline,
    such as gradient-boosted trees. That classifier's results with no debiasing are in "metrics",
    with its name in the column `debiasing`. They are averaged over seeds. The area under the
    risk–coverage curve ("aurc") is that of the uncertainty score "sr" (softmax response), which is
    1 − the top probability.
    """
    baseline_frames = [results["baseline"]]
    for setup, (name, title) in learners.items():
        metrics = results.where("metrics", setup=setup, debiasing=name, attribute=None, group=None)
        metrics = metrics[metrics["score"].isna() | (metrics["score"] == "sr")]
        means = metrics.pivot_table("value", index=["setup", "eval_split"], columns="metric")
        means = means.reindex(columns=["accuracy", "fairness", "aurc"])
        means = means.sort_index(ascending=False)  # puts "imbalanced" before "balanced"
        baseline_frames.append(means.reset_index().assign(model=title))
    baselines = pd.concat(baseline_frames, ignore_index=True)
    return replace(results, frames=results.frames | {"baseline": baselines})


def beaten_by_baseline(results: Results) -> Iterator[Note]:
    """Yield a warning for each setup whose baseline is more accurate than all its methods.

    The baseline must lead by at least `MIN_BASELINE_LEAD_POINTS` percentage points. Each setup is
    judged on the first test set that its baseline has, by the methods' means over seeds. The
    warning is a `Note` of the kind "baseline", tagged with that setup and test set.
    """
    noun = "setup" if results["metrics"]["setup"].nunique() > 1 else "study"
    for baseline in results["baseline"].drop_duplicates("setup").itertuples():
        test_set = {"setup": baseline.setup, "eval_split": baseline.eval_split}
        accuracies = results.where("metrics", **test_set, metric="accuracy", score=None)
        best_accuracy = accuracies.groupby("debiasing")["value"].mean().max()
        if baseline.accuracy - best_accuracy >= MIN_BASELINE_LEAD_POINTS:
            text = (
                f"A plain baseline beats all of this {noun}'s models. {baseline.model}, with no "
                f"debiasing, gets {baseline.accuracy:.1f}% right, and the best of them "
                f"{best_accuracy:.1f}%."
            )
            yield Tags(**test_set).note("baseline", text)


def pareto_front(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return a mask of the Pareto-optimal points, where a low cost and a high gain are better."""
    # Entry [i, j] compares point i with point j.
    is_no_worse = (costs[:, None] <= costs) & (gains[:, None] >= gains)
    is_better_on_one_axis = (costs[:, None] < costs) | (gains[:, None] > gains)
    dominates = is_no_worse & is_better_on_one_axis
    return dominates.sum(axis=0) == 0


def range_without_outliers(values: np.ndarray, outlier_factor: float = 5) -> tuple[float, float]:
    """Return axis limits for the finite values that leave out at most one outlier at each end.

    A value is an outlier if its distance from the others is more than `outlier_factor` times their
    range. A margin is left on its side. With no finite values the limits are 0 and 1.
    """
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return 0.0, 1.0
    for n_dropped_low, n_dropped_high in ((1, 1), (1, 0), (0, 1)):
        inliers = ordered[n_dropped_low : len(ordered) - n_dropped_high]
        if len(inliers) < MIN_INLIERS:
            continue
        span = np.ptp(inliers)
        low, high = inliers[0], inliers[-1]
        distances = []
        if n_dropped_low:
            distances.append(low - ordered[0])
        if n_dropped_high:
            distances.append(ordered[-1] - high)
        if span > 0 and min(distances) > outlier_factor * span:
            margin = OUTLIER_MARGIN * span
            return low - margin * n_dropped_low, high + margin * n_dropped_high
    return ordered[0], ordered[-1]
