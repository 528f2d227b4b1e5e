"""`fairsure run`: check the data, say what will run, write a config, start the workflow."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fairsure.cli.launch import launch
from fairsure.config.load import brings_data, load_study, merge
from fairsure.config.schema import Setup
from fairsure.data import splits
from fairsure.data.labelled import read_labelled, read_unlabelled
from fairsure.errors import FairsureError, listing
from fairsure.plan.data import calibration_share, columns_of
from fairsure.storage import FORMAT_VERSION, Json, atomic

HEADER = "# Written by `fairsure run`, which rewrites it.\n"
MOST_CELLS_SHOWN = 60


def run_study(
    options: Json,
    config: Path | None,
    out: Path,
    cores: int | None,
    profile: str | None,
    dry_run: bool,
) -> None:
    given = merge(_read_config(config) if config else {}, _given(options))
    if {"setups", "base", "out"} & set(given):
        raise FairsureError("For setups, base or out, run `fairsure snakemake --configfile FILE`.")
    study = load_study(given)
    (setup,) = study.setups.values()
    if brings_data(given):
        # The workflow runs inside the results folder.
        given = merge(given, _absolute(setup, study.plugins))
        _describe_data(setup)
    _describe_work(setup)
    if dry_run:
        return
    path = out / "config.yaml"
    if path.exists() and not path.read_bytes().startswith(HEADER.encode()):
        raise FairsureError(
            f"{path} is not fairsure's and would be overwritten. Choose another --out."
        )
    with atomic(path) as scratch:
        written = json.loads(
            json.dumps(given | {"out": ".", "format_version": FORMAT_VERSION}, default=str)
        )
        scratch.write_text(HEADER + yaml.safe_dump(written, sort_keys=False), encoding="utf-8")
    where = ["--profile", profile] if profile else ["--cores", str(cores or "all")]
    if setup.engine == "fairlib" and "FAIRLIB_PYTHON" not in os.environ:
        where += ["--software-deployment-method", "conda"]
    quiet = ["--quiet", "all"]  # the jobs show their own progress
    launch([*where, *quiet, "--directory", str(out), "--configfile", str(path.resolve())])


def _read_config(path: Path) -> Json:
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


def _absolute(setup: Setup, plugins: list[Path]) -> Json:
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


def _describe_data(setup: Setup) -> None:
    data = setup.data
    found = read_labelled(data.paths, columns_of(data), data.split_seed, calibration_share(setup))
    rows = found.rows.assign(imbalanced=True, balanced=splits.balanced(found.rows, data.split_seed))
    cells = splits.count_cells(rows)
    splits.require_comparable(cells, ("train", "validation", "test"))
    natural = cells["eval_split"] == "imbalanced"
    cells["set"] = cells["split"].where(
        natural | (cells["split"] == "train"), "balanced " + cells["split"]
    )
    table: pd.DataFrame = cells.pivot_table("rows", ["label", "group"], "set", "max", sort=False)
    print(f"{len(rows):,} rows, by class and group:\n")
    print(table.rename_axis(columns=None).to_string(max_rows=MOST_CELLS_SHOWN), end="\n\n")
    for kind in ("number", "category", "vector"):
        columns = found.table_encoder.columns if found.table_encoder else []
        if names := [column.name for column in columns if column.kind == kind]:
            print(f"Read as {kind}: {listing(names, 30)}")
    for name, path in data.ood.items():
        sheet, *_ = read_unlabelled(
            path, data.text, found.table_encoder, data.encoding, data.decimal
        )
        print(f"Out of distribution: {name}, {len(sheet):,} rows")
    warnings = [
        text for split, text in splits.cell_warnings(cells) if split in (None, *setup.eval_splits)
    ]
    for text in found.notes + warnings:
        print(f"Warning: {text}")


def _describe_work(setup: Setup) -> None:
    model = "an MLP on the features"
    if setup.data.is_text:
        model = (
            f"{setup.model.encoder}, "
            f"{'fine-tuned' if setup.model.fine_tune else 'frozen'}, with an MLP"
        )
    print(f"Model: {model}")
    print(f"Methods: {', '.join(setup.methods)}")
    print(
        f"Seeds: {', '.join(map(str, setup.seeds))}, so "
        f"{len(setup.methods) * len(setup.seeds)} runs"
    )
    print(f"Scores: {', '.join(setup.scores)}\n")
