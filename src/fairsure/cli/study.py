"""`fairsure run` checks the data, says what will run, writes a config and starts Snakemake.

A *study* is one run of the training pipeline, and a *setup* is one data set with one model in it. A
`Raw` config is a nested dict, as YAML gives it, and a `Study` is its validated form. A config's
top-level keys apply to all setups, and the key "setups" may hold further settings for each by name.
The study's `Plan` lists its jobs. A *goal* is a guarantee that the user asks for, such as a limit
on the error rate.

`Setup` is one setup's validated config, with the sections `DataConfig` and `ModelConfig`.
`merge(old, new)` overrides one config with another at every depth, and `names_data` says whether a
config says which data to use. `CONFIG` is the name of the config file that is written for the
workflow. An *encoder* is a pretrained model that embeds texts, and `plugins` are the user's Python
files that add methods or scores. `LOGGER` is the name of Snakemake's logger.
"""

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
from pydantic import BaseModel

from fairsure.cli.options import split_commas
from fairsure.cli.preview import cache_prepared_data, prepare_data, print_preview
from fairsure.cli.watch import show_workflow_progress
from fairsure.common.errors import FairsureError
from fairsure.common.terminal import show
from fairsure.decision.goals import Goals
from fairsure.store.files import FORMAT_VERSION
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder
from fairsure.study.config.load import Raw, load_study, merge, names_data
from fairsure.study.config.schema import DataConfig, ModelConfig, Setup, Study
from fairsure.study.plan.estimate import Forecast
from fairsure.study.plan.study import plan_study
from fairsure.study.stages.start import CONFIG
from fairsure.study.workflow.claim import check, claim
from fairsure.study.workflow.device import needs_cpu
from fairsure.study.workflow.engine import LOGGER, launch
from fairsure.study.workflow.pipeline import WATCHED, final_summary
from fairsure.study.workflow.servers import serve

CONFIG_HEADER = (
    "# Written by `fairsure run`. Change settings by its options or --config, not here.\n"
)
# Each option of `fairsure run` sets the config key of its own name, except for these.
CONFIG_KEY_BY_OPTION = {"model": "encoder", "coverage": "coverages", "plugin": "plugins"}
COMMA_SEPARATED_OPTIONS = {
    "features",
    "categorical",
    "identities",
    "columns",
    "missing",
    "methods",
    "scores",
    "learners",
    "seeds",
    "skews",
}
# These options have this value when the user does not give them. All the others then have None.
OPTION_DEFAULTS = {"label": "label", "fine_tune": False, "infer_groups": False, "stand_in": False}


def config_from_options(option_values: dict[str, Any]) -> Raw:
    """Translate the options of `fairsure run`, by name, into the config that they stand for.

    An option that is at its default gets no key, so that it does not override a config file. With
    --test, the main file holds the training rows. "feature_cache_mb" limits the cache of text
    embeddings that studies share. `Goals.of` picks out the options that set goals, with "cost",
    which weights the errors on each class, and `as_json` gives them as config keys.
    """
    value_by_key = {}
    for name, value in option_values.items():
        # The config's "out" is always the folder that the config is written to.
        if name != "out" and value != OPTION_DEFAULTS.get(name):
            key = CONFIG_KEY_BY_OPTION.get(name, name)
            value_by_key[key] = split_commas(value) if name in COMMA_SEPARATED_OPTIONS else value
    if option_values["test"]:
        value_by_key["files"] = {
            "train": value_by_key.pop("file"),
            "validation": option_values["validation"],
            "test": option_values["test"],
        }
    if option_values["no_cache"]:
        value_by_key["feature_cache_mb"] = 0

    def values_for_schema(schema: type[BaseModel]) -> Raw:
        """Return those of the values that this section of the config has a field for."""
        return {key: value_by_key[key] for key in schema.model_fields if key in value_by_key}

    goals = Goals.of(option_values["cost"], **option_values).as_json()
    sections = {"data": values_for_schema(DataConfig), "model": values_for_schema(ModelConfig)}
    return sections | values_for_schema(Setup) | goals | values_for_schema(Study)


def run_study(
    overrides: Raw,
    out: Path,
    config_file: Path | None = None,
    cores: int | None = None,
    profile: str | None = None,
    dry_run: bool = False,
) -> None:
    """Run a study in the folder `out`, and print its summary. A dry run stops after the preview.

    `overrides` is the config from the command's options, which wins over `config_file`. With a
    Snakemake `profile`, such as "slurm", the jobs run elsewhere. Everything that can refuse the run
    comes before the first write to `out`. So the jobs that read the data run first in a temporary
    `staging` folder, and their results are then copied to the study's cache. The *preview* is a
    printed account of the data and of what will be trained, and `forecast` estimates each job's
    time.
    """
    config = _combine_configs(config_file, overrides)
    study = load_study(config, out)  # It fills in the defaults, and validates the result.
    if names_data(config):  # The workflow runs inside `out`, where a relative path would break.
        config = merge(config, _absolute_study_paths(config, study))
    plan = plan_study(study)
    # This refuses a run that would replace one of its inputs, or a file that fairsure did not
    # write. `also` lists the files that are written besides the jobs' outputs.
    check(plan, also=[CONFIG])
    if not dry_run:
        check_writable(out)
    runs_locally = not profile
    if runs_locally and not dry_run:
        # `serve` starts the background processes that jobs are forked from. Their imports take
        # seconds, which can pass while the data is read.
        serve(plan)
    with scratch_folder() as staging:
        data_jobs = prepare_data(plan, staging)
        forecast = print_preview(study, plan, data_jobs, staging, cores, dry_run)
        if dry_run:
            return
        if runs_locally:
            # This is called only for its error, if the run needs a GPU and has none that works.
            needs_cpu(plan)
        # This repeats `check`, and locks `out` against other runs. It also upgrades a folder that
        # an earlier version of fairsure wrote.
        claim(plan, also=[CONFIG])
        cache_prepared_data(plan, data_jobs, staging)
        _write_config(config, staging / CONFIG)
        # This copies the config into `out`, and records that the command "run" wrote it.
        OutputFolder(out).put({CONFIG: staging / CONFIG}, "run")
    out = out.absolute()
    _run_snakemake(_snakemake_arguments(study, out, cores, profile), forecast)
    # This is the summary that the workflow wrote, followed by the path of the report.
    show(final_summary(out), end="")


def _combine_configs(config_file: Path | None, overrides: Raw) -> Raw:
    """Lay the options' config over the file's, and refuse a result that `fairsure run` cannot run.

    An option also wins over a value that the file gives to one setup alone.
    """
    file_config = _read_config(config_file) if config_file else {}
    set_overrides = _drop_unset(overrides)
    config = merge(file_config, set_overrides)
    if isinstance(config.get("setups"), dict):
        for_setups = {
            key: value for key, value in set_overrides.items() if key in Setup.model_fields
        }
        config["setups"] = {
            name: merge(setup_config or {}, for_setups)
            for name, setup_config in config["setups"].items()
        }
    # "base" names a built-in study to start from, and "out" another folder for the results.
    if {"base", "out"} & set(config):
        raise FairsureError(
            "`fairsure run` does not take the config keys base and out. To use them, run "
            "`fairsure snakemake --configfile FILE`."
        )
    # Only `fairsure demo` has no overrides at all, and it runs on built-in data.
    if overrides and not names_data(config):
        raise FairsureError(f"{config_file} names no data: give a file, or data.file in it.")
    return config


def _read_config(path: Path) -> Raw:
    """Read a YAML file that holds a mapping, or nothing."""
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise FairsureError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise FairsureError(f"{path} must hold keys and values.")
    return config


def _write_config(config: Raw, path: Path) -> None:
    """Write the config for the workflow, with the results going to the workflow's own folder.

    `FORMAT_VERSION` is the current version of fairsure's file formats. A config that states an
    older "format_version" keeps it, since its keys are written unchanged.
    """
    version = config.get("format_version", FORMAT_VERSION)
    config = config | {"out": ".", "format_version": version}
    plain_values = json.loads(json.dumps(config, default=str))  # This turns paths into strings.
    path.write_text(CONFIG_HEADER + yaml.safe_dump(plain_values, sort_keys=False), encoding="utf-8")


def _drop_unset(config: Raw) -> Raw:
    """Remove, at every depth, the keys whose value is None or a dict with nothing left in it."""
    kept = {}
    for key, value in config.items():
        if isinstance(value, dict):
            value = _drop_unset(value)
        if value not in (None, {}):
            kept[key] = value
    return kept


def _absolute_study_paths(config: Raw, study: Study) -> Raw:
    """Return a config with only the study's paths, made absolute, to be laid over `config`.

    They are each setup's paths, the plug-ins, and `cache`, the folder of shared text embeddings.
    """
    paths_by_setup = [_absolute_setup_paths(setup) for setup in study.setups.values()]
    if config.get("setups"):
        setup_paths = {"setups": dict(zip(config["setups"], paths_by_setup, strict=True))}
    else:
        setup_paths = paths_by_setup[0]  # The config's top level describes the only setup.
    shared_paths: Raw = {}
    if study.plugins:
        shared_paths["plugins"] = [path.absolute() for path in study.plugins]
    if study.cache:
        shared_paths["cache"] = study.cache.expanduser().absolute()
    return setup_paths | shared_paths


def _absolute_setup_paths(setup: Setup) -> Raw:
    """Return a config with the absolute paths of a setup's data files and of any local encoder.

    "file" is a single table of data, and "files" has a table for each split. The files under "ood"
    hold out-of-distribution rows. An encoder that is not a folder is a name on the Hugging Face
    Hub, and is left out.
    """
    data = setup.data
    data_paths = {
        "file": data.file.absolute() if data.file else None,
        "files": {split: path.absolute() for split, path in data.files.items()},
        "ood": {name: path.absolute() for name, path in data.ood.items()},
    }
    encoder = Path(setup.model.encoder).expanduser()
    model_paths = {"encoder": encoder.absolute() if encoder.is_dir() else None}
    return _drop_unset({"data": data_paths, "model": model_paths})


def _snakemake_arguments(
    study: Study, out: Path, cores: int | None, profile: str | None
) -> list[str]:
    """Return the command-line arguments that make Snakemake run the config in the folder `out`.

    With a Snakemake `profile`, such as "slurm", that decides where jobs run, and `cores` is unused.
    """
    arguments = ["--profile", profile] if profile else ["--cores", str(cores or "all")]
    # A setup's `engine` is the code that trains it, which may be the third-party library fairlib.
    # That needs a Python environment of its own, which conda provides unless the user has named an
    # interpreter in FAIRLIB_PYTHON.
    uses_fairlib = any(setup.engine == "fairlib" for setup in study.setups.values())
    if uses_fairlib and "FAIRLIB_PYTHON" not in os.environ:
        arguments += ["--software-deployment-method", "conda"]
    arguments += ["--quiet", "rules", "--directory", str(out), "--configfile", str(out / CONFIG)]
    return arguments


def _run_snakemake(arguments: list[str], forecast: Forecast) -> None:
    """Run Snakemake in this process with a progress display, and return only if it succeeds.

    `forecast` has each job's expected time, from which the progress is estimated. `launch` starts
    Snakemake on fairsure's workflow, and `WATCHED` is the name of an environment variable.
    """
    os.environ[WATCHED] = "1"  # This tells the workflow to leave printing the summary to us.
    logging.getLogger(LOGGER).addFilter(_is_worth_showing)
    try:
        with _exit_quietly_on_interrupt(), show_workflow_progress(forecast):
            launch(arguments)
    except SystemExit as exit_request:  # Snakemake always ends by exiting, even after a success.
        if exit_request.code:
            raise


@contextmanager
def _exit_quietly_on_interrupt() -> Iterator[None]:
    """On Ctrl-C, print one line and exit with the usual status for that signal.

    Snakemake would report the interrupt as an error of its own, in many lines, so its log is muted.
    """
    interrupted = threading.Event()

    def on_interrupt(*_: object) -> None:
        """Record that Ctrl-C was pressed, and raise the usual exception."""
        interrupted.set()
        raise KeyboardInterrupt

    # A shell starts a background job with the signal ignored, and that must stay so.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, on_interrupt)
    logging.getLogger(LOGGER).addFilter(lambda _: not interrupted.is_set())
    try:
        yield
    finally:
        if interrupted.is_set():
            show("Interrupted. Run the same command again to carry on.", file=sys.stderr)
            sys.exit(128 + signal.SIGINT)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Return whether to show a line of Snakemake's log, which only warnings and errors are.

    Its report that a job's process failed is dropped too, since the job has shown its own log.
    Snakemake's `--quiet all` cannot do this, because it would hide Snakemake's own errors as well.
    """
    return record.levelno > logging.INFO and "CalledProcessError" not in record.getMessage()
