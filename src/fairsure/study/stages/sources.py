"""What a study starts from: downloads, and the miniature's made-up files."""

from pathlib import Path

from fairsure.data.hub import fetch_model
from fairsure.paper import synthetic
from fairsure.paper.sources import fetch
from fairsure.study.plan.settings import DownloadEncoder, DownloadSource, Generate
from fairsure.study.stages.facts import Downloaded
from fairsure.study.stages.task import Task


def download(task: Task[DownloadEncoder | DownloadSource]) -> Downloaded | None:
    """An encoder or one of the paper's data sets, fetched once on the submitting host."""
    settings, files = task.settings, task.folder / "files"
    if isinstance(settings, DownloadEncoder):
        snapshot = fetch_model(settings.encoder, settings.revision)
        files.symlink_to(snapshot.absolute())  # `encode` makes the study's one copy
        task.provenance.revisions = {settings.encoder: snapshot.name}
        return None
    source, copy = settings.source, Path(settings.copy_path) if settings.copy_path else None
    if "made_up" in task.job.inputs:
        copy = task.input("made_up") / source
    sums = fetch(source, files, copy, settings.checksums, settings.stand_in)
    task.provenance.checksums = {f"{source}/{name}": value for name, value in sums.items()}
    return Downloaded(sums)


def generate(task: Task[Generate]) -> None:
    """The miniature's made-up source files and tiny encoders."""
    write = synthetic.write_sources if task.settings.what == "sources" else synthetic.write_encoders
    write(task.folder)
