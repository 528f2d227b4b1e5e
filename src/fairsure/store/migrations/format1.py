"""Format 1: its defaults, which plug-ins its jobs ran, and which files it wrote."""

import json
import re
import tarfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.store.files import Json, checksum, digest, files_in, read_json

HERE = Path(__file__).parent
METHODS = "standard bteo adv dadv fairbatch gddiff btj inlp leace group_dro"
SCORES = "sr smp pv bald md ddu deepfool huq entropy energy pnorm rmd knn ensemble"
ORIGIN: Json = {
    "defaults": json.loads((HERE / "format1_defaults.json").read_bytes()),
    "built_in": f"{METHODS} {SCORES}".split(),
    "demo": {"data": {"skew": "mild"}, "seeds": [1, 2, 3], "target_risk": 0.1, "max_miss": None},
}
IMPORT = re.compile(
    r"^\s*(?:from (fairsure[\w.]*) import (\([^)]*\)|.*)|import (fairsure[\w.]*))", re.MULTILINE
)
LONG_TABLES = ["metrics.parquet", "curves.parquet", "search.parquet", "sweep.parquet"]
FIXED_NAMES = [*LONG_TABLES, "metrics.csv", "provenance.json", "decision.json", "report.html"]
CONFIG_HEADER = b"# Written by `fairsure run`, which rewrites it.\n"


def began(folder: Path) -> bool:
    """Whether format 1 ran a study in this folder."""
    return any(_format1(path).get("jobs") for path in folder.glob("cache/plans/*.json"))


def _format1(path: Path) -> Json:
    """The content of one of its JSON files; nothing for any other file."""
    try:
        saved = read_json(path)
    except (FairsureError, TypeError):
        return {}
    return saved if saved["format_version"] == 1 else {}


def plugin_checksums(job: Json, present: list[Path]) -> list[str] | None:
    """Of the plug-in that the job ran, if any. None if no file is as that plug-in was then.

    The study may have moved since, so the `present` plug-ins are tried as well.
    """
    ours = [root for root in job["code"] if root.startswith("fairsure.")]
    if ours == job["code"]:
        return []
    for path in [*(Path(root) for root in job["code"] if root not in ours), *present]:
        if path.is_file() and _code_digest(ours, path) == job["code_digest"]:
            return [checksum(path)]
    return None


def _code_digest(roots: list[str], plugin: Path) -> str:
    """It hashed a plug-in's text together with that of all our modules that the job imported."""
    ours = _sources()
    texts = ours | {str(plugin): plugin.read_text(encoding="utf-8")}
    pending, found = [*roots, str(plugin)], set()
    while pending:
        if (name := pending.pop()) in found or name not in texts:
            continue
        found.add(name)
        for package, names, module in IMPORT.findall(texts[name]):
            parts = [f"{package}.{part}" for part in re.findall(r"\w+", names)]
            only_modules = parts and all(part in ours for part in parts)
            pending += parts if only_modules else [package or module, *parts]
    return digest(sorted(texts[name] for name in found))


@cache
def _sources() -> dict[str, str]:
    """Its source files, by module name. They are hashed, and never run."""
    with tarfile.open(HERE / "format1_sources.tar.xz") as archive:
        files = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    return {
        re.sub(r"^\w+/|(/__init__)?\.py$", "", name).replace("/", "."): text.decode()
        for name, text in files.items()
    }


def unrecorded_outputs(folder: Path) -> list[str]:
    """The files that one of its studies or audits listed as its own."""
    names = []
    if (about := _format1(folder / "provenance.json")).get("audit") and "fairsure" in about:
        names += [*FIXED_NAMES, *about["published"]]
    config = folder / "config.yaml"
    if config.is_file() and config.read_bytes().startswith(CONFIG_HEADER):
        names.append("config.yaml")
    if began(folder):
        for stamp in folder.glob("cache/started/*"):
            for name in _format1(stamp).get("published", {}):
                names += _listed_files(folder, name)
        names += _listed_files(folder, "partial")
    inside = (
        name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts
    )
    return [name for name in dict.fromkeys(inside) if (folder / name).is_file()]


def _listed_files(folder: Path, name: str) -> Iterable[str]:
    """A folder was listed whole, but the user may have added files to it."""
    place = folder / name
    if not place.is_dir():
        return [] if name == "partial" else [name]
    files = []
    if "decision" in _format1(place / "model.json"):
        tokenizers = {path.name for path in folder.glob("cache/encode/*/tokenizer/*")}
        files = ["model.json", "network.safetensors", "score.safetensors"]
        files += [f"tokenizer/{file}" for file in tokenizers]
    elif "fairsure" in _format1(place / "provenance.json"):
        views = (
            re.fullmatch(r"tables/\w+\.(csv|md|tex)|figures/\w+\.(pdf|png)", n)
            for n in files_in(place)
        )
        files = [*FIXED_NAMES, *(view[0] for view in views if view)]
    return [f"{name}/{file}" for file in files]
