"""This package builds the tables of a report from `Results`, the data frames of measurements.

A `View` describes one table: its file `name`, the name of the function that builds it (`draw`), the
test sets that it shows (`panels`), and further keyword `options`. Views are stored, so each such
function must keep its name, and that name must occur in only one module here. A `Legend` gives the
display names of the debiasing methods and uncertainty scores.

Start with `by_method.py`, which has the main tables of results.
"""

from pathlib import Path

from fairsure.report.table import Table, write_formats
from fairsure.report.tables import (
    by_cell,
    by_method,
    comparisons,
    compliance,
    descriptive,
    policy,
    published,
    setups,
    skew,
)
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results

TABLE_MODULES = (
    by_cell,
    by_method,
    comparisons,
    compliance,
    descriptive,
    policy,
    published,
    setups,
    skew,
)


def build_table(view: View, results: Results, legend: Legend) -> Table:
    """Build the table that the view describes.

    Its warnings start with the legend's notices about the data, such as that it is synthetic.
    `view.function_in` finds the function named `view.draw` in these modules. A `Table` holds
    formatted text.
    """
    build = view.function_in(TABLE_MODULES)
    table = build(results, legend, view.panels, **view.options)
    table.warnings = [*legend.notices, *table.warnings]
    return table


def write_table(view: View, results: Results, legend: Legend, folder: Path) -> Table:
    """Build a table, write it under `tables/` as CSV, Markdown and LaTeX, and return it."""
    table = build_table(view, results, legend)
    write_formats(table, folder / "tables" / view.name)
    return table
