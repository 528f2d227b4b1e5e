"""The miniature's made-up source files and tiny encoders."""

from fairsure.paper import made_up
from fairsure.plan.settings import Generate
from fairsure.stages.task import Task


def run(task: Task[Generate]) -> None:
    write = made_up.write_sources if task.settings.what == "sources" else made_up.write_encoders
    write(task.folder)
