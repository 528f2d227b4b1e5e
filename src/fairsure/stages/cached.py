"""Reading what earlier stages cached, with no need for torch."""

from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.splits import in_split
from fairsure.stages.task import Task, record_of, variant_for
from fairsure.storage import read_meta, read_table, read_vectors
from fairsure.uncertainty.base import Outputs


def prepared_rows(task: Task) -> pd.DataFrame:
    return read_table(task.input("prepare") / "rows.parquet").to_pandas()


def features(task: Task) -> np.ndarray:
    given = task.record("encode")["kind"] == "given"
    return read_vectors(task.input("prepare" if given else "encode") / "inputs.parquet", "features")


def chosen_folder(predict: Path, eval_split: str) -> Path | None:
    """Where the outputs are of the weights that an evaluation split chose."""
    variant = variant_for(record_of(predict), eval_split)
    return predict / variant if variant else None


def read_outputs(
    path: Path, reads: set[str], keep: np.ndarray | None = None, labels: np.ndarray | None = None
) -> Outputs:
    """The wanted fields of one cached file, for the rows in `keep`."""
    meta = read_meta(path)
    fields = {name: read_vectors(path, name) for name in reads & set(meta["columns"])}
    if keep is not None and not keep.all():
        fields = {name: values[keep] for name, values in fields.items()}
    if labels is not None:
        fields["labels"] = labels
    return Outputs(**fields, output_weights=np.array(meta["output_weights"]))


def split_outputs(
    folder: Path, rows: pd.DataFrame, split: str, eval_split: str, reads: set[str], labelled: bool
) -> Outputs:
    """One split's outputs within an evaluation split. Only what `fit` sees has labels."""
    chosen = in_split(rows, split, eval_split)
    labels = rows["label"].cat.codes.to_numpy(np.int64)[chosen] if labelled else None
    return read_outputs(folder / f"{split}.parquet", reads, chosen[rows["split"] == split], labels)
