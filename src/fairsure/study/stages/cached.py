"""This module reads what earlier stages of the pipeline cached, and caches a model's outputs.

It does not need torch. A `Task` is one running job, with the folders of the earlier jobs that it
reads. Its input "prepare" has the rows' labels, groups and splits in `rows.parquet`, and their raw
texts or features in `inputs.parquet`. Its input "encode" has the encoded texts, in a file of the
same name. If the job works on a resampled subset of the rows, "prepare" has only that subset, while
"encode" still has all the rows.

A *split* is a set of rows such as "train", "test", or "ood" for out-of-distribution rows. An
*evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
"balanced" a subsample with equal-sized groups in each class. Each chooses its own best weights from
a training run. A *variant* is one such set of weights, named after the evaluation splits that chose
it. A model's outputs, such as "logits" and "hidden" states, are in `<variant>/<split>.parquet`.

`facts_of` and `task.returned_by` read the record that a job returned. `Encoded` says whether the
rows came with features ("given"). `ChosenWeights` lists a training run's variants, and `Trained`
adds the names of the classes and demographic groups.

`read_table` reads a parquet file, or those of the named columns that it has. `read_meta` reads its
metadata. `read_vectors` reads a column of vectors as a NumPy array, and `to_vectors` makes one such
column. A `FeatureMatrix` has features as rows × columns, and as `levels` each column's number of
categories, or 0 if it is numeric. `Outputs` holds a model's arrays on some rows. A `ModelRun` holds
a function that reads a split's rows, and one that reads its `Outputs`. `Tags` label a result with
its debiasing method, seed and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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

# These columns of the rows, where they exist, are cached beside a model's outputs. "ood_set" names
# the data set that an out-of-distribution row comes from.
ROW_COLUMNS = ["id", "label", "group", "imbalanced", "balanced", "ood_set"]
# Resampled rows have this column, with each one's position among all the rows that were encoded.
PREPARED_POSITION_COLUMN = "place"


def read_prepared_rows(task: Task) -> pd.DataFrame:
    """Read the ids, splits, labels and groups of the rows that the job works on."""
    return read_table(task.input_folder("prepare") / "rows.parquet").to_pandas()


def read_features(task: Task) -> FeatureMatrix:
    """Read the features of the job's rows: those they came with, or a frozen text encoder's.

    The result also has the number of categories of each feature, if any is categorical.
    """
    came_with_features = task.returned_by("encode", Encoded).kind == "given"
    if came_with_features:
        path = task.input_folder("prepare") / "inputs.parquet"
        values = read_vectors(path, "features")
        categories_per_feature = read_meta(path).get("levels", [])
        return FeatureMatrix(values=values, levels=categories_per_feature)
    values = read_vectors(task.input_folder("encode") / "inputs.parquet", "features")
    positions = _read_resampled_positions(task)
    return FeatureMatrix(values=values if positions is None else values[positions], levels=[])


def read_tokens(task: Task) -> pa.ChunkedArray:
    """Read the list of token ids of each of the job's texts."""
    tokens = read_table(task.input_folder("encode") / "inputs.parquet")["tokens"]
    positions = _read_resampled_positions(task)
    return tokens if positions is None else tokens.take(positions)


def _read_resampled_positions(task: Task) -> np.ndarray | None:
    """Read where the job's rows are among all the encoded ones, or None if it has them all."""
    table = read_table(task.input_folder("prepare") / "rows.parquet", [PREPARED_POSITION_COLUMN])
    return table[PREPARED_POSITION_COLUMN].to_numpy() if table.num_columns else None


def read_input_column(task: Task, name: str) -> np.ndarray | None:
    """Read a column that was written beside the rows' inputs, or return None if there is none.

    "unreadable" marks the rows that the model cannot take in whole: a text that is too long, or a
    category or missing value that training never had. "unknown_shares" has each text's share of
    tokens that the encoder does not know.
    """
    for folder in (*task.input_folders("prepare"), *task.input_folders("encode")):
        path = folder / "inputs.parquet"
        if not path.exists():
            continue
        table = read_table(path, [name])
        if table.num_columns:  # a file that lacks the column gives a table with none
            return table[name].to_numpy()
    return None


def write_outputs(
    task: Task,
    name: str,
    rows: pd.DataFrame,
    outputs: dict[str, np.ndarray],
    trained: Trained,
    **metadata: Any,
) -> None:
    """Write a model's outputs on these rows to `<name>.parquet`, beside the rows' ids and labels.

    The first axis of each output is the rows. The file's metadata lists the outputs as "columns",
    and has the names of the classes and groups that the model was `trained` on.
    """
    table = pa.Table.from_pandas(rows.filter(ROW_COLUMNS), preserve_index=False)
    for output_name, values in outputs.items():
        table = table.append_column(output_name, to_vectors(values))
    task.write_parquet(
        name,
        table,
        columns=list(outputs),
        classes=trained.classes,
        groups=trained.groups,
        **metadata,
    )


def chosen_folder(job_folder: Path, eval_split: str) -> Path | None:
    """Return the subfolder of a job that has the outputs of the variant chosen by this split.

    The result is None if training gave that evaluation split no weights.
    """
    returned_by_job = facts_of(job_folder, ChosenWeights)
    variant = returned_by_job.variant_for(eval_split)
    return job_folder / variant if variant else None


def open_cached_run(
    tags: Tags,
    rows: pd.DataFrame,
    variant_folder: Path,
    output_names: set[str],
    extra_folders: Sequence[Path] = (),
) -> ModelRun:
    """Return an object that reads one model's rows and cached outputs, a split at a time.

    `tags` label the model's results, and name the evaluation split to use. Only the outputs in
    `output_names` are loaded. `extra_folders` are the same variant's folders in the jobs that
    cached its out-of-distribution rows or its Monte Carlo dropout passes.
    """
    assert tags.eval_split is not None
    reader = _CachedRunReader(
        rows=rows,
        eval_split=tags.eval_split,
        variant_folder=variant_folder,
        extra_folders=extra_folders,
        output_names=output_names,
    )
    return ModelRun(tags=tags, rows=reader.read_rows, outputs=reader.read_outputs)


@dataclass(frozen=True)
class _CachedRunReader:
    """Reads the files of one model within one evaluation split, for `open_cached_run`."""

    rows: pd.DataFrame  # all the labelled rows
    eval_split: str
    variant_folder: Path
    extra_folders: Sequence[Path]
    output_names: set[str]

    def _files_for(self, split: str) -> list[Path]:
        """List the files that have outputs for this split, the one with the logits first.

        If there are none, the main one is listed anyway, so that reading it reports it as missing.
        """
        folders = (self.variant_folder, *self.extra_folders)
        paths = [folder / f"{split}.parquet" for folder in folders]
        existing = [path for path in paths if path.exists()]
        return existing if existing else paths[:1]

    def read_rows(self, split: str) -> pd.DataFrame:
        """Return a split's ids with their labels and groups, or for "ood" with their set's name."""
        if split == "ood":
            return read_table(self._files_for(split)[0], ["id", "ood_set"]).to_pandas()
        # These are the rows in both the split and the evaluation split. The grouping columns have
        # their groups, whether those are too small to compare, and any id that ties rows together.
        mask = in_split(self.rows, split, self.eval_split)
        return self.rows.loc[mask, ["id", "label", *grouping_columns(self.rows)]]

    def read_outputs(self, split: str) -> Outputs:
        """Read the requested outputs on a split's rows, and the last layer's weight matrix."""
        metadata_by_file = {path: read_meta(path) for path in self._files_for(split)}
        wanted_ids = self.read_rows(split)["id"]
        arrays = {}
        for path, metadata in metadata_by_file.items():
            # A file may also have labelled rows that only the other evaluation split uses.
            is_wanted = None
            if split != "ood":
                is_wanted = np.isin(read_table(path, ["id"])["id"], wanted_ids)
            for name in self.output_names & set(metadata["columns"]):
                values = read_vectors(path, name)
                arrays[name] = values if is_wanted is None or is_wanted.all() else values[is_wanted]
        # The matrix is classes × hidden units. It is empty if the model is no neural network.
        validation_metadata = read_meta(self.variant_folder / "validation.parquet")
        last_layer_weights = np.array(validation_metadata.get("output_weights", []))
        return Outputs(**arrays, output_weights=last_layer_weights)
