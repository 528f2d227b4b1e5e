"""The study's long tables and its provenance, under their fixed names."""

from fairsure.plan.settings import Publish
from fairsure.report.files import write_results
from fairsure.results.gather import Results
from fairsure.stages.task import Task


def run(task: Task[Publish]) -> None:
    write_results(Results.load(task.inputs("results")), task.settings.about, task.folder)
