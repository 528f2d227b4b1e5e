"""This module converts the files and records of earlier storage formats to the current one.

A *format* is a numbered version of the way that fairsure stores its files. FORMAT_VERSION is the
current one. `Json` is a dictionary of JSON values. `digest` is a short hash of JSON values, and
`checksum` the SHA-256 of a file.

These terms are used here:

- A *study* is one run of the fairsure pipeline. Its *plan* lists its jobs. A *setup* is one data
  set with one model in a study. An *audit* analyses the predictions of a model trained elsewhere.
- A finished job has a folder `cache/<job id>/`, and its id is `<stage>/<name>-<key>`. The *stage*
  is the type of job, such as "prepare", which splits the rows. The *key* is a hash of its settings.
- A job's *record* is the `record.json` in its folder. Under "lineage" it has a summary, by job id,
  of this job and all that it depends on. Each summary has "notes": warnings for the report.
- A *policy* is a model's rule for sending rows to a person. A *decision* records the chosen policy,
  and whether held-out rows *certified* that it meets the user's *goals*, such as a limit on the
  error rate. A *manifest* is the JSON file that describes a saved policy: `model.json` for a study,
  and `policy.json` for an audit.
- A *group* is a demographic group. A job's *facts* are the values that it returned for later jobs,
  and are stored in its record.
"""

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
from fairsure.store.migrations.gates import FAULTY_GATE_MESSAGE, has_faulty_gate
from fairsure.store.scratch import FINISHED, atomic

# The current name of each built-in data set that formats 1 and 2 knew by another. Their "bios" was
# a copy of the Bias in Bios biographies from the Hugging Face Hub, and that name now means the
# original files.
RENAMED_DATA_SETS = {"bios": "bios_hub"}
IDENTIFIER_OBJECTION = (
    "its models were trained on {}, which identifies the rows, so nothing can be certified. "
    "Delete cache/prepare and run again, to train without it"
)
# These match the text of notes that formats 1 and 2 wrote.
NOTE_QUOTING_A_ROW = re.compile(r"( rows?,(?: such as)? row \d+) \(.*\)\.", re.DOTALL)
NOTE_ABOUT_AN_ID_COLUMN = re.compile(r"The feature (.*) looks like an id")
NOTE_ABOUT_VALIDATION = re.compile(r"[\w ]* the \w+ validation set")


def upgrade_config(config: Any, is_stored: bool = False) -> Any:
    """Return a config without the former setting `model.as_declared`, at any depth.

    It said whether to use a text encoder as its own files declare, with any prompt and extra
    layers. That is no longer a choice, so the value true is dropped. The value false is dropped
    only if the study `is_stored`, with its texts already encoded. Otherwise it stays, so that the
    config is refused and does not silently get another model.
    """
    if not isinstance(config, dict):
        return config
    return {
        key: upgrade_config(value, is_stored)
        for key, value in config.items()
        if not (key == "as_declared" and (value is True or is_stored))
    }


def rename_sources(study: Json, renamed: dict[str, str]) -> None:
    """Edit a study's config in place, to call its built-in data sets by their current names.

    A config calls such a data set a "source". `renamed` maps each earlier name to the current one.
    """
    for old_name, new_name in renamed.items():
        for setup in study["setups"].values():
            data_settings = setup.get("data") or {}
            if data_settings.get("source") == old_name:
                data_settings["source"] = new_name
        # "sources" has the paths of local copies by "<data set>", and "checksums" has the expected
        # hashes by "<data set>/<file>".
        for section in {"sources", "checksums"} & set(study):
            study[section] = {
                re.sub(rf"^{old_name}(?=/|$)", new_name, key): value
                for key, value in study[section].items()
            }


def upgrade_manifest(saved: Json, folder: Path) -> Json:
    """Convert a manifest from before format 5, whose other files are in `folder`.

    A saved policy may have been copied anywhere, so it is converted each time that it is read.
    """
    if saved["format_version"] >= 5:
        return saved
    # "roles" says what the columns of new rows mean, and "fault" why a policy cannot be used.
    upgraded = saved | {
        "decision": upgrade_decision(saved["decision"]),
        "roles": _gather_column_roles(saved),
    }
    if has_faulty_gate(saved, folder):  # its out-of-distribution check was fitted wrongly
        upgraded["fault"] = FAULTY_GATE_MESSAGE
    if saved.get("checksum"):  # an audit's policy had at most one other file
        upgraded["checksums"] = {"policy.safetensors": saved["checksum"]}
    # Only a study's manifest has the names of the "classes". It described the model at the top
    # level, not under "model".
    if saved.get("classes"):
        # "text" names the column of texts, "architecture" describes any text encoder, and
        # "table_encoder" says how a table's columns became numbers.
        model_input = _describe_model_input(
            saved["table_encoder"], saved["text"], has_text_encoder=bool(saved["architecture"])
        )
        upgraded["model"] = saved | {"input": model_input}
        upgraded["checksums"] = saved.get("checksums") or _checksum_model_files(folder)
    return upgraded


def _gather_column_roles(manifest: Json) -> Json:
    """Gather the fields of an earlier manifest that say what the columns of new rows mean.

    "label" names the column of classes, "cut" is a threshold that makes two classes of a numeric
    label, and "groups" names the columns of groups. By default that is the one column "group",
    given under "crossed", the list of columns whose combinations form the groups.
    """
    roles: Json = {name: manifest[name] for name in ("label", "cut") if name in manifest}
    roles["groups"] = manifest.get("groups") or {"crossed": ["group"]}
    return roles


def _checksum_model_files(folder: Path) -> dict[str, str]:
    """Compute the checksums that format 1 lacked, of a model's weights and tokenizer files."""
    # `files_in` gives relative paths at any depth. The only subfolder was the tokenizer's.
    names = [name for name in files_in(folder) if name.endswith(".safetensors") or "/" in name]
    return {name: checksum(folder / name) for name in names}


def upgrade_facts(record: Json) -> Json:
    """Add to a job's record the fields that later jobs now expect. Only "prepare" has any.

    "objection" is a reason why no new policy may be certified: the models were trained on columns
    that identify the rows, which `upgrade_records` lists as "identifiers". "input" describes what
    the model reads, and replaces "table_encoder".
    """
    if id_columns := record.get("identifiers"):
        record = record | {"objection": IDENTIFIER_OBJECTION.format(short_list(id_columns))}
    if "table_encoder" not in record:
        return record
    settings = record["settings"]
    model_input = _describe_model_input(
        record["table_encoder"],
        text_column=settings.get("columns", {}).get("text"),
        # The "source" names the data set. The built-in "deepmoji", of tweets, comes as feature
        # vectors, and the others as texts.
        has_text_encoder=settings.get("source") != "deepmoji",
    )
    return record | {"input": model_input}


def _describe_model_input(
    table_encoder: Json | None, text_column: str | None, has_text_encoder: bool
) -> Json:
    """Describe, in the current form, whether a model reads columns of features or one of text.

    `table_encoder` is the earlier description of how each column of a table became numbers. Its
    "columns" have one entry for each, with its name and coding. It was empty for a model that read
    texts or ready-made feature vectors.
    """
    if table_encoder or not has_text_encoder:
        return {"kind": "features", "features": (table_encoder or {}).get("columns", [])}
    return {"kind": "text", "column": text_column or "text"}


def upgrade_decision(decision: Json) -> Json:
    """Add the fields "bounds" and "review" to a certified decision of format 1, which lacked them.

    "bounds" lists each limit that was certified. Format 1 had one goal, "target_risk": a limit on
    the error rate of the automatic decisions, in each group that was not listed as "not_covered",
    which means left out of the guarantee. "review" is the share of rows that go to a person, and is
    taken here from the test rows.
    """
    is_certified = decision["state"] == "met"
    if not is_certified or "review" in decision:
        return decision
    # Each entry counts the test "rows", and those "accepted", or decided automatically. The first
    # is for all rows together.
    overall_counts, *counts_by_group = decision["test"]["groups"]
    # A bound's "attribute" is the column that the groups come from, and its "title" is what
    # messages call its group.
    shared_fields = {"goal": "target_risk", "limit": decision["target_risk"], "attribute": "group"}
    groups = [counts["group"] for counts in counts_by_group]
    bounds = [
        shared_fields | {"group": group, "title": group}
        for group in groups
        if group not in decision.get("not_covered", [])
    ]
    automatic_share = overall_counts["accepted"] / overall_counts["rows"]
    return decision | {"bounds": bounds, "review": 1 - automatic_share}


def upgrade_records(folder: Path) -> None:
    """Rewrite, in a study's folder, the record of each job that format 1 or 2 cached."""
    for path in sorted(folder.glob("cache/*/*/record.json")):
        record = _read_if_format_1_or_2(path)
        if record is None:
            continue
        # The stage "evaluate" computed metrics. Another stage now does so, so its jobs are deleted.
        if record["job"].startswith("evaluate/"):
            shutil.rmtree(path.parent)
            continue
        settings = record["settings"]
        for job_summary in record["lineage"].values():
            job_summary["notes"] = [_upgrade_note(note) for note in job_summary["notes"]]
        if new_name := RENAMED_DATA_SETS.get(settings.get("source")):
            settings["source"] = new_name
        # The other "part" that a job can prepare is the out-of-distribution rows.
        if record["job"].startswith("prepare/") and settings["part"] == "labelled":
            if record["format_version"] == 1:
                _add_named_group_column(path.with_name("rows.parquet"), settings["columns"])
            record["identifiers"] = _find_id_columns(record)
        write_json(path, record)


def _read_if_format_1_or_2(path: Path) -> Json | None:
    """Read a job's record. Return None if it is upgraded already, damaged, or not fairsure's."""
    try:
        record = read_json(path)
    except (ValueError, TypeError):
        return None
    return record if record["format_version"] < 3 and "lineage" in record else None


def _upgrade_note(note: Json) -> Json:
    """Remove from a note the content of any row that it quotes, which may be private.

    A note about the validation rows also gets the field "split". In format 1 only its text said so.
    """
    default_fields = {"split": "validation"} if NOTE_ABOUT_VALIDATION.match(note["text"]) else {}
    return default_fields | note | {"text": NOTE_QUOTING_A_ROW.sub(r"\1.", note["text"])}


def _find_id_columns(record: Json) -> list[str]:
    """Find, in the record of a "prepare" job, the columns of ids that became features by accident.

    A pattern of feature names in the config, such as "feature_*", used to take in such a column
    with only a note. A column whose exact name is in the config's "features" was meant, and is not
    listed.
    """
    id_columns = []
    for note in record["lineage"][record["job"]]["notes"]:
        if match := NOTE_ABOUT_AN_ID_COLUMN.match(note["text"]):
            id_columns.append(match[1][1:-1])  # the name without its quotes
    return [name for name in id_columns if name not in record["settings"]["columns"]["features"]]


def _add_named_group_column(rows_file: Path, column_settings: Json) -> None:
    """Copy the column "group" of format 1's rows to one with a name such as "group:sex × race".

    Later formats can group the rows in several ways, and name each after the user's columns that it
    combines. Format 1 had only one way, and did not name it. `column_settings` lists its columns
    under "group".
    """
    rows = read_table(rows_file)
    if not any(name.startswith("group:") for name in rows.column_names):
        new_name = "group:" + " × ".join(column_settings["group"])
        write_table(rows_file, rows.append_column(new_name, rows["group"]), read_meta(rows_file))


def upgrade_checkpoints(folder: Path, plans: list[Json]) -> None:
    """Rewrite the fields that say which job each of a study's training checkpoints belongs to.

    These are now the job's "key", and as "details" a hash of the settings that a grid search chose
    for it. Format 1 stored both as one text, which also depended on its own source code.
    """
    jobs = {job_id: job for plan in plans for job_id, job in plan["jobs"].items()}
    for job_id, job in jobs.items():
        path = folder / "cache" / "checkpoints" / job_id / "state.pt"
        if not path.exists():
            continue
        import torch

        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # training will say that the checkpoint is damaged, and start again
            continue
        # The inputs "tuned" are the jobs that concluded the steps of a grid search.
        search_folders = job["inputs"].get("tuned", [])
        choices = [_read_search_choice(folder / search) for search in search_folders]
        owner = {"format_version": FORMAT_VERSION, "key": job["key"], "details": digest(choices)}
        with atomic(path) as temporary_path:
            torch.save(state | owner, temporary_path)


def _read_search_choice(job_folder: Path) -> Json:
    """Read the "training" settings or debiasing "options" that a job of a grid search chose."""
    record = read_json(job_folder / "record.json")
    return {name: record[name] for name in ("training", "options") if record.get(name)}


def upgrade_code_labels(folder: Path) -> None:
    """Shorten the labels in a study's `cache/code/` files to their current form.

    Each file holds the hashes of the code that trained the models, so that the config key
    `trained_with` can keep those models when the code changes. A hash's label names a stage and a
    debiasing method: "train <method>". Format 1 wrote "train fairsure.debiasing.<method>", and
    added a script's name where the library fairlib did the training.
    """
    for path in folder.glob(f"cache/code/{FINISHED}.json"):
        hash_by_label = {
            re.sub(r"fairsure\.\w+\.| fairlib_train\.py", "", label): code_hash
            for label, code_hash in read_json(path).items()
        }
        write_json(path, hash_by_label)
