"""One figure, as PDF and PNG."""

from fairsure.plan.settings import Draw
from fairsure.report.figures import write_figure
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Draw]) -> None:
    results = Results.load(task.inputs("results"))
    write_figure(task.settings.view, results, task.settings.legend, task.folder)
