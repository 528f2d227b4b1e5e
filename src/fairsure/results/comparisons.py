"""Verdicts that the tables, the figures and the page share."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fairsure.common.notes import Note, Tags
from fairsure.results.gather import Results

HIGHER_IS_BETTER = {"accuracy", "fairness"}
WIDER_BY = 1.0  # percentage points; less is not worth a flag
BEATEN_BY = 0.5  # points of accuracy
LEAST_COVERAGE = 50  # below this, groups have too few accepted rows to compare


def interval_verdict(metric: str, low: float, high: float) -> str:
    """What an interval around "method minus Standard" shows."""
    if math.isnan(low):
        return "cannot tell"
    if low <= 0 <= high:
        return "tie"
    return "better" if (low > 0) == (metric in HIGHER_IS_BETTER) else "worse"


def coverage_of_widest_gap(curve: pd.DataFrame) -> int | None:
    """The coverage at which abstention most widens the gap while it lowers the overall error."""
    full, part = curve.loc[100], curve.loc[LEAST_COVERAGE:]
    growth = (part["risk_gap"] - full["risk_gap"])[part["risk"] < full["risk"]]
    return int(growth.idxmax()) if (growth >= WIDER_BY).any() else None


def positive_from(gain: pd.Series) -> int | None:
    """The first point of the index from which the gain stays above 0."""
    ahead = (gain > 0)[::-1].cummin()
    return int(ahead.index[ahead][-1]) if ahead.any() else None


def has_many_groups(results: Results, setup: str) -> bool:
    groups = results.where("metrics", setup=setup, metric="counted")[["attribute", "group"]]
    return len(groups.drop_duplicates()) > 2


def with_baselines(results: Results, learners: dict[str, list[str]]) -> Results:
    """Add each setup's baseline: the mean of a learner's plain runs, given by name and title."""
    parts = [results["baseline"]]
    for setup, (name, title) in learners.items():
        own = results.where("metrics", setup=setup, debiasing=name, attribute=None, group=None)
        own = own[own["score"].isna() | (own["score"] == "sr")]
        means = own.pivot_table("value", ["setup", "eval_split"], "metric")
        means = means.reindex(columns=["accuracy", "fairness", "aurc"]).sort_index(ascending=False)
        parts.append(means.reset_index().assign(model=title))
    baselines = pd.concat(parts, ignore_index=True)
    return replace(results, frames=results.frames | {"baseline": baselines})


def beaten_by_baseline(results: Results) -> Iterator[Note]:
    """A warning for each setup whose plain baseline is more accurate than all its methods."""
    whose = "setup" if results["metrics"]["setup"].nunique() > 1 else "study"
    for plain in results["baseline"].drop_duplicates("setup").itertuples():
        where = {"setup": plain.setup, "eval_split": plain.eval_split}
        ours = results.where("metrics", **where, metric="accuracy", score=None)
        best = ours.groupby("debiasing")["value"].mean().max()
        if plain.accuracy - best >= BEATEN_BY:
            text = (
                f"A plain baseline beats all of this {whose}'s models. {plain.model}, with no "
                f"debiasing, gets {plain.accuracy:.1f}% right, and the best of them {best:.1f}%."
            )
            yield Tags(**where).note("baseline", text)


def pareto_front(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Mark the points that no other beats on one axis without losing on the other."""
    no_worse = (costs[:, None] <= costs) & (gains[:, None] >= gains)
    better = (costs[:, None] < costs) | (gains[:, None] > gains)
    return (no_worse & better).sum(axis=0) == 0


def range_without_outliers(values: np.ndarray, times: float = 5) -> tuple[float, float]:
    """The range of the values, less one at either end that is so many `times` the rest's away."""
    ordered = np.sort(values[np.isfinite(values)])
    if not len(ordered):
        return 0.0, 1.0
    for low, high in ((1, 1), (1, 0), (0, 1)):  # how many to leave out at each end
        rest = ordered[low : len(ordered) - high]
        if len(rest) >= 4 and (span := np.ptp(rest)):
            gaps = [rest[0] - ordered[0]] * low + [ordered[-1] - rest[-1]] * high
            if min(gaps) > times * span:
                return rest[0] - 0.3 * span * low, rest[-1] + 0.3 * span * high
    return ordered[0], ordered[-1]
