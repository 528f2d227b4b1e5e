"""One model's results by group and by cell, read back from the long table."""

from dataclasses import dataclass

import pandas as pd

from fairsure.data.census import with_titles
from fairsure.decision.record import decision_of
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import DAGGER, run_name, with_interval
from fairsure.results.gather import Results, select

LEVEL = 0.05


@dataclass(frozen=True)
class Shown:
    """A single model. Exact intervals count rows, so they are no means over seeds."""

    method: str
    name: str
    metrics: pd.DataFrame

    def wide(self, score: str | None = None, suffix: str = "") -> pd.DataFrame:
        """A row per group and class, either of which is "" for all. Columns are as in `rate`."""
        own = self.metrics[self.metrics["score"].isna() & self.metrics["group"].notna()]
        rows = select(self.metrics, score=score, ood_set=None)
        rows = rows[
            rows["metric"].str.endswith(suffix) & (rows["group"].notna() | rows["attribute"].isna())
        ]
        rows = rows.assign(metric=rows["metric"].str.removesuffix(suffix).replace("recall", "tpr"))
        keys = ["attribute", "group", "label"]
        found = rows.fillna(dict.fromkeys(keys, "")).set_index([*keys, "metric"])
        table = found[["value", "low", "high"]].unstack("metric")
        table.columns = [
            metric if part == "value" else f"{metric}_{part}" for part, metric in table
        ]
        groups = with_titles(select(own, metric="counted"))[
            ["attribute", "group", "title", "value"]
        ]
        table = table.drop(columns="counted", errors="ignore").reset_index()
        table = table.merge(groups.rename(columns={"value": "counted"}), "left")
        return table.fillna({"title": "All rows", "counted": 1}).dropna(subset="rows")


def shown_models(results: Results, legend: Legend, panel: Panel) -> list[Shown]:
    """Each method's first seed, or the recommended one, which comes first."""
    metrics, chosen = (
        results.where("metrics", **panel.where),
        decision_of(results, panel.scope.setup),
    )
    flagged, found = results.flagged(**panel.where), []
    for method in sorted(panel.scope.methods, key=lambda name: name != chosen.debiasing):
        own = select(metrics, debiasing=method)
        if (seeds := select(own, metric="accuracy", score=None)["seed"]).empty:
            continue
        seed = chosen.seed if method == chosen.debiasing else seeds.min()
        seed = None if pd.isna(seed) else seed
        name = run_name(method, seed, legend) + DAGGER * (method in flagged)
        found.append(Shown(method, name, select(own, seed=seed)))
    return found


def rate(row: pd.Series, metric: str) -> str:
    """A rate in percent with its interval."""
    return with_interval(*(row.get(metric + part, float("nan")) for part in ("", "_low", "_high")))


def gap_verdicts(wide: pd.DataFrame) -> pd.Series:
    """For each cell, how its TPR stands to that of the other groups of its attribute."""
    p_values = wide.get("tpr_p_value", pd.Series(index=wide.index, dtype=float))
    compared = wide[p_values.notna()].groupby(["attribute", "label"])
    pooled = 100 * compared["true_positives"].transform("sum") / compared["rows"].transform("sum")
    lower = wide["tpr"] < pooled.reindex(wide.index)
    verdicts = lower.map({True: "lower", False: "higher"}).where(
        p_values <= LEVEL, "could be chance"
    )
    too_few = (wide["counted"] == 0) | (wide["compared"] == 0)
    return verdicts.where(p_values.notna(), "").mask(too_few, "too few rows")
