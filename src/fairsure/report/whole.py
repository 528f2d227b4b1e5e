"""All of a study's outputs in one go, for an audit or an unfinished study."""

from pathlib import Path

from fairsure.common.parallel import map_on
from fairsure.report.figures import write_figure
from fairsure.report.files import write_results
from fairsure.report.page import write_page
from fairsure.report.table import Table
from fairsure.report.tables import write_table
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.results.lineage import About


def write_everything(
    views: list[View],
    results: Results,
    legend: Legend,
    about: About,
    folder: Path,
    workers: int = 1,
) -> None:
    def write(view: View | None) -> Table | None:
        if view and view.kind == "tables":
            return write_table(view, results, legend, folder)
        if view:
            write_figure(view, results, legend, folder)
        else:
            write_results(results, about, folder)
        return None

    slowest_first = [None, *sorted(views, key=lambda view: view.kind == "tables")]
    written = zip(slowest_first, map_on(workers, write, slowest_first, "Writing"), strict=True)
    tables = {view.name: table for view, table in written if view and table}
    write_page(views, results, legend, about, folder, folder, tables)
