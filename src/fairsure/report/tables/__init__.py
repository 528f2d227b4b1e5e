"""Every table. Each is a function in one of these modules, which a view names."""

from pathlib import Path

from fairsure.report.table import Table, write_formats
from fairsure.report.tables import (
    by_cell,
    by_method,
    decisions,
    policy,
    published,
    setting,
    setups,
    skew,
)
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results

MODULES = by_cell, by_method, decisions, policy, published, setting, setups, skew


def build_table(view: View, results: Results, legend: Legend) -> Table:
    table = view.function_in(MODULES)(results, legend, view.panels, **view.options)
    table.warnings[:0] = legend.notices
    return table


def write_table(view: View, results: Results, legend: Legend, folder: Path) -> Table:
    write_formats(table := build_table(view, results, legend), folder / "tables" / view.name)
    return table
