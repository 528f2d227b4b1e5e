"""`report.html`."""

from fairsure.report.page import write_page
from fairsure.report.views import Legend, View
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task) -> None:
    settings, results = task.settings, Results.load(task.inputs("results"))
    views, legend = [View.from_json(v) for v in settings["views"]], Legend(**settings["legend"])
    write_page(views, results, legend, settings["about"], task.root, task.folder / "report.html")
