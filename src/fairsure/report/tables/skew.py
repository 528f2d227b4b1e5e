"""Build the table of a study that was repeated with more and less skewed training data.

The *skew* is the share of each class's training rows that belongs to its over-represented group. A
*method* is a debiasing method, and *Standard* is no debiasing. *AURC* is the area under the
risk–coverage curve, and a higher one means a less reliable model. A test set (`eval_split`) is
"imbalanced" like the training rows, or "balanced" between the groups. Each `Panel` is one test set
at one skew, and the `Legend` gives display names.

`SkewResults` reads the results of all skews:

- `measures` lists the metrics to show, each with its `title` and number of decimals (`digits`).
  `values` gives one of them for each seed.
- `points` maps each skew to its panel.
- `change` is a method's AURC minus Standard's, with a paired interval and a verdict, such as
  "better", "worse" or "tie".
- `costs_from` is the lowest skew from which on that verdict is always "worse", or None.
- `drawing` and `costs` are sentences on how the rows were sampled, and on those lowest skews.
- `title` is the study's display name, and `caveats` are the warnings about its results.

`Results` holds the measurements, and a `Table` holds formatted text. `start_block` puts a
horizontal line above the next row. "With no review" means that the model decides every row, and
none is sent to a person. A *cost* is a higher AURC than Standard's, and the *spread* is the
standard deviation.
"""

from itertools import product

from fairsure.report.skew import SkewResults
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import mean_and_spread, with_interval
from fairsure.results.gather import Results

CHANGE_HEADING = "AURC minus Standard's"


def skew(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build a table with a row for each test set, method and skew.

    A row has the metrics as mean ± standard deviation over seeds, and then the change in AURC from
    Standard, which is bold if its verdict is "worse".
    """
    skew_results = SkewResults(results, legend, panels)
    scope = skew_results.scope  # the test sets, methods and number of seeds, the same at all skews
    metrics = skew_results.measures
    metric_titles = [metric.title for metric in metrics]
    table = Table(
        caption=f"{skew_results.title}. {skew_results.drawing} Values are in percent, with no "
        "review, as mean ± spread over seeds. A lower AURC is more reliable. Its difference from "
        "Standard's has a paired 95% interval over test rows and seeds, and is bold where that "
        f"shows a cost. {' '.join(skew_results.costs)}",
        columns=["Test set", "Method", "Skew", "Verdict", *metric_titles, CHANGE_HEADING],
        rows=[],
        stubs=4,  # the leading columns that hold words
        warnings=list(skew_results.caveats),
        advice=3,  # the index of the column that LaTeX leaves out
        has_sections=True,  # LaTeX shows the first column as headings between the rows
    )
    # LaTeX splits these headings into two tiers: the metric's `name`, and under it `of`, which is
    # the display name of the uncertainty score that it measures, or "" if there is none.
    table.headings = {metric.title: (metric.name, metric.of) for metric in metrics if metric.of}
    table.headings[CHANGE_HEADING] = "AURC minus", "Standard's"
    for eval_split, method in product(scope.eval_splits, scope.methods):
        start_block(table)
        first_worse_skew = skew_results.costs_from(eval_split, method)
        for skew_value, panel in skew_results.points(eval_split).items():
            change = skew_results.change(panel, method)
            verdict = change.verdict
            if skew_value == first_worse_skew:
                verdict += " from here on"
            row = [eval_split, skew_results.method_title(method), f"{skew_value:g}", verdict]
            for metric in metrics:
                seed_values = skew_results.values(panel, method, metric).to_numpy()
                # The text also gives the number of values, if that is below `scope.seeds`.
                row.append(mean_and_spread(seed_values, scope.seeds, metric.digits))
            row.append(with_interval(change.value, change.low, change.high, digits=2, signed=True))
            if change.verdict == "worse":
                table.bold.add((len(table.rows), len(table.columns) - 1))
            table.rows.append(row)
    return table
