"""`fairsure run`: check the data, say what will run, write a config, start the workflow."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import yaml

from fairsure.cli.launch import launch
from fairsure.cli.preview import describe_data, describe_work, keep_prepared, prepare_aside
from fairsure.config.load import Raw, brings_data, load_study, merge
from fairsure.config.schema import Setup
from fairsure.errors import FairsureError
from fairsure.ownership import OutputFolder
from fairsure.plan.study import plan_study
from fairsure.stages.start import CONFIG
from fairsure.storage import FORMAT_VERSION
from fairsure.workflow.claim import check, claim

HEADER = "# Written by `fairsure run`. Change settings by its options or --config, not here.\n"


def run_study(
    options: Raw,
    config: Path | None,
    out: Path,
    cores: int | None,
    profile: str | None,
    dry_run: bool,
) -> None:
    given = merge(_read_config(config) if config else {}, _given(options))
    if {"setups", "base", "out"} & set(given):
        raise FairsureError("For setups, base or out, run `fairsure snakemake --configfile FILE`.")
    study = load_study(given, out)
    (setup,) = study.setups.values()
    if brings_data(given):
        # The workflow runs inside the results folder.
        given = merge(given, _absolute(setup, study.plugins))
    plan = plan_study(study)
    check(plan, also=[CONFIG])
    with tempfile.TemporaryDirectory() as name:
        aside = Path(name)
        if prepared := prepare_aside(plan, aside):
            describe_data(setup, prepared, aside)
        describe_work(setup)
        if dry_run:
            for note in study.kept_defaults:
                print(note.text)
            return
        claim(plan, also=[CONFIG])
        keep_prepared(plan, prepared, aside)
        _write_config(given, aside / CONFIG)
        OutputFolder(out).put({CONFIG: aside / CONFIG}, "run")
    where = ["--profile", profile] if profile else ["--cores", str(cores or "all")]
    if setup.engine == "fairlib" and "FAIRLIB_PYTHON" not in os.environ:
        where += ["--software-deployment-method", "conda"]
    quiet = ["--quiet", "all"]  # the jobs show their own progress
    launch([*where, *quiet, "--directory", str(out), "--configfile", str((out / CONFIG).resolve())])


def _write_config(given: Raw, path: Path) -> None:
    plain = json.loads(
        json.dumps(given | {"out": ".", "format_version": FORMAT_VERSION}, default=str)
    )
    path.write_text(HEADER + yaml.safe_dump(plain, sort_keys=False), encoding="utf-8")


def _read_config(path: Path) -> Raw:
    try:
        settings = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as fault:
        raise FairsureError(f"{path} is not valid YAML: {fault}") from fault
    if not isinstance(settings, dict):
        raise FairsureError(f"{path} must hold keys and values.")
    return settings


def _given(options: Any) -> Any:
    if not isinstance(options, dict):
        return options
    return {key: _given(value) for key, value in options.items() if _given(value) not in (None, {})}


def _absolute(setup: Setup, plugins: list[Path]) -> Raw:
    data, encoder = setup.data, Path(setup.model.encoder).expanduser()
    paths = {
        "file": data.file and data.file.absolute(),
        "files": {split: path.absolute() for split, path in data.files.items()},
        "ood": {name: path.absolute() for name, path in data.ood.items()},
    }
    model = {"encoder": encoder.absolute() if encoder.is_dir() else None}
    return _given(
        {"data": paths, "model": model, "plugins": [p.absolute() for p in plugins] or None}
    )
