"""Each of our cells beside the published one."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.paper.datasets import against_published, published
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import mean_and_spread, method_titles, number, with_spread
from fairsure.results.gather import Results, select
from fairsure.store.files import Json

SETUPS = {"bert": "bert", "bertweet": "bertweet", "deepmoji_mlp": "mlp"}
GROUPS = {"Male": "male", "Female": "female"}


def our_cell(metric: str, row: str) -> Json:
    """Where in the long table a published cell's counterpart is."""
    cell: Json = dict.fromkeys(("score", "group", "label", "ood_set"))
    cell["metric"] = metric.lower().replace("-", "_")
    if metric == "TPR":
        group, _, label = row.partition(" ")
        return cell | {"group": GROUPS.get(group, group), "label": label.lower() or None}
    # "MC (SMP)" and "Baseline (SR)" name the score in brackets, "HUQ (SR + MD)" before them.
    return cell | {"score": re.sub(r"^(MC|Baseline) \(|\)$| \(.*", "", row).lower() or None}


def reproduction(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    rows, distances = [], []
    theirs = published("results").fillna({"row": ""})
    theirs = theirs.assign(
        setup=theirs["model"].map(SETUPS), debiasing=theirs["debiasing"].str.lower()
    )
    for panel in panels:
        ours = results.where("metrics", **panel.where)
        titles = method_titles(results, legend, panel)
        for cell in select(theirs, **panel.where, debiasing=list(titles)).itertuples():
            values: pd.Series = select(
                ours, debiasing=cell.debiasing, **our_cell(cell.metric, cell.row)
            )["value"]
            difference, spread = values.mean() - cell.mean, np.hypot(values.std(), cell.spread)
            distances.append(difference / spread if spread > 0 else np.nan)
            names = str(cell.table), f"{cell.metric} {cell.row}".strip(), titles[cell.debiasing]
            own = mean_and_spread(values.to_numpy(), panel.scope.seeds)
            changes = number(difference, signed=True), number(distances[-1], signed=True)
            rows.append([*names, own, with_spread(cell.mean, cell.spread), *changes])
    known = np.abs([d for d in distances if np.isfinite(d)])
    caption = (
        "Our results beside those published by Kuzmin et al. (2023). The last column is the "
        "difference divided by the root of the sum of the two squared spreads. "
        f"{np.sum(known <= 2)} of the {len(known)} cells that can be compared lie within 2."
    )
    columns = ["Table", "Row", "Method", "Ours", "Published", "Difference", "In spreads"]
    rows.sort(key=lambda row: int(row[0]))
    return Table(caption, columns, rows, stubs=3, alerts=list(_departures(results, legend, panels)))


def _departures(results: Results, legend: Legend, panels: list[Panel]) -> Iterator[str]:
    for setup, source in {panel.scope.setup: panel.scope.source for panel in panels}.items():
        if (cells := results.where("cells", setup=setup)).empty:
            continue
        if (departure := against_published(source, cells)).differs:
            yield f"{legend.setups[setup]}: {departure} Its cells are no like-for-like comparison."
