"""An encoder or one of the paper's data sets, fetched once on the submitting host."""

from pathlib import Path

from fairsure.data.hub import fetch_encoder
from fairsure.paper.sources import fetch
from fairsure.stages.task import Task
from fairsure.storage import Json


def run(task: Task) -> Json:
    settings = task.settings
    if "encoder" in settings:
        revision = fetch_encoder(settings["encoder"], settings["revision"], task.folder / "files")
        task.provenance["revisions"] = {settings["encoder"]: revision}
        return {}
    source = settings["source"]
    copy = task.job.context["copy"] and Path(task.job.context["copy"])
    if "made_up" in task.job.inputs:
        copy = task.input("made_up") / source
    sums = fetch(source, task.folder / "files", copy, settings["checksums"], settings["stand_in"])
    task.provenance["checksums"] = {f"{source}/{name}": value for name, value in sums.items()}
    return {"checksums": sums}
