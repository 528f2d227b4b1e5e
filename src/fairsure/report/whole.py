"""All of a study's outputs in one go, for an audit or an unfinished study."""

from pathlib import Path

from fairsure.progress import counted
from fairsure.report.figures import write_figure
from fairsure.report.files import write_results
from fairsure.report.page import write_page
from fairsure.report.tables import write_table
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.results.lineage import About


def write_everything(
    views: list[View], results: Results, legend: Legend, about: About, folder: Path
) -> None:
    write_results(results, about, folder)
    tables = {}
    for view in counted(views, "Writing"):
        if view.kind == "tables":
            tables[view.name] = write_table(view, results, legend, folder)
        else:
            write_figure(view, results, legend, folder)
    write_page(views, results, legend, about, folder, folder, tables)
