"""One table, as CSV, Markdown and LaTeX."""

from fairsure.plan.settings import Draw
from fairsure.report.tables import write_table
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Draw]) -> None:
    results = Results.load(task.inputs("results"))
    write_table(task.settings.view, results, task.settings.legend, task.folder)
