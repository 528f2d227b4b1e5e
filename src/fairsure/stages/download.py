"""An encoder or one of the paper's data sets, fetched once on the submitting host."""

from pathlib import Path

from fairsure.data.hub import fetch_encoder
from fairsure.paper.sources import fetch
from fairsure.plan.settings import DownloadEncoder, DownloadSource
from fairsure.stages.facts import Downloaded
from fairsure.stages.task import Task


def run(task: Task[DownloadEncoder | DownloadSource]) -> Downloaded | None:
    settings, files = task.settings, task.folder / "files"
    if isinstance(settings, DownloadEncoder):
        revision = fetch_encoder(settings.encoder, settings.revision, files)
        task.provenance.revisions = {settings.encoder: revision}
        return None
    source, copy = settings.source, Path(settings.copy_path) if settings.copy_path else None
    if "made_up" in task.job.inputs:
        copy = task.input("made_up") / source
    sums = fetch(source, files, copy, settings.checksums, settings.stand_in)
    task.provenance.checksums = {f"{source}/{name}": value for name, value in sums.items()}
    return Downloaded(sums)
