"""This module has the stages of the pipeline that write a study's outputs for people to read.

A *study* is one run of the pipeline. A stage is given a `Task`: one job's settings, the folders of
the earlier jobs that it reads, and a folder to write to. In `Task[X]`, X is the dataclass of the
job's settings. The stages here read the tables of results of their inputs "results". What they
write is then copied to fixed names in the study's folder.

Among their settings, each of the `views` specifies one table or figure. The `legend` has the
display names and order of the debiasing methods, uncertainty scores and data sets. `about`
describes the study: its config, and the version of fairsure.

`Results` joins the tables of metrics and the warnings of several jobs. A `Note` is one warning, and
its `kind` is its category. The study's *provenance* is the record of how it ran: its config,
software versions and jobs.
"""

from pathlib import Path

from fairsure.common.errors import full_list
from fairsure.common.notes import Note
from fairsure.report.figures import write_figure
from fairsure.report.files import write_results
from fairsure.report.page import Page, write_everything
from fairsure.report.tables import write_table
from fairsure.results.gather import Results
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan.settings import Draw, Partial, Publish, Report
from fairsure.study.stages.links import link_run
from fairsure.study.stages.task import Task


def publish(task: Task[Publish]) -> None:
    """Write the study's data files: its metrics, which model to deploy, and its provenance."""
    results = Results.load(task.input_folders("results"))
    settings = task.settings
    write_results(settings.views, results, settings.legend, settings.about, task.output_folder)
    for run in settings.runs:
        link_run(run, task.study_folder)  # This makes the links in `runs/` to its cached files.


def tables(task: Task[Draw]) -> None:
    """Write each of the job's tables as CSV, Markdown and LaTeX."""
    results = Results.load(task.input_folders("results"))
    for view in task.settings.views:
        write_table(view, results, task.settings.legend, task.output_folder)


# The stage `table` does the same for a single table, which then waits only for the results that it
# shows. A study that reproduces the research paper's tables uses it.
table = tables


def figures(task: Task[Draw]) -> None:
    """Draw the job's one figure, as PDF and PNG."""
    results = Results.load(task.input_folders("results"))
    write_figure(task.settings.views[0], results, task.settings.legend, task.output_folder)


def report(task: Task[Report]) -> None:
    """Write `report.html`, with the figures that are in the study's folder already."""
    settings = task.settings
    results = Results.load(task.input_folders("results"))
    page = Page(settings.views, results, settings.legend, settings.about)
    page.write(root=task.study_folder, folder=task.output_folder)


def partial(task: Task[Partial]) -> None:
    """Write all the outputs of an unfinished study to `partial/`, from the jobs finished so far.

    This job has no inputs to wait for. Its setting `results` lists the folders that the finished
    study would have.
    """
    settings = task.settings
    expected_folders = [task.study_folder / path for path in settings.results]
    # A job's folder has a `record.json` once the job has finished.
    missing = [folder for folder in expected_folders if not (folder / "record.json").exists()]
    finished = [folder for folder in expected_folders if folder not in missing]
    results = Results.load(finished).summarised()  # adds each method's means over seeds
    if missing:
        results.notes[:0] = _notes_about_missing_jobs(missing, len(expected_folders))
    # This writes the data files, tables, figures and report that the stages above would.
    write_everything(settings.views, results, settings.legend, settings.about, task.output_folder)
    # `mirror` copies the files into the study's `partial/`, in place of what fairsure wrote there
    # before. It records which job wrote them by the job's key, a hash of its settings, code and
    # inputs.
    OutputFolder(task.study_folder).mirror(task.output_folder, "partial", task.job.key)


def _notes_about_missing_jobs(missing_folders: list[Path], n_expected: int) -> list[Note]:
    """Make two warnings for the report: how many jobs have not finished, and which those are."""
    # A job's folder is `<stage>/<name>-<hash of its settings, code and inputs>`, and it is shown as
    # "<stage> <name>". `full_list` joins the names into one text.
    names = full_list(
        f"{folder.parent.name} {folder.name.rsplit('-', 1)[0]}" for folder in missing_folders
    )
    count_text = f"{len(missing_folders)} of the study's {n_expected} results are missing."
    return [
        Note(kind="unfinished", text=count_text),
        Note(kind="missing", text=f"Missing: {names}."),
    ]
