"""Before a changed plan runs: withdraw what the last one published that is no longer true."""

import shutil
from pathlib import Path

from fairsure.plan.job import Plan
from fairsure.storage import read_json, write_json


def start(plan: Plan, root: Path) -> None:
    cache = root / "cache"
    keys = {path: job.key for job in plan.jobs.values() for path in job.published}
    if (earlier := root / "provenance.json").exists():  # it lists an audit's outputs
        for path in read_json(earlier).get("published", []):
            if root.resolve() in (root / path).resolve().parents:
                _remove(root / path)
    for stamp in (cache / "started").glob("[!.]*"):
        for path, key in read_json(stamp)["published"].items():
            if keys.get(path) != key and root.resolve() in (root / path).resolve().parents:
                _remove(root / path)
        stamp.unlink()
    for folder in cache.glob("checkpoints/*/*"):
        if folder.relative_to(cache / "checkpoints").as_posix() not in plan.jobs:
            _remove(folder)
    for frozen in (cache / "plans").glob("*.json"):
        if frozen.stem != plan.key:
            frozen.unlink()
    write_json(cache / "code" / f"{plan.about['code']}.json", plan.about["training_code"])
    write_json(cache / "started" / plan.key, {"published": keys})


def prune(plan: Plan, root: Path) -> None:
    """Delete the cached results of settings, data and code that the study no longer has."""
    for record in root.glob("cache/*/*/record.json"):
        if record.parent.relative_to(root / "cache").as_posix() not in plan.jobs:
            _remove(record.parent)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
