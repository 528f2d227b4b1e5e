"""One table, as CSV, Markdown and LaTeX."""

from fairsure.report.tables import write_table
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task) -> None:
    view, legend = View.from_json(task.settings["view"]), Legend(**task.settings["legend"])
    write_table(view, Results.load(task.inputs("results")), legend, task.folder)
