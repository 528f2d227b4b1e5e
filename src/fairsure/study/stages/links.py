"""This module gives a study's cached results names that stay the same, as symbolic links.

A *study* is one run of the pipeline, and a *run* is one model that it trains. Its results are in
cache folders that are named by a hash, and within those by the training epoch that was chosen. An
*evaluation split* is "imbalanced" for the held-out rows as given, or "balanced" for a subsample
with equal groups in each class. There are two kinds of link:

- Within a job's folder, one link leads to its main file, so that its Snakemake rule can name that.
- `runs/<setup>/<method>/seed_<seed>/<evaluation split>/` has a link for each of a run's files.

A `Task` is a running job, and `RunFolders` names the cache folders of one run.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.splits import EVAL_SPLITS, SPLITS
from fairsure.store.files import read_meta
from fairsure.store.scratch import atomic
from fairsure.study.plan.settings import RUNS_FOLDER, RunFolders
from fairsure.study.stages.cached import chosen_folder
from fairsure.study.stages.task import Task

MAIN_FILE_BY_STAGE = {
    "predict": "outputs",
    "fit": "outputs",
    "apply": "outputs",
    "sample": "mc_logits",
    "score": "scores",
}
LINK_NAMES = [
    f"{split}_{kind}.parquet" for kind in ("outputs", "scores") for split in (*SPLITS, "ood")
]


def link_main_file(task: Task) -> None:
    """Link a finished job's main file to its test rows, or to its out-of-distribution ones.

    They are those of its first evaluation split. A job whose training diverged at once has no rows,
    and gets an empty table, since Snakemake expects the file.
    """
    name = MAIN_FILE_BY_STAGE.get(task.job.stage)
    if not name:
        return
    folder = task.output_folder
    files = [*folder.glob("*/test.parquet"), *folder.glob("*/ood.parquet")]
    if not files:
        task.write_parquet(name, pa.table({"id": pa.array([], pa.int64())}))
        return
    # A subfolder is named after the evaluation splits that it serves, joined by "+".
    main_file = max(files, key=lambda file: EVAL_SPLITS[0] in file.parent.name.split("+"))
    _link(folder / f"{name}.parquet", main_file)


def link_run(run: RunFolders, root: Path) -> None:
    """Link to the files of a run's finished jobs, in the study's folder `root`."""
    refuse_files_in_the_way([run], root)
    for link, target in _links_of(run, root):
        _link(link, target)


def _links_of(run: RunFolders, root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the path of each link that a run should have, with the file that it leads to."""
    finished_outputs = [root / job for job in run.outputs if (root / job / "record.json").exists()]
    folders = [("outputs", chosen_folder(job, run.eval_split)) for job in finished_outputs]
    folders += [("scores", root / job / run.eval_split) for job in run.scores]
    for kind, folder in folders:
        for file in folder.glob("*.parquet") if folder else ():
            yield root / run.path / f"{file.stem}_{kind}.parquet", file


def _link(link: Path, target: Path) -> None:
    """Make a relative symbolic link, unless it is there already."""
    relative_target = Path(os.path.relpath(target, link.parent))
    if not link.is_symlink() or link.readlink() != relative_target:
        with atomic(link) as temporary_path:
            temporary_path.symlink_to(relative_target)


def _job_behind(path: Path) -> str | None:
    """Return the cache folder that a run's link leads into, or None if it is not such a link.

    Copying a study, as `scp -r` does, can turn a link into a file. Its metadata then names its job.
    """
    if path.is_symlink():
        parts = [part for part in path.readlink().parts if part != ".."]
        return "/".join(parts[:3]) if parts[:1] == ["cache"] else None
    with suppress(FairsureError, KeyError, TypeError):  # Another file has no such metadata.
        if path.name in LINK_NAMES:
            return f"cache/{read_meta(path)['produced_by']['job']}"
    return None


def refuse_files_in_the_way(runs: Iterable[RunFolders], root: Path) -> None:
    """Raise an error if a file that fairsure did not make stands where a run's link belongs."""
    for run in runs:
        for path in (root / run.path).glob("*.parquet"):
            if path.name in LINK_NAMES and not _job_behind(path):
                raise FairsureError(f"{path} is in the way of a link to the cache. Move it away.")


def remove_outdated_links(runs: Iterable[RunFolders], root: Path) -> None:
    """Delete the links to any results but those of these runs, and the folders that they leave."""
    jobs_by_folder = {root / run.path: {*run.outputs, *run.scores} for run in runs}
    for link in list(root.glob(f"{RUNS_FOLDER}/*/*/*/*/*.parquet")):
        job_folder = _job_behind(link)
        if job_folder and job_folder not in jobs_by_folder.get(link.parent, ()):
            link.unlink()
            with suppress(OSError):  # This stops at the first folder that is not empty.
                os.removedirs(link.parent)
