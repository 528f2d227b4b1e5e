"""`fairsure run`: check the data, say what will run, write a config, start the workflow."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from fairsure.cli.options import listed
from fairsure.cli.preview import describe, keep_prepared, prepare_aside
from fairsure.cli.watch import watched
from fairsure.common.errors import FairsureError
from fairsure.decision.goals import Goals
from fairsure.store.files import FORMAT_VERSION
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder
from fairsure.study.config.load import Raw, load_study, merge, names_data
from fairsure.study.config.schema import DataConfig, ModelConfig, Setup, Study
from fairsure.study.plan.study import plan_study
from fairsure.study.stages.start import CONFIG
from fairsure.study.workflow.claim import check, claim
from fairsure.study.workflow.device import needs_cpu
from fairsure.study.workflow.engine import LOGGER, launch
from fairsure.study.workflow.pipeline import WATCHED, final_summary
from fairsure.study.workflow.servers import serve

HEADER = "# Written by `fairsure run`. Change settings by its options or --config, not here.\n"
# Each option of `fairsure run` sets the config key of its own name, except for these.
KEYS = {"model": "encoder", "coverage": "coverages", "plugin": "plugins", "out": None}
DATA_LISTS = {"features", "categorical", "identities", "columns", "missing"}
LISTS = DATA_LISTS | {"methods", "scores", "learners", "seeds", "skews"}  # typed with commas
UNSET = {"label": "label", "fine_tune": False, "infer_groups": True, "stand_in": False}


def settings_of(options: Raw) -> Raw:
    """The config that the options stand for. Those that the user left unset have no key in it."""
    keys = {
        KEYS.get(name, name): listed(value) if name in LISTS else value
        for name, value in options.items()
        if value != UNSET.get(name)
    }
    if test := options["test"]:
        keys["files"] = {
            "train": keys.pop("file"),
            "validation": options["validation"],
            "test": test,
        }
    if options["no_cache"]:
        keys["feature_cache_mb"] = 0
    data, model, setup, study = (
        {key: keys[key] for key in section.model_fields if key in keys}
        for section in (DataConfig, ModelConfig, Setup, Study)
    )
    goals = Goals.of(options["cost"], **options).as_json()
    return {"data": data, "model": model} | setup | goals | study


def run_study(
    options: Raw,
    config: Path | None,
    out: Path,
    cores: int | None,
    profile: str | None,
    dry_run: bool,
) -> None:
    given = _with_options(_read_config(config) if config else {}, _given(options))
    if {"base", "out"} & set(given):
        raise FairsureError("For base or out, run `fairsure snakemake --configfile FILE`.")
    if options and not names_data(given):
        raise FairsureError(f"{config} names no data: give a file, or data.file in it.")
    study = load_study(given, out)
    if names_data(given):
        given = merge(given, _absolute(given, study))  # the workflow runs inside the results folder
    plan = plan_study(study)
    check(plan, also=[CONFIG])
    if not dry_run:
        check_writable(out)
    if not (dry_run or profile):
        serve(plan)  # its imports take seconds, so they start while the rows are read
    with scratch_folder() as aside:
        prepared = prepare_aside(plan, aside)
        forecast = describe(study, plan, prepared, aside, cores, dry_run)
        if dry_run:
            return
        if not profile:
            needs_cpu(plan)  # it may refuse the run
        claim(plan, also=[CONFIG])
        keep_prepared(plan, prepared, aside)
        _write_config(given, aside / CONFIG)
        OutputFolder(out).put({CONFIG: aside / CONFIG}, "run")
    where = ["--profile", profile] if profile else ["--cores", str(cores or "all")]
    uses_fairlib = any(setup.engine == "fairlib" for setup in study.setups.values())
    if uses_fairlib and "FAIRLIB_PYTHON" not in os.environ:
        where += ["--software-deployment-method", "conda"]
    out, os.environ[WATCHED] = out.absolute(), "1"
    where += ["--quiet", "rules", "--directory", str(out), "--configfile", str(out / CONFIG)]
    logging.getLogger(LOGGER).addFilter(_is_news)
    try:
        with _interruptible(), watched(forecast):
            launch(where)
    except SystemExit as stop:
        if stop.code:
            raise
    print(final_summary(out), end="")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Snakemake reports Ctrl-C as an error of its own, in many lines."""
    interrupted = threading.Event()

    def stop(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop)
    logging.getLogger(LOGGER).addFilter(lambda _: not interrupted.is_set())
    try:
        yield
    finally:
        if interrupted.is_set():
            print("Interrupted. Run the same command again to carry on.", file=sys.stderr)
            sys.exit(128 + signal.SIGINT)


def _is_news(line: logging.LogRecord) -> bool:
    """`--quiet all` would hide Snakemake's own errors too. A job that fails has shown its log."""
    return line.levelno > logging.INFO and "CalledProcessError" not in line.getMessage()


def _with_options(config: Raw, options: Raw) -> Raw:
    """Options win over the config, also over what a setup has for itself."""
    given = merge(config, options)
    shared = {key: value for key, value in options.items() if key in Setup.model_fields}
    if isinstance(setups := given.get("setups"), dict):
        given["setups"] = {name: merge(own or {}, shared) for name, own in setups.items()}
    return given


def _write_config(given: Raw, path: Path) -> None:
    version = given.get("format_version", FORMAT_VERSION)  # its keys are passed on as they are
    plain = json.loads(json.dumps(given | {"out": ".", "format_version": version}, default=str))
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


def _absolute(given: Raw, study: Study) -> Raw:
    paths = [_absolute_paths(setup) for setup in study.setups.values()]
    own = paths[0]
    if given.get("setups"):
        own = {"setups": dict(zip(given["setups"], paths, strict=True))}
    plugins = [path.absolute() for path in study.plugins]
    cache = study.cache and study.cache.expanduser().absolute()
    return own | _given({"plugins": plugins or None, "cache": cache})


def _absolute_paths(setup: Setup) -> Raw:
    data, encoder = setup.data, Path(setup.model.encoder).expanduser()
    paths = {
        "file": data.file and data.file.absolute(),
        "files": {split: path.absolute() for split, path in data.files.items()},
        "ood": {name: path.absolute() for name, path in data.ood.items()},
    }
    model = {"encoder": encoder.absolute() if encoder.is_dir() else None}
    return _given({"data": paths, "model": model})
