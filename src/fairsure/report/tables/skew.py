"""One table across the points of a sweep over skew."""

from itertools import product

from fairsure.report.skew import SkewResults
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import mean_and_spread, with_interval
from fairsure.results.gather import Results

CHANGE = "AURC minus Standard's"


def skew(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    sweep = SkewResults(results, legend, panels)
    scope = sweep.scope
    caption = (
        f"{sweep.title}. {sweep.drawing} Values are in percent, with no review, as mean ± spread "
        "over seeds. A lower AURC is more reliable. Its difference from Standard's has a paired "
        "95% interval over test rows, and is bold where that and every seed show a cost. "
    )
    columns = ["Test set", "Method", "Skew", "Verdict", *(m.title for m in sweep.measures), CHANGE]
    table = Table(
        caption + " ".join(sweep.costs), columns, [], stubs=4, advice=3, has_sections=True
    )
    table.warnings = [*sweep.caveats]
    table.headings = {m.title: (m.name, m.of) for m in sweep.measures if m.of}
    table.headings[CHANGE] = "AURC minus", "Standard's"
    for split, method in product(scope.eval_splits, scope.methods):
        table.rules |= {len(table.rows)} - {0}
        start = sweep.costs_from(split, method)
        for value, panel in sweep.points(split).items():
            change = sweep.change(panel, method)
            names = [split, sweep.method_title(method), f"{value:g}"]
            seeds = ((sweep.values(panel, method, m).to_numpy(), m.digits) for m in sweep.measures)
            means = (mean_and_spread(values, scope.seeds, digits) for values, digits in seeds)
            verdict = change.verdict + " from here on" * (value == start)
            difference = with_interval(change.value, change.low, change.high, 2, signed=True)
            if change.verdict == "worse":
                table.bold.add((len(table.rows), len(columns) - 1))
            table.rows.append([*names, verdict, *means, difference])
    return table
