"""This module has the stages of the pipeline that provide its data sets and text encoders.

The built-in data sets are those of the research paper that fairsure reproduces. A miniature of that
paper's experiments, the *miniature study*, runs with no internet, on synthetic files in the same
formats.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. What it puts in
`task.provenance` is kept as a record of how the job ran.
"""

from pathlib import Path

from fairsure.data.hub import fetch_model
from fairsure.paper import synthetic
from fairsure.paper.sources import fetch
from fairsure.study.plan.settings import DownloadEncoder, DownloadSource, Generate
from fairsure.study.stages.facts import Downloaded
from fairsure.study.stages.task import Task


def download(task: Task[DownloadEncoder | DownloadSource]) -> Downloaded | None:
    """Fetch a text encoder or a built-in data set, as `files/` in the job's folder.

    On a cluster this runs once, on the submitting host, so no other job needs the internet. For a
    data set it returns the files' checksums, as `Downloaded`. A *source* is a built-in data set,
    and an encoder's *revision* is its commit on the Hugging Face Hub.
    """
    settings = task.settings
    files_folder = task.output_folder / "files"
    if isinstance(settings, DownloadSource):
        return _fetch_data_set(task, settings, files_folder)
    # The encoder stays in Hugging Face's cache, in a folder that is named for its commit. A link is
    # enough, since the stage `encode` makes the study's own copy.
    encoder_folder = fetch_model(settings.encoder, settings.revision)
    files_folder.symlink_to(encoder_folder.absolute())
    task.provenance.revisions = {settings.encoder: encoder_folder.name}
    return None


def _fetch_data_set(task: Task, settings: DownloadSource, files_folder: Path) -> Downloaded:
    """Take a data set from a synthetic copy, the user's copy or else the internet, and check it.

    `fetch` copies or downloads the files, and checks their checksums and numbers of rows.
    """
    name = settings.source
    local_copy = None
    if task.has_input("made_up"):  # that input is the job of `generate`, below
        local_copy = task.input_folder("made_up") / name
    elif settings.copy_path:
        local_copy = Path(settings.copy_path)
    expected_checksums = settings.checksums
    is_synthetic = settings.stand_in  # then the files need not have the published number of rows
    checksums = fetch(name, files_folder, local_copy, expected_checksums, is_synthetic)
    task.provenance.checksums = {f"{name}/{file}": sha256 for file, sha256 in checksums.items()}
    return Downloaded(checksums=checksums)


def generate(task: Task[Generate]) -> None:
    """Write the miniature study's synthetic data sets ("sources"), or else its tiny encoders."""
    if task.settings.what == "sources":
        synthetic.write_sources(task.output_folder)
    else:
        synthetic.write_encoders(task.output_folder)
