"""This package opens what earlier releases stored. No other code knows their formats.

Each stored file has a format version, and FORMAT_VERSION is the current one. `Json` is a dictionary
of JSON values. A *study* is one run of the fairsure pipeline, with its folder of cached jobs. Its
*origin* (`Origin`) is a file that holds the defaults which it began with, and the cached jobs and
chosen models that it keeps from earlier releases. Its *plans* are files that list the jobs which it
was to run. An *audit* analyses the predictions of a model that was trained elsewhere.

Start with `upgrade`, below, which brings a study's folder to the current format. It draws on:

- `format1.py` and `format2.py`, which describe those two formats.
- `rekey.py`, which finds the cached jobs that need not run again.
- `records.py`, which converts single files and records.
- `gates.py`, which detects out-of-distribution checks that formats 3 and 4 fitted wrongly.

`pickles.py` stands apart, and reads estimators that earlier releases pickled.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fairsure.common.syntax import SourceFile, digest_of
from fairsure.records import from_json
from fairsure.store.files import FORMAT_VERSION, Json, checksum, read_json, read_record
from fairsure.store.migrations import format1, format2
from fairsure.store.migrations.records import (
    upgrade_checkpoints,
    upgrade_code_labels,
    upgrade_records,
)
from fairsure.store.migrations.rekey import (
    find_policies_to_keep,
    find_what_carries_over,
    read_stored_plans,
)
from fairsure.store.origin import ORIGIN_FILE, Origin

# A unit is a set of rows that are not independent, such as one patient's. Releases from before that
# setting took every row to be independent, without asking the user. The value "" stands for that.
DEFAULTS_BEFORE_UNITS = {"data.unit": ""}


def holds_a_study(folder: Path) -> bool:
    """Return whether any release has run a study in this folder."""
    # Format 1 had no origin file.
    return (folder / ORIGIN_FILE).exists() or format1.began_study(folder)


def predates_idle_keys(config: Json, origin: Origin) -> bool:
    """Return whether a config or its study is older than format 4, and so may have idle keys.

    A config key is idle if it has no effect on the given data. Format 4 began to refuse those. It
    also added the setting "skews", for resampling the rows to tie classes to groups more or less
    strongly, so a study that has no default for that began earlier.
    """
    return "skews" not in origin.defaults or int(config.get("format_version", FORMAT_VERSION)) < 4


def kept_audit_defaults(stored: Json, asked: Json) -> tuple[Json, list[str]]:
    """Return the earlier defaults that an audit keeps when it runs again, and warnings about them.

    `stored` are the options of the earlier run, and `asked` those of this one. The only such
    default is that all rows are independent. It is kept unless the user now sets "unit", the column
    that ties dependent rows together, such as a patient's id. A *goal*, in the warning, is a limit
    that the user sets, such as on the error rate.
    """
    # A "unit" of "" means that all rows are independent, and None that the user has not set it.
    took_rows_as_independent = stored.get("unit", "") == ""
    if not took_rows_as_independent or asked["unit"] is not None:
        return {}, []
    warning = (
        "This audit takes all rows to be independent, as the release that began it did. To decide "
        "anew, change a goal or write to another folder."
    )
    return {"unit": ""}, [warning]


def _read_format_version(folder: Path) -> int:
    """Read the format version of a study's folder. Only format 1 had no origin file."""
    origin_file = folder / ORIGIN_FILE
    return read_json(origin_file)["format_version"] if origin_file.exists() else 1


def stored_origin(folder: Path, plugins: Iterable[Path]) -> Origin:
    """Read the origin of an existing study, converted to the current format.

    This writes nothing, so a dry run can call it. `plugins` are the user's own Python files that
    the study loads, which are needed to recognise the cached jobs that ran them.
    """
    version = _read_format_version(folder)
    origin_file = folder / ORIGIN_FILE
    if version == FORMAT_VERSION:
        return read_record(origin_file, Origin)
    # Under "format", an origin file of format 2 has the version that the study began in.
    saved: Json = read_json(origin_file) if origin_file.exists() else {"format": 1}
    plugins = list(plugins)
    if version >= 3:
        origin = _upgrade_origin_of_format_3_or_4(saved, folder)
    else:
        origin = _upgrade_origin_of_format_1_or_2(saved, folder, plugins)
    return replace(origin, plugin_checksums=_checksums_by_class_syntax(plugins))


def _checksums_by_class_syntax(plugins: list[Path]) -> dict[str, str]:
    """Return each plug-in's checksum, by the hash of the syntax of each class in it.

    A `SourceFile` is a parsed Python file, and `needed_by` gives the statements behind one class. A
    class that is not defined at the top level goes by the hash of the whole file.
    """
    checksum_by_syntax: dict[str, str] = {}
    for path in plugins:
        source = SourceFile.read(path)
        syntaxes = [digest_of(source.needed_by(name)) for name in source.class_names]
        checksum_by_syntax |= dict.fromkeys([source.digest, *syntaxes], checksum(path))
    return checksum_by_syntax


def _defaults_before_their_keys(folder: Path) -> Json:
    """Return the values that stand for what a study did before some settings existed.

    One that ran the debiasing method "joint", which infers each row's group, could deploy it.
    """
    jobs = (job for plan in read_stored_plans(folder) for job in plan["jobs"].values())
    methods = {(job.get("tags") or {}).get("debiasing") for job in jobs}
    return DEFAULTS_BEFORE_UNITS | ({"infer_groups": True} if "joint" in methods else {})


def _upgrade_origin_of_format_3_or_4(saved: Json, folder: Path) -> Origin:
    """Add to a saved origin any missing default of "data.unit", and the policies in use.

    A policy is a chosen model with its rule for sending rows to a person.
    """
    policies = find_policies_to_keep(folder, read_stored_plans(folder), saved.get("policies", {}))
    defaults = _defaults_before_their_keys(folder) | saved["defaults"]
    return from_json(Origin, saved | {"defaults": defaults, "policies": policies})


def _upgrade_origin_of_format_1_or_2(saved: Json, folder: Path, plugins: list[Path]) -> Origin:
    """Build an origin from the study's cached jobs, and from the format that it began in.

    In format 2 the origin file held only the defaults, and under "format" the version that the
    study began in. Each format's ORIGIN_FIELDS has what is known of it, such as its built-in
    methods. What *carries over* is the cached jobs, chosen models and data sets that the study
    keeps.
    """
    first_format = format1.ORIGIN_FIELDS if saved["format"] == 1 else format2.ORIGIN_FIELDS
    defaults = _defaults_before_their_keys(folder) | first_format["defaults"]
    defaults |= saved.get("defaults", {})
    # This setting, of whether to use a text encoder's own prompt and extra layers, is gone.
    defaults.pop("model.as_declared", None)
    carried_over = find_what_carries_over(folder, read_stored_plans(folder), plugins)
    return from_json(Origin, first_format | carried_over | {"defaults": defaults})


def upgrade(folder: Path, plugins: Iterable[Path]) -> None:
    """Bring a study's folder to the current format, unless it is in that already.

    Each step replaces whole files and can be repeated. The origin is written last, so if the
    process is killed, the next run takes the upgrade up again. `plugins` are the user's own Python
    files that the study loads.
    """
    version = _read_format_version(folder)
    if version == FORMAT_VERSION:
        return
    origin = stored_origin(folder, plugins)
    if version < 3:
        # These rewrite each cached job's `record.json`, the saved states of unfinished training,
        # and the names under which the hashes of the training code are stored.
        upgrade_records(folder)
        upgrade_checkpoints(folder, read_stored_plans(folder))
        upgrade_code_labels(folder)
    origin.save(folder)
