"""Build the table that sets each of our results beside the one that Kuzmin et al. (2023) published.

A `Panel` is one test set of one *setup* (a data set with a model). Its `where` selects its results,
and its `scope` has the setup's name, the name of its data set (`source`) and its number of seeds.
The `Legend` gives display names. Our results are in the data frame "metrics", with a row for each
seed and measured value. There `debiasing` names the debiasing method, `score` the uncertainty
score, `label` the class, and `ood_set` the out-of-distribution data set. A *spread* is a standard
deviation over seeds. A published result has the number of its `table`, the paper's name for its
`model`, its `metric`, the heading of its `row`, and its `mean` and `spread`.

`Results` holds such data frames by name. `results.where(name, column=value)` selects rows of one,
and `select` those of any frame. A `Table` holds formatted text. `Json` is a dictionary with string
keys. *The paper* is Kuzmin et al. (2023).
"""

import re
from collections.abc import Iterator

import numpy as np

from fairsure.paper.datasets import against_published, read_published
from fairsure.paper.errata import ERRATA, Erratum
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import mean_and_spread, method_titles, number, with_spread
from fairsure.results.gather import Results, select
from fairsure.store.files import Json

# These two map the paper's names to ours.
SETUP_NAMES = {"bert": "bert", "bertweet": "bertweet", "deepmoji_mlp": "mlp"}
GROUP_NAMES = {"Male": "male", "Female": "female"}
MAX_AGREEING_SPREADS = 2  # the caption counts the results that differ by at most this many spreads


def locate_our_result(metric: str, row_heading: str) -> Json:
    """Return the column values that select our counterpart of a published result.

    None selects an empty column. For a true-positive rate (TPR), the heading is a group and perhaps
    a class, as in "Male Nurse". For any other metric it names an uncertainty score, or is empty.
    """
    conditions: Json = {"score": None, "group": None, "label": None, "ood_set": None}
    conditions["metric"] = metric.lower().replace("-", "_")
    if metric == "TPR":
        group, _, label = row_heading.partition(" ")
        conditions["group"] = GROUP_NAMES.get(group, group)
        if label:
            conditions["label"] = label.lower()
        return conditions
    # The paper writes a score as "MC (<score>)" if it uses Monte Carlo dropout, as
    # "Baseline (<score>)", or as "<score>" with perhaps some details in brackets after it.
    score = re.sub(r"^(MC|Baseline) \(|\)$| \(.*", "", row_heading)
    if score:
        conditions["score"] = score.lower()
    return conditions


def reproduction(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of our results beside the published ones, in the order of their tables.

    Each difference is also divided by the root of the sum of the two squared spreads, which is the
    standard deviation of the difference between two independent runs. `read_published("results")`
    reads our copy of the paper's tables of metrics, and `method_titles` maps each method to its
    display name. `mean_and_spread` and `with_spread` write "mean ± spread". A *cell* in the caption
    is one entry of the paper's tables. An `Erratum` is a known reason for some cells to differ.
    """
    published = read_published("results").fillna({"row": ""})
    published = published.assign(
        setup=published["model"].map(SETUP_NAMES), debiasing=published["debiasing"].str.lower()
    )
    rows = []
    scaled_differences = []  # of the results that no erratum affects
    errata_in_table: set[Erratum] = set()
    for panel in panels:
        our_metrics = results.where("metrics", **panel.where)
        titles = method_titles(results, legend, panel)
        for entry in select(published, **panel.where, debiasing=list(titles)).itertuples():
            conditions = locate_our_result(entry.metric, entry.row)
            our_values = select(our_metrics, debiasing=entry.debiasing, **conditions)["value"]
            difference = our_values.mean() - entry.mean
            joint_spread = np.hypot(our_values.std(), entry.spread)
            scaled_difference = difference / joint_spread if joint_spread > 0 else np.nan
            subject = panel.scope.setup, entry.debiasing, conditions["score"]
            errata = [erratum for erratum in ERRATA if erratum.affects(*subject)]
            errata_in_table.update(errata)
            if not errata:
                scaled_differences.append(scaled_difference)
            rows.append(
                [
                    str(entry.table),
                    f"{entry.metric} {entry.row}".strip(),
                    titles[entry.debiasing],
                    ", ".join(erratum.flag for erratum in errata),
                    mean_and_spread(our_values.to_numpy(), panel.scope.seeds),
                    with_spread(entry.mean, entry.spread),
                    number(difference, signed=True),
                    number(scaled_difference, signed=True),
                ]
            )
    rows.sort(key=lambda row: int(row[0]))
    distances = np.abs([value for value in scaled_differences if np.isfinite(value)])
    n_agreeing = np.sum(distances <= MAX_AGREEING_SPREADS)
    explanations = [
        f"“{erratum.flag}”: {erratum.explanation}."
        for erratum in ERRATA
        if erratum in errata_in_table
    ]
    return Table(
        caption="Our results beside those published by Kuzmin et al. (2023). The last column is "
        "the difference divided by the root of the sum of the two squared spreads. "
        f"{n_agreeing} of the {len(distances)} cells that have no erratum and can be compared lie "
        f"within {MAX_AGREEING_SPREADS}. {' '.join(explanations)}".strip(),
        columns=[
            "Table",
            "Row",
            "Method",
            "Erratum",
            "Ours",
            "Published",
            "Difference",
            "In spreads",
        ],
        rows=rows,
        stubs=4,  # the leading columns that hold words
        alerts=list(_warn_of_different_splits(results, legend, panels)),  # shown above the table
    )


def _warn_of_different_splits(
    results: Results, legend: Legend, panels: list[Panel]
) -> Iterator[str]:
    """Yield a warning for each setup whose mix of classes and groups differs from the paper's.

    The frame "cells" has the number of rows of each class and group in each split of the data.
    `against_published` compares their shares with the paper's, and its result prints as a sentence
    with the largest difference. That `exceeds_tolerance` if it is above 0.5 or 0.05 percentage
    points, depending on the data set. The warning's "cells" are that setup's entries in the table.
    """
    source_by_setup = {panel.scope.setup: panel.scope.source for panel in panels}
    for setup, source in source_by_setup.items():
        cell_sizes = results.where("cells", setup=setup)
        if cell_sizes.empty:
            continue
        check = against_published(source, cell_sizes)
        if check.exceeds_tolerance:
            yield f"{legend.setups[setup]}: {check} Its cells are no like-for-like comparison."
