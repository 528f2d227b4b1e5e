"""`report.html`."""

from fairsure.plan.settings import Report
from fairsure.report.page import write_page
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Report]) -> None:
    settings, results = task.settings, Results.load(task.inputs("results"))
    write_page(settings.views, results, settings.legend, settings.about, task.root, task.folder)
