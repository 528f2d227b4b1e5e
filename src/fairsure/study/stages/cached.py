"""Reading what stages cached, and caching a model's outputs, with no need for torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.notes import Tags
from fairsure.data.features import FeatureMatrix
from fairsure.data.groups import grouping_columns
from fairsure.data.splits import in_split
from fairsure.results.analysis import ModelRun
from fairsure.store.files import read_meta, read_table, read_vectors, to_vectors
from fairsure.study.stages.facts import ChosenWeights, Encoded, Trained
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Outputs

ROW_COLUMNS = ["id", "label", "group", "imbalanced", "balanced", "ood_set"]
PLACE = "place"  # a resampled row's, among the rows that were prepared and encoded


def prepared_rows(task: Task) -> pd.DataFrame:
    return read_table(task.input("prepare") / "rows.parquet").to_pandas()


def features(task: Task) -> FeatureMatrix:
    if task.facts("encode", Encoded).kind == "given":
        path = task.input("prepare") / "inputs.parquet"
        return FeatureMatrix(read_vectors(path, "features"), read_meta(path).get("levels", []))
    values = read_vectors(task.input("encode") / "inputs.parquet", "features")
    places = _places(task)
    return FeatureMatrix(values if places is None else values[places], [])


def tokens(task: Task) -> pa.ChunkedArray:
    values, places = read_table(task.input("encode") / "inputs.parquet")["tokens"], _places(task)
    return values if places is None else values.take(places)


def _places(task: Task) -> np.ndarray | None:
    """None if the job's rows are all the encoded ones."""
    found = read_table(task.input("prepare") / "rows.parquet", [PLACE])
    return found[PLACE].to_numpy() if found.num_columns else None


def unreadable_rows(task: Task) -> np.ndarray | None:
    """Mark the rows that the model cannot read whole. None if there can be no such row."""
    for folder in (*task.inputs("prepare"), *task.inputs("encode")):
        if (path := folder / "inputs.parquet").exists():
            marks = read_table(path, ["unreadable"])
            if marks.num_columns:
                return marks["unreadable"].to_numpy()
    return None


def write_outputs(
    task: Task,
    name: str,
    rows: pd.DataFrame,
    outputs: dict[str, np.ndarray],
    trained: Trained,
    **meta: Any,
) -> None:
    table = pa.Table.from_pandas(rows.filter(ROW_COLUMNS), preserve_index=False)
    for field, values in outputs.items():
        table = table.append_column(field, to_vectors(values))
    task.write(
        name, table, columns=list(outputs), classes=trained.classes, groups=trained.groups, **meta
    )


def chosen_folder(predict: Path, eval_split: str) -> Path | None:
    """Where the outputs are of the weights that an evaluation split chose."""
    variant = facts_of(predict, ChosenWeights).variant_for(eval_split)
    return predict / variant if variant else None


def cached_run(
    tags: Tags, rows: pd.DataFrame, folder: Path, reads: set[str], more: Sequence[Path] = ()
) -> ModelRun:
    """The model whose outputs are in this chosen folder. It loads only the fields in `reads`.

    `more` are the chosen folders with its OOD rows and its dropout passes.
    """
    eval_split = tags.eval_split
    assert eval_split is not None

    def paths_of(split: str) -> list[Path]:
        """The one with the logits comes first."""
        paths = [place / f"{split}.parquet" for place in (folder, *more)]
        return [path for path in paths if path.exists()] or paths[:1]

    def rows_of(split: str) -> pd.DataFrame:
        if split == "ood":
            return read_table(paths_of(split)[0], ["id", "ood_set"]).to_pandas()
        return rows.loc[in_split(rows, split, eval_split), ["id", "label", *grouping_columns(rows)]]

    def outputs_of(split: str) -> Outputs:
        metas = {path: read_meta(path) for path in paths_of(split)}
        fields, wanted = {}, rows_of(split)["id"]
        for path, meta in metas.items():
            keep = np.isin(read_table(path, ["id"])["id"], wanted) if split != "ood" else np.True_
            for name in reads & set(meta["columns"]):
                values = read_vectors(path, name)
                fields[name] = values if keep.all() else values[keep]
        weights = read_meta(folder / "validation.parquet").get("output_weights", [])
        return Outputs(**fields, output_weights=np.array(weights))

    return ModelRun(tags, rows_of, outputs_of)
