"""Reads single models' results by group and by cell from the long table of metrics.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class in one
group. The long table has one row for each value, with its 95% interval in "low" and "high". Its
column "debiasing" names the debiasing method (or an existing model whose predictions the user
supplied), "label" the class, and "score" the uncertainty score. "ood_set" names an
out-of-distribution data set, and the metric "rows" counts test rows. Two of its metrics are flags:
"counted" is 0 for a group, and "compared" is 0 for a cell, that has too few rows to be compared
with others. Its rates, such as the true-positive rate (TPR), are in percent. `select` keeps the
rows with given values, where None asks for an empty one. So `score=None` selects the metrics that
need no uncertainty score.

`results.where("metrics", column=value)` selects rows of that table. A *run* is one method with one
seed. The `Legend` holds display names. `Json` is a dictionary with string keys.
"""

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

SIGNIFICANCE_LEVEL = 0.05
GROUP_KEYS = ["debiasing", "attribute", "group"]  # these columns identify one group of one model
KEYS = [*GROUP_KEYS, "label"]  # and these identify one cell of one model


@dataclass(frozen=True)
class ShownModels:
    """The one trained model of each method whose results by cell are shown.

    An exact binomial interval needs one model's counts of rows, so seeds are not averaged.
    """

    names: dict[str, str]  # each model's display name by method, in the order of display
    metrics: pd.DataFrame  # these models' rows of the long table

    def wide(self, score: str | None = None, suffix: str = "") -> pd.DataFrame:
        """Pivot the metrics into a table with one row for each model, group and class.

        An empty string as the group or class stands for all of them together. Each metric has
        three columns, as in "tpr", "tpr_low" and "tpr_high". The column "title" is the group's
        display name. Give a `score` and a `suffix` such as "_at_80" for the metrics of the 80% of
        rows that are most certain by that score.
        """
        rows = select(self.metrics, score=score, ood_set=None)  # no out-of-distribution results
        # A row with an attribute but no group compares its groups, and is not wanted here.
        is_group_or_overall = rows["group"].notna() | rows["attribute"].isna()
        rows = rows[rows["metric"].str.endswith(suffix) & is_group_or_overall]
        if rows.empty:
            return pd.DataFrame(columns=KEYS)
        # The long table calls a class's TPR over all groups "recall".
        rows = rows.assign(metric=rows["metric"].str.removesuffix(suffix).replace("recall", "tpr"))
        indexed = rows.fillna(dict.fromkeys(KEYS, "")).set_index([*KEYS, "metric"])
        table = indexed[["value", "low", "high"]].unstack("metric")
        table.columns = [
            metric if statistic == "value" else f"{metric}_{statistic}"
            for statistic, metric in table.columns
        ]
        table = self._add_group_columns(table).dropna(subset="rows")
        positions = {method: position for position, method in enumerate(self.names)}
        return table.sort_values(
            "debiasing", key=lambda column: column.map(positions), kind="stable"
        )

    def _add_group_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add to each row its group's display name ("title") and its group's flag "counted".

        `with_titles` makes those names, such as "sex: female".
        """
        groups = with_titles(select(self.metrics, metric="counted", score=None))
        groups = groups[[*GROUP_KEYS, "title", "value"]].rename(columns={"value": "counted"})
        table = table.drop(columns="counted", errors="ignore").reset_index().merge(groups, "left")
        return table.fillna({"title": "All rows", "counted": 1})


def shown_models(
    results: Results,
    legend: Legend,
    panel: Panel,
    first_run: tuple[str, int | None] | None = None,
) -> ShownModels:
    """Pick one seed of each method to show, for the data set and test set that `panel` names.

    `first_run` is the method and seed to list first. By default it is the run that fairsure chose
    for deployment. The methods of those two runs show those seeds, and the others their lowest
    seed. A model that the user supplied may have no seed. A method with a run that diverged or
    predicts only one class gets a dagger after its name. `results.flagged` gives those methods.
    `panel.where` has the column values that select its results, and `panel.scope` has its `methods`
    and the name of its `setup` (data set and model). `decision_of` reads which run that setup
    chose, and `run_name` gives a name such as "<method> seed 1".
    """
    metrics = results.where("metrics", **panel.where)
    decision = decision_of(results, panel.scope.setup)
    unsound_methods = results.flagged(**panel.where)  # those that get the dagger
    chosen_run = (decision.debiasing, decision.seed)
    if first_run is None:
        first_run = chosen_run
    seeds = select(metrics, metric="accuracy", score=None).groupby("debiasing")["seed"].min()
    for method, seed in [chosen_run, first_run]:
        if method in seeds:
            seeds[method] = seed
    first_method = first_run[0]
    names = {}
    for method in sorted(panel.scope.methods, key=lambda name: name != first_method):
        if method in seeds:
            seed = None if pd.isna(seeds[method]) else seeds[method]
            mark = DAGGER if method in unsound_methods else ""
            names[method] = run_name(method, seed, legend) + mark
    return ShownModels(names=names, metrics=metrics.merge(seeds.reset_index()))


def rate(row: Json, metric: str) -> str:
    """Format one rate of a row of `ShownModels.wide`, in percent and with its interval.

    The text has the form "value [low, high]".
    """
    return with_interval(
        row.get(metric, np.nan), row.get(f"{metric}_low", np.nan), row.get(f"{metric}_high", np.nan)
    )


def gap_verdicts(wide: pd.DataFrame) -> pd.Series:
    """Say for each row of `ShownModels.wide` how its TPR compares with the other groups' TPR.

    A cell is "lower" or "higher" than the rest of its class, within its attribute, if its stored
    p-value is significant. That p-value is from Fisher's exact test, with Holm's correction for
    the number of cells. The other verdicts are "could be chance", "too few rows", and an empty
    string for a row that was not tested.
    """
    p_values = wide.get("tpr_p_value", pd.Series(index=wide.index, dtype=float))
    by_class = wide[p_values.notna()].groupby(["debiasing", "attribute", "label"])
    class_tpr = (
        100 * by_class["true_positives"].transform("sum") / by_class["rows"].transform("sum")
    )
    is_lower = wide["tpr"] < class_tpr.reindex(wide.index)
    directions = is_lower.map({True: "lower", False: "higher"})
    verdicts = directions.where(p_values <= SIGNIFICANCE_LEVEL, "could be chance")
    has_too_few_rows = (wide["counted"] == 0) | (wide["compared"] == 0)
    return verdicts.where(p_values.notna(), "").mask(has_too_few_rows, "too few rows")


def rates_by_attribute(cells: pd.DataFrame, rates: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each attribute's rates as an array of … × classes × groups.

    `cells` has a row for each cell, with its "attribute", "group", "label" and "compared". The last
    axis of `rates` has an entry for each row of `cells`, and any axes before it are kept. A cell
    that is absent, or has too few rows to be compared, gets NaN.
    """
    rates = np.where(cells["compared"].to_numpy(bool), rates, np.nan)
    for positions in cells.groupby("attribute").indices.values():
        class_codes, _ = pd.factorize(cells["label"].iloc[positions])
        group_codes, _ = pd.factorize(cells["group"].iloc[positions])
        shape = (*rates.shape[:-1], class_codes.max() + 1, group_codes.max() + 1)
        attribute_rates = np.full(shape, np.nan)
        attribute_rates[..., class_codes, group_codes] = rates[..., positions]
        yield attribute_rates
