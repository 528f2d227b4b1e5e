"""This module describes storage format 1: its defaults, its hashes of code, and its output files.

A *study* is one run of the fairsure pipeline, and its *plan* is a file that lists its jobs. An
*audit* analyses the predictions of a model that was trained elsewhere. A *plug-in* is a user's own
Python file that adds a debiasing method or an uncertainty score.

Format 1 differed from later ones in two ways that matter here. It identified a job's code by one
hash over the source text of a plug-in and of fairsure's own modules. And it kept no record, file by
file, of which outputs it had written.

A *format* is a numbered version of the way that fairsure stores its files. `Json` is a dictionary
of JSON values. `digest` is a short hash of JSON values, and `checksum` the SHA-256 of a file. A
folder of results has a `provenance.json`, which records how they were made.
"""

import json
import re
import tarfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.store.files import Json, checksum, digest, files_in, read_json
from fairsure.store.scratch import FINISHED

DEFAULTS_FILE = Path(__file__).with_name("format1_defaults.json")
SOURCES_ARCHIVE = Path(__file__).with_name("format1_sources.tar.xz")
# These two list the short names by which a config of format 1 could ask for each.
DEBIASING_METHODS = "standard bteo adv dadv fairbatch gddiff btj inlp leace group_dro"
UNCERTAINTY_SCORES = "sr smp pv bald md ddu deepfool huq entropy energy pnorm rmd knn ensemble"
# What a study that began in format 1 has to remember of it, as fields of `store.origin.Origin`.
ORIGIN_FIELDS: Json = {
    "defaults": json.loads(DEFAULTS_FILE.read_bytes()),
    "built_in": f"{DEBIASING_METHODS} {UNCERTAINTY_SCORES}".split(),
    "demo": {"data": {"skew": "mild"}, "seeds": [1, 2, 3], "target_risk": 0.1, "max_miss": None},
}
# This captures PACKAGE and NAMES in `from PACKAGE import NAMES`, or MODULE in `import MODULE`.
FAIRSURE_IMPORT = re.compile(
    r"^\s*(?:from (fairsure[\w.]*) import (\([^)]*\)|.*)|import (fairsure[\w.]*))", re.MULTILINE
)
# Every folder of results had these files.
RESULT_FILES = [
    "metrics.parquet",
    "curves.parquet",
    "search.parquet",
    "sweep.parquet",
    "metrics.csv",
    "provenance.json",
    "decision.json",
    "report.html",
]
UNFINISHED_RESULTS_FOLDER = "partial"  # the results of an unfinished study, written on request
TABLE_OR_FIGURE = re.compile(r"tables/\w+\.(csv|md|tex)|figures/\w+\.(pdf|png)")
GENERATED_CONFIG_HEADER = b"# Written by `fairsure run`, which rewrites it.\n"


def began_study(folder: Path) -> bool:
    """Return whether format 1 ran a study in this folder, as a stored plan with jobs shows."""
    return any(
        _read_if_format1(path).get("jobs") for path in folder.glob(f"cache/plans/{FINISHED}.json")
    )


def _read_if_format1(path: Path) -> Json:
    """Read a JSON file that format 1 wrote. For any other file, or a missing one, return {}."""
    try:
        content = read_json(path)
    except (FairsureError, TypeError):
        return {}
    return content if content["format_version"] == 1 else {}


def find_plugin_checksums(job: Json, current_plugins: list[Path]) -> list[str] | None:
    """Return a list with the checksum of the plug-in that a job ran, or [] if it ran none.

    The job's "code" lists the fairsure modules and the plug-in's path, and its "code_digest" is the
    joint hash of their text. So the plug-in is recognised by computing that hash again. The study
    may have moved, so the `current_plugins` are tried too. If no file gives the hash, the plug-in
    has been changed or lost, and the result is None.
    """
    modules = [name for name in job["code"] if name.startswith("fairsure.")]
    stored_plugins = [Path(name) for name in job["code"] if name not in modules]
    if not stored_plugins:
        return []
    for plugin in [*stored_plugins, *current_plugins]:
        if plugin.is_file() and _hash_code(modules, plugin) == job["code_digest"]:
            return [checksum(plugin)]
    return None


def _hash_code(modules: list[str], plugin: Path) -> str:
    """Hash, as format 1 did, a plug-in, these modules, and all of fairsure's that they import."""
    fairsure_sources = _read_archived_sources()
    sources = fairsure_sources | {str(plugin): plugin.read_text(encoding="utf-8")}
    pending = [*modules, str(plugin)]
    visited = set()
    while pending:
        name = pending.pop()
        if name in visited or name not in sources:
            continue
        visited.add(name)
        for package, imported_names, module in FAIRSURE_IMPORT.findall(sources[name]):
            dotted_names = [f"{package}.{word}" for word in re.findall(r"\w+", imported_names)]
            pending += dotted_names
            # The package itself did not count if all the names imported from it were modules.
            if not dotted_names or any(dotted not in fairsure_sources for dotted in dotted_names):
                pending.append(package or module)
    return digest(sorted(sources[name] for name in visited))


@cache
def _read_archived_sources() -> dict[str, str]:
    """Read the source text of the release of format 1, by module name. It is hashed, never run."""
    sources = {}
    with tarfile.open(SOURCES_ARCHIVE) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                # For example, src/fairsure/cli/__init__.py becomes fairsure.cli.
                module = re.sub(r"^\w+/|(/__init__)?\.py$", "", member.name).replace("/", ".")
                sources[module] = file.read().decode()
    return sources


def list_unrecorded_outputs(folder: Path) -> list[str]:
    """List the existing files that a study or audit of format 1 wrote, relative to its folder.

    They are *unrecorded*, since format 1 kept no record for each file. So they are worked out from
    the lists of outputs that it stored for other purposes.
    """
    names = []
    provenance = _read_if_format1(folder / "provenance.json")
    # The key "audit" was true for an audit's results, and "fairsure" held the release's version.
    if provenance.get("audit") and "fairsure" in provenance:
        names += [*RESULT_FILES, *provenance["published"]]  # the latter are tables and figures
    config = folder / "config.yaml"
    if config.is_file() and config.read_bytes().startswith(GENERATED_CONFIG_HEADER):
        names.append("config.yaml")
    if began_study(folder):
        # At its start, a study wrote a file that listed its outputs under "published".
        for start_file in folder.glob(f"cache/started/{FINISHED}"):
            for output in _read_if_format1(start_file).get("published", {}):
                names += _list_files_of_output(folder, output)
        names += _list_files_of_output(folder, UNFINISHED_RESULTS_FOLDER)
    return [
        name for name in dict.fromkeys(names) if _stays_inside(name) and (folder / name).is_file()
    ]


def _stays_inside(name: str) -> bool:
    """Return whether a path is relative, and cannot lead out of the folder that it starts from."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _list_files_of_output(folder: Path, output: str) -> Iterable[str]:
    """List the files that make up one output of a study, which is a file or a subfolder.

    A subfolder holds either a saved model or results. The user may have added files to it, so only
    those with the names that format 1 used are listed.
    """
    subfolder = folder / output
    if not subfolder.is_dir():
        # Unfinished results were always a subfolder, so a file of that name is the user's.
        return [] if output == UNFINISHED_RESULTS_FOLDER else [output]
    files = []
    if "decision" in _read_if_format1(subfolder / "model.json"):  # a key of every saved model
        # The model's tokenizer was copied from the cached job that encoded the texts, and
        # "score.safetensors" held the fitted arrays of its uncertainty score.
        tokenizer_files = {path.name for path in folder.glob("cache/encode/*/tokenizer/*")}
        files = ["model.json", "network.safetensors", "score.safetensors"]
        files += [f"tokenizer/{file}" for file in tokenizer_files]
    elif "fairsure" in _read_if_format1(subfolder / "provenance.json"):  # the release's version
        files = [*RESULT_FILES, *filter(TABLE_OR_FIGURE.fullmatch, files_in(subfolder))]
    return [f"{output}/{file}" for file in files]
