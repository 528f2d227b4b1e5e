"""One figure, as PDF and PNG."""

from fairsure.report.figures import write_figure
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task) -> None:
    view, legend = View.from_json(task.settings["view"]), Legend(**task.settings["legend"])
    write_figure(view, Results.load(task.inputs("results")), legend, task.folder)
