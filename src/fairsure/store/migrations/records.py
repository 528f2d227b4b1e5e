"""The files of earlier formats, in the present one."""

import re
import shutil
from pathlib import Path
from typing import Any

from fairsure.common.errors import short_list
from fairsure.store.files import (
    FORMAT_VERSION,
    Json,
    checksum,
    digest,
    files_in,
    read_json,
    read_meta,
    read_table,
    write_json,
    write_table,
)
from fairsure.store.migrations.gates import FAULT, has_faulty_gate
from fairsure.store.scratch import atomic

RENAMED_SOURCES = {"bios": "bios_hub"}  # `bios` now stands for the paper's own files
QUOTED_ROW = re.compile(r"( rows?,(?: such as)? row \d+) \(.*\)\.", re.DOTALL)
LIKE_AN_ID = re.compile(r"The feature (.*) looks like an id")
LEAKS = (
    "its models were trained on {}, which identifies the rows, so nothing can be certified. "
    "Delete cache/prepare and run again, to train without it"
)
ABOUT_VALIDATION = re.compile(r"[\w ]* the \w+ validation set")


def upgrade_config(given: Any, is_stored: bool = False) -> Any:
    """Without `model.as_declared`. Where it is false, only a stored study can do without it."""
    if not isinstance(given, dict):
        return given
    return {
        key: upgrade_config(value, is_stored)
        for key, value in given.items()
        if not (key == "as_declared" and (value is True or is_stored))
    }


def rename_sources(study: Json, renamed: dict[str, str]) -> None:
    """Give a stored study's settings, in place, the names that its data sets have now."""
    for old, new in renamed.items():
        for data in (setup.get("data") or {} for setup in study["setups"].values()):
            if data.get("source") == old:
                data["source"] = new
        for key in {"sources", "checksums"} & set(study):
            study[key] = {re.sub(rf"^{old}(?=/|$)", new, k): v for k, v in study[key].items()}


def upgrade_manifest(saved: Json, folder: Path) -> Json:
    """A `model.json` or `policy.json`, which may have been copied anywhere."""
    if saved["format_version"] >= 5:
        return saved
    roles: Json = {name: saved[name] for name in ("label", "cut") if name in saved}
    roles["groups"] = saved.get("groups") or {"crossed": ["group"]}
    upgraded = saved | {"decision": upgrade_decision(saved["decision"]), "roles": roles}
    if has_faulty_gate(saved, folder):
        upgraded["fault"] = FAULT
    if saved.get("checksum"):
        upgraded["checksums"] = {"policy.safetensors": saved["checksum"]}
    if saved.get("classes"):  # a study's model, which in format 1 had no checksums
        upgraded["model"] = saved | {"input": _input(saved, saved["text"], saved["architecture"])}
        files = (n for n in files_in(folder) if n.endswith(".safetensors") or "/" in n)
        upgraded["checksums"] = saved.get("checksums") or {n: checksum(folder / n) for n in files}
    return upgraded


def upgrade_facts(record: Json) -> Json:
    """A job's `record.json`, as later jobs read it."""
    if identifiers := record.get("identifiers"):
        record = record | {"objection": LEAKS.format(short_list(identifiers))}
    if "table_encoder" not in record:
        return record
    settings = record["settings"]
    text = settings.get("columns", {}).get("text")
    has_encoder = settings.get("source") != "deepmoji"
    return record | {"input": _input(record, text, has_encoder)}


def _input(saved: Json, text: str | None, has_encoder: Any) -> Json:
    if saved["table_encoder"] or not has_encoder:
        return {"kind": "features", "features": (saved["table_encoder"] or {}).get("columns", [])}
    return {"kind": "text", "column": text or "text"}


def upgrade_decision(saved: Json) -> Json:
    """Format 1 kept neither its bounds nor its share of review, but the test rows' counts."""
    if saved["state"] != "met" or "review" in saved:
        return saved
    overall, *groups = saved["test"]["groups"]
    goal = {"goal": "target_risk", "limit": saved["target_risk"], "attribute": "group"}
    names = [g["group"] for g in groups if g["group"] not in saved.get("not_covered", [])]
    bounds = [goal | {"group": name, "title": name} for name in names]
    return saved | {"bounds": bounds, "review": 1 - overall["accepted"] / overall["rows"]}


def upgrade_records(folder: Path) -> None:
    for path in sorted(folder.glob("cache/*/*/record.json")):
        if (record := _earlier(path)) is None:
            continue
        if record["job"].startswith("evaluate/"):  # `score` does that work now
            shutil.rmtree(path.parent)
            continue
        for job in record["lineage"].values():
            job["notes"] = [_upgrade_note(note) for note in job["notes"]]
        if source := RENAMED_SOURCES.get(record["settings"].get("source")):
            record["settings"]["source"] = source
        if record["job"].startswith("prepare/") and record["settings"]["part"] == "labelled":
            if record["format_version"] == 1:
                _name_the_attribute(path.with_name("rows.parquet"), record["settings"]["columns"])
            record["identifiers"] = _identifiers(record)
        write_json(path, record)


def _earlier(path: Path) -> Json | None:
    """None for a record that is upgraded already, is damaged, or is somebody else's."""
    try:
        record = read_json(path)
    except (ValueError, TypeError):
        return None
    return record if record["format_version"] < 3 and "lineage" in record else None


def _upgrade_note(note: Json) -> Json:
    """Warnings used to quote a row, and only format 1's words said which split they were about."""
    split = {"split": "validation"} if ABOUT_VALIDATION.match(note["text"]) else {}
    return split | note | {"text": QUOTED_ROW.sub(r"\1.", note["text"])}


def _identifiers(record: Json) -> list[str]:
    """A pattern used to take in such columns, with a warning."""
    notes = (LIKE_AN_ID.match(note["text"]) for note in record["lineage"][record["job"]]["notes"])
    names = [note[1][1:-1] for note in notes if note]
    return [name for name in names if name not in record["settings"]["columns"]["features"]]


def _name_the_attribute(path: Path, columns: Json) -> None:
    """Format 1 had one attribute, and did not name it."""
    rows = read_table(path)
    if not any(name.startswith("group:") for name in rows.column_names):
        named = rows.append_column("group:" + " × ".join(columns["group"]), rows["group"])
        write_table(path, named, read_meta(path))


def upgrade_checkpoints(folder: Path, plans: list[Json]) -> None:
    """Format 1 stored a checkpoint's job and details as one text, with its own code in them."""
    jobs = {name: job for plan in plans for name, job in plan["jobs"].items()}
    for name, job in jobs.items():
        if not (path := folder / "cache" / "checkpoints" / name / "state.pt").exists():
            continue
        import torch

        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # training says that it is damaged, and starts again
            continue
        tuned = (read_json(folder / p / "record.json") for p in job["inputs"].get("tuned", []))
        winners = [{k: w[k] for k in ("training", "options") if w.get(k)} for w in tuned]
        owner = {"format_version": FORMAT_VERSION, "key": job["key"], "details": digest(winners)}
        with atomic(path) as scratch:
            torch.save(state | owner, scratch)


def upgrade_code_labels(folder: Path) -> None:
    """In the files that `trained_with` names, format 1 spelt "train btj" with module names."""
    for path in folder.glob("cache/code/*.json"):
        labels = {
            re.sub(r"fairsure\.\w+\.| fairlib_train\.py", "", label): hashed
            for label, hashed in read_json(path).items()
        }
        write_json(path, labels)
