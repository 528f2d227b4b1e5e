"""Source to splits: `rows.parquet`, and the model's raw input in `inputs.parquet`."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.data import splits
from fairsure.data.labelled import Columns, Labelled, read_labelled, read_unlabelled
from fairsure.data.tabular import TableEncoder
from fairsure.errors import FairsureError
from fairsure.stages.task import Task, record_of
from fairsure.storage import Json, checksum, to_vectors

DEMO_ROWS, DEMO_OOD_ROWS = 4000, 300
BUILT_IN = {"demo": "fairsure.data.demo", "paper": "fairsure.paper.datasets"}
Inputs: TypeAlias = np.ndarray | pa.ChunkedArray


def run(task: Task) -> Json:
    files = {key: Path(path) for key, path in task.job.context["files"].items()}
    facts = _labelled(task, files) if task.settings["part"] == "labelled" else _ood(task, files)
    sums = task.settings["checksums"]
    for key, path in files.items():  # after reading, so that no edit can slip in between
        if checksum(path) != sums[key]:
            raise FairsureError(f"{path} changed after the run began. Run it again.")
    task.provenance["checksums"] = {path.name: sums[key] for key, path in files.items()}
    return facts


def _built_in(name: str) -> Any:
    """Imported by name, so that its code is in the key of only the studies that use it."""
    return import_module(BUILT_IN[name])


def _read(task: Task, files: dict[str, Path]) -> Labelled:
    settings = task.settings
    splitting = settings["split_seed"], settings["calibration_share"]
    if settings["source"] == "file":
        return read_labelled(files, Columns(**settings["columns"]), *splitting)
    if settings["source"] == "demo":
        frame = (
            _built_in("demo").biographies(round(DEMO_ROWS * settings["sample"])).assign(split="all")
        )
        data = Labelled(frame.drop(columns="text"), pa.chunked_array([frame["text"].tolist()]), [])
    else:
        data = _built_in("paper").labelled(
            task.input("download"), settings["sample"], task.stand_in
        )
    data.rows = data.rows.astype({"label": "category", "group": "category"})
    data.rows["split"] = splits.fill_splits(data.rows, *splitting)
    return data


def _labelled(task: Task, files: dict[str, Path]) -> Json:
    data, source = _read(task, files), task.settings["source"]
    rows = data.rows
    if "imbalanced" not in rows:
        rows["imbalanced"] = True
    rows["balanced"] = splits.balanced(
        rows, None if "download" in task.job.inputs else task.settings["split_seed"]
    )
    rows.insert(0, "id", np.arange(len(rows)))
    rows["split"] = pd.Categorical(rows["split"], splits.SPLITS)
    rows = rows.sort_values("split", kind="stable")
    cells = splits.count_cells(rows)
    splits.require_comparable(cells, ("train", "validation", "test"))
    for text in data.notes:
        task.note("data", text)
    for eval_split, text in splits.cell_warnings(cells):
        task.note("few_rows", text, eval_split)
    if "download" in task.job.inputs and not task.stand_in:
        task.note("data", _built_in("paper").against_published(source, cells))
    names = splits.names_of(rows)
    order = rows["id"].to_numpy()
    task.write("rows", rows[["id", "split", "label", "group", *splits.EVAL_SPLITS]], **names)
    task.write("inputs", _table(order, data.take(order)))
    task.write_results(cells=cells.assign(**task.job.tags))
    return names | {
        "repeated_calibration_rows": data.repeated_calibration_rows,
        "table_encoder": data.table_encoder and asdict(data.table_encoder),
    }


def _ood(task: Task, files: dict[str, Path]) -> Json:
    settings, columns = task.settings, Columns(**task.settings["columns"])
    table = None
    if "labelled" in task.job.inputs:
        table = TableEncoder.from_json(task.record("labelled")["table_encoder"])
    sets: dict[str, Any] = {}
    if settings["source"] == "demo":
        sets["generated_recipes"] = pa.chunked_array([_built_in("demo").recipes(DEMO_OOD_ROWS)])
    for folder in task.inputs("download"):
        texts = _built_in("paper").ood_texts(folder, settings["sample"])
        sets[record_of(folder)["settings"]["source"]] = pa.chunked_array([texts])
    for name, path in files.items():
        sets[name] = read_unlabelled(path, columns.text, table, columns.encoding, columns.decimal)[
            1
        ]
    sizes = pd.DataFrame({"ood_set": list(sets), "rows": [len(part) for part in sets.values()]})
    ids = np.concatenate([np.arange(size) for size in sizes["rows"]])
    names = pd.Categorical(np.repeat(list(sets), sizes["rows"]), list(sets))
    if table:
        inputs = np.concatenate(list(sets.values()))
    else:
        inputs = pa.chunked_array(
            [c for s in sets.values() for c in s.cast(pa.large_string()).chunks]
        )
    task.write("rows", pd.DataFrame({"id": ids, "split": "ood", "ood_set": names}))
    task.write("inputs", _table(ids, inputs))
    task.write_results(ood_sets=sizes.assign(**task.job.tags))
    return {}


def _table(ids: np.ndarray, inputs: Inputs) -> pa.Table:
    if isinstance(inputs, np.ndarray):
        return pa.table({"id": ids, "features": to_vectors(inputs)})
    return pa.table({"id": ids, "text": inputs})
