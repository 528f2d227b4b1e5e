"""The outputs with fixed names: results, tables, figures and the page."""

from fairsure.common.errors import full_list
from fairsure.common.notes import Note
from fairsure.report.figures import write_figure
from fairsure.report.files import write_results
from fairsure.report.page import write_everything, write_page
from fairsure.report.tables import write_table
from fairsure.results.gather import Results
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan.settings import Draw, Partial, Publish, Report
from fairsure.study.stages.task import Task


def publish(task: Task[Publish]) -> None:
    """The study's long tables and its provenance, under their fixed names."""
    write_results(Results.load(task.inputs("results")), task.settings.about, task.folder)


def tables(task: Task[Draw]) -> None:
    """Each as CSV, Markdown and LaTeX."""
    results = Results.load(task.inputs("results"))
    for view in task.settings.views:
        write_table(view, results, task.settings.legend, task.folder)


table = tables  # each of the paper's has a job of its own, which needs only its own runs


def figures(task: Task[Draw]) -> None:
    """One figure, as PDF and PNG."""
    results = Results.load(task.inputs("results"))
    write_figure(task.settings.views[0], results, task.settings.legend, task.folder)


def report(task: Task[Report]) -> None:
    """`report.html`."""
    settings, results = task.settings, Results.load(task.inputs("results"))
    write_page(settings.views, results, settings.legend, settings.about, task.root, task.folder)


def partial(task: Task[Partial]) -> None:
    """Everything that can be shown from the runs that have finished so far."""
    settings = task.settings
    folders = [task.root / path for path in settings.results]
    missing = [f for f in folders if not (f / "record.json").exists()]
    results = Results.load([f for f in folders if f not in missing]).summarised()
    if missing:
        names = full_list(f"{f.parent.name} {f.name.rsplit('-', 1)[0]}" for f in missing)
        count = f"{len(missing)} of the study's {len(folders)} results are missing"
        results.notes[:0] = [
            Note(kind="unfinished", text=f"{count}."),
            Note(kind="missing", text=f"Missing: {names}."),
        ]
    write_everything(settings.views, results, settings.legend, settings.about, task.folder)
    OutputFolder(task.root).mirror(task.folder, "partial", task.job.key)
