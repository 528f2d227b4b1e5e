"""Taking a study's folder for one run: first all that can refuse it, then the first write."""

import atexit
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from fairsure.store.locks import locked
from fairsure.store.migrations import holds_a_study, upgrade
from fairsure.store.ownership import OutputFolder
from fairsure.study.config.defaults import origin_of
from fairsure.study.plan.code import REVISIONS
from fairsure.study.plan.job import Plan
from fairsure.study.plan.settings import Prepare

MODEL_PARTS = ("network", "score", "gate", "groups")
MODEL_FILES = ("model.json", *(f"{part}.safetensors" for part in MODEL_PARTS))
CACHES = (*REVISIONS, "cards", "checkpoints", "code", "plans", "scratch", "started")
LOGS = (*REVISIONS, "start", "prune", "model")
# Inside these, fairsure and Snakemake replace files without asking.
WORKSPACES = [*(f"cache/{name}" for name in CACHES), *(f"logs/{name}" for name in LOGS)]
_locks, _locked = ExitStack(), set[Path]()  # until the process ends: a Snakefile may be read twice
atexit.register(_locks.close)


def check(plan: Plan, also: Sequence[str] = (), partial: bool = False) -> None:
    """Refuse if the run would replace an input, or a file that fairsure did not write."""
    root, names = Path(plan.folder), list(also)
    for name, job in plan.published.items():
        if (job.stage == "partial") == partial:
            names += [name, *(f"{name}/{file}" for file in MODEL_FILES if job.stage == "install")]
    inputs = set(map(str, plan.plugins))
    for job in plan.jobs.values():
        if isinstance(job.settings, Prepare):
            inputs.update(job.settings.files.values())
    OutputFolder(root).check(
        names + WORKSPACES * (not holds_a_study(root)), map(Path, sorted(inputs))
    )


def claim(plan: Plan, also: Sequence[str] = (), partial: bool = False) -> None:
    """A partial report only reads the cache, so it can be made beside a run, with no lock."""
    root = Path(plan.folder).resolve()
    check(plan, also, partial)
    if not partial and root not in _locked:
        busy = f"Another run is at work in {root}."
        _locks.enter_context(locked([root / "cache" / "locks" / "study"], 0, busy))
        _locked.add(root)
    begin(plan)


def begin(plan: Plan) -> None:
    """Record a new study's defaults, or upgrade the folder of an earlier release's."""
    root = Path(plan.folder)
    OutputFolder(root).adopt()
    if holds_a_study(root):
        upgrade(root, plan.plugins)
    else:
        origin_of(root).save(root)
