"""Format 1: its cache keys, its defaults, its notes, and which files it wrote.

Its keys hashed the text of the source files. A study that it began keeps those keys for every job
whose revision has not moved since, so nothing in the cache is renamed or rewritten. The text is in
`format1_sources.tar.xz`, which is hashed and never run. A table of digests would not do, because a
plug-in's text was hashed together with ours.
"""

import json
import re
import tarfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fairsure.errors import FairsureError
from fairsure.storage import Json, digest, files_in, read_json

HERE = Path(__file__).parent
DEFAULTS: Json = json.loads((HERE / "format1_defaults.json").read_bytes())
# The stages whose results it hands on. The later ones take seconds, and run again.
KEPT = {
    "generate",
    "download",
    "prepare",
    "encode",
    "train",
    "fairlib",
    "predict",
    "refit",
    "select",
}
LATER = {"joint", "posterior"}  # methods and scores that its `all` did not take in
DEMO = {"data": {"skew": "mild"}, "seeds": [1, 2, 3], "target_risk": 0.1, "max_miss": None}
ROOTS = {"demo": "fairsure.data.demo", "datasets": "fairsure.paper.datasets"}
IMPORT = re.compile(
    r"^\s*(?:from (fairsure[\w.]*) import (\([^)]*\)|.*)|import (fairsure[\w.]*))", re.MULTILINE
)
LONG_TABLES = ["metrics.parquet", "curves.parquet", "search.parquet", "sweep.parquet"]
FIXED_NAMES = [*LONG_TABLES, "metrics.csv", "provenance.json", "decision.json", "report.html"]
CONFIG_HEADER = b"# Written by `fairsure run`, which rewrites it.\n"


def began(folder: Path) -> bool:
    """Whether format 1 ran a study in this folder."""
    return any(_format1(path).get("jobs") for path in folder.glob("cache/plans/*.json"))


def wrote(job_folder: Path) -> bool:
    return bool(_format1(job_folder / "record.json"))


def _format1(path: Path) -> Json:
    """The content of one of its JSON files; nothing for any other file."""
    try:
        saved = read_json(path)
    except (FairsureError, TypeError):
        return {}
    return saved if saved["format_version"] == 1 else {}


@cache
def code_digest(stage: str, built_in: tuple[str, ...], plugins: tuple[str, ...]) -> str:
    """What stood for the code in a key: the stage's text, and that of all that it imported."""
    ours = _sources()
    roots = [ROOTS.get(name, f"fairsure.debiasing.{name}") for name in built_in]
    pending = [f"fairsure.stages.{stage}", *(["fairlib_train"] if stage == "fairlib" else roots)]
    texts = ours | {path: Path(path).read_text(encoding="utf-8") for path in plugins}
    pending, found = [*pending, *plugins], set()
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
    """Its source files, by module name."""
    with tarfile.open(HERE / "format1_sources.tar.xz") as archive:
        files = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    return {
        re.sub(r"^\w+/|(/__init__)?\.py$", "", name).replace("/", "."): text.decode()
        for name, text in files.items()
    }


def code_label(label: str) -> str:
    """A label of its `trained_with` files as it is spelt now: "train btj"."""
    words = (word for word in label.split(" ") if word != "fairlib_train.py")
    return " ".join(re.sub(r"^fairsure\.\w+\.", "", word) for word in words)


def decision_for(folder: Path, settings: Json, predictions: list[str], scores: Json) -> Json:
    """What it certified with these settings, `predict` jobs and options of scores, if it did."""
    for record in map(_format1, sorted(folder.glob("cache/recommend/*/record.json"))):
        scored = [job for job in record.get("lineage", {}) if job.startswith("score/")]
        if record.get("settings") == settings and len(scored) == len(predictions):
            used = _format1(folder / "cache" / scored[0] / "record.json").get("settings", {})
            if used.get("scores") == scores and set(predictions) <= set(record["lineage"]):
                return record["decision"]
    return {}


def upgrade_note(note: Json) -> Json:
    """Only the words of its notes on small cells said which rows they were about."""
    about_validation = re.match(r"[\w ]* the \w+ validation set", note["text"])
    return note | {"split": "validation"} if about_validation else note


def outputs_in(folder: Path) -> list[str]:
    """The files that one of its studies or audits listed as its own."""
    names = []
    if (about := _format1(folder / "provenance.json")).get("audit") and "fairsure" in about:
        names += [*FIXED_NAMES, *about["published"]]
    if (config := folder / "config.yaml").is_file() and config.read_bytes().startswith(
        CONFIG_HEADER
    ):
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
