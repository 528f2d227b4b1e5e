"""Single models' results by group and by cell, read back from the long table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.decision.record import decision_of
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import DAGGER, run_name, with_interval
from fairsure.results.gather import Results, select
from fairsure.store.files import Json

LEVEL = 0.05
KEYS = ["debiasing", "attribute", "group", "label"]


@dataclass(frozen=True)
class ShownModels:
    """One model of each method. Exact intervals count rows, so they are no means over seeds."""

    names: dict[str, str]  # by method
    metrics: pd.DataFrame

    def wide(self, score: str | None = None, suffix: str = "") -> pd.DataFrame:
        """A row per model, group and class; "" stands for all. Columns are as in `rate`."""
        rows = select(self.metrics, score=score, ood_set=None)
        rows = rows[
            rows["metric"].str.endswith(suffix) & (rows["group"].notna() | rows["attribute"].isna())
        ]
        if rows.empty:
            return pd.DataFrame(columns=KEYS)
        rows = rows.assign(metric=rows["metric"].str.removesuffix(suffix).replace("recall", "tpr"))
        found = rows.fillna(dict.fromkeys(KEYS, "")).set_index([*KEYS, "metric"])
        table = found[["value", "low", "high"]].unstack("metric")
        table.columns = [
            metric if part == "value" else f"{metric}_{part}" for part, metric in table
        ]
        groups = with_titles(select(self.metrics, metric="counted", score=None))
        groups = groups[[*KEYS[:3], "title", "value"]].rename(columns={"value": "counted"})
        table = table.drop(columns="counted", errors="ignore").reset_index().merge(groups, "left")
        table = table.fillna({"title": "All rows", "counted": 1}).dropna(subset="rows")
        places = {method: place for place, method in enumerate(self.names)}
        return table.sort_values("debiasing", key=lambda names: names.map(places), kind="stable")


def shown_models(
    results: Results, legend: Legend, panel: Panel, lead: tuple[str, int | None] | None = None
) -> ShownModels:
    """Each method's first seed, or the chosen one. The `lead`, or else the chosen, comes first."""
    metrics = results.where("metrics", **panel.where)
    chosen, flagged = decision_of(results, panel.scope.setup), results.flagged(**panel.where)
    seeds = select(metrics, metric="accuracy", score=None).groupby("debiasing")["seed"].min()
    lead = lead or (chosen.debiasing, chosen.seed)
    for method, seed in [(chosen.debiasing, chosen.seed), lead]:
        if method in seeds:
            seeds[method] = seed
    names = {
        method: run_name(method, None if pd.isna(seeds[method]) else seeds[method], legend)
        + DAGGER * (method in flagged)
        for method in sorted(panel.scope.methods, key=lambda name: name != lead[0])
        if method in seeds
    }
    return ShownModels(names, metrics.merge(seeds.reset_index()))


def rate(row: Json, metric: str) -> str:
    """A rate in percent with its interval."""
    return with_interval(*(row.get(metric + part, float("nan")) for part in ("", "_low", "_high")))


def gap_verdicts(wide: pd.DataFrame) -> pd.Series:
    """For each cell, how its TPR stands to that of the other groups of its attribute."""
    p_values = wide.get("tpr_p_value", pd.Series(index=wide.index, dtype=float))
    compared = wide[p_values.notna()].groupby(["debiasing", "attribute", "label"])
    pooled = 100 * compared["true_positives"].transform("sum") / compared["rows"].transform("sum")
    lower = wide["tpr"] < pooled.reindex(wide.index)
    verdicts = lower.map({True: "lower", False: "higher"}).where(
        p_values <= LEVEL, "could be chance"
    )
    too_few = (wide["counted"] == 0) | (wide["compared"] == 0)
    return verdicts.where(p_values.notna(), "").mask(too_few, "too few rows")


def rates_by_attribute(cells: pd.DataFrame, rates: np.ndarray) -> Iterator[np.ndarray]:
    """Arrange rates of … × cells as … × classes × groups. A cell that is not compared has NaN."""
    rates = np.where(cells["compared"].to_numpy(bool), rates, np.nan)
    for places in cells.groupby("attribute").indices.values():
        labels, groups = (pd.factorize(cells[name].iloc[places])[0] for name in ("label", "group"))
        table = np.full((*rates.shape[:-1], labels.max() + 1, groups.max() + 1), np.nan)
        table[..., labels, groups] = rates[..., places]
        yield table
