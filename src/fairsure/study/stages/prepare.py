"""Source to splits: `rows.parquet`, and the model's raw input in `inputs.parquet`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data import demo, group_sizes, splits
from fairsure.data.dataset import Dataset, read_dataset
from fairsure.data.groups import GROUP, grouping_columns, lacks_training_groups
from fairsure.data.inputs.base import Input
from fairsure.data.inputs.text import TextInput
from fairsure.data.sheet import Sheet
from fairsure.data.splitter import split_for_study
from fairsure.paper import datasets
from fairsure.results.lineage import record_of
from fairsure.store.files import checksum
from fairsure.study.plan.settings import Prepare, PrepareLabelled
from fairsure.study.stages.facts import Prepared
from fairsure.study.stages.task import Task

DEMO_OOD_ROWS = 300
HALVED = (
    "Half of the validation rows are set aside to refit a last layer on, as DFR does. They choose "
    "and certify nothing, for any of the study's methods."
)


def prepare(task: Task[Prepare]) -> Prepared | None:
    settings, facts = task.settings, None
    files = {key: Path(path) for key, path in settings.files.items()}
    if isinstance(settings, PrepareLabelled):
        facts = _labelled(task, settings, files)
    else:
        _ood(task, files)
    for key, path in files.items():  # after reading, so that no edit can slip in between
        if checksum(path) != settings.checksums[key]:
            raise FairsureError(f"{path} changed after the run began. Run it again.")
    task.provenance.checksums = {path.name: settings.checksums[key] for key, path in files.items()}
    return facts


def _read(task: Task, settings: PrepareLabelled, files: dict[str, Path]) -> Dataset:
    splitting = settings.split_seed, settings.calibration_share
    if settings.source == "file":
        return read_dataset(
            files, settings.columns, *splitting, settings.min_group, settings.reweighting
        )
    if settings.source == "demo":
        frame = demo.biographies(demo.EDITIONS[settings.skew], settings.sample).assign(split="all")
        data = Dataset(frame.drop(columns="text"), pa.table({"text": frame["text"]}), TextInput())
    else:
        data = datasets.labelled(task.input("download"), settings.sample, task.stand_in)
    data.rows = data.rows.astype({"label": "category", "group": "category"})
    data.rows[GROUP + settings.columns.roles.groups.attributes[0]] = data.rows["group"]
    data.rows["split"] = split_for_study(data.rows, *splitting, settings.reweighting)
    return data


def _labelled(task: Task, settings: PrepareLabelled, files: dict[str, Path]) -> Prepared:
    data = _read(task, settings, files)
    seed = None if "download" in task.job.inputs else settings.split_seed
    rows = splits.with_eval_splits(data.rows, settings.min_group, seed)
    rows["id"] = rows.get("id", rows.index)  # its place in the source
    rows["split"] = pd.Categorical(rows["split"], splits.SPLITS)
    rows = rows.sort_values("split", kind="stable")
    cells = group_sizes.count_cells(rows)
    with_groups = "validation" if lacks_training_groups(rows) else "train"
    group_sizes.require_comparable(cells, (with_groups, "test"))
    if settings.reweighting:
        task.note("held_out", HALVED)
    for text in data.notes:
        task.note("data", text)
    task.notes += group_sizes.cell_warnings(cells, task.tags, settings.min_group)
    if "download" in task.job.inputs and not task.stand_in:
        task.note("data", str(datasets.against_published(settings.source, cells)))
    names = splits.class_and_group_names(rows)
    columns = ["id", "split", "label", *grouping_columns(rows), *splits.EVAL_SPLITS]
    task.write("rows", rows[columns], **names)
    _write_inputs(task, rows["id"].to_numpy(), data.values.take(rows.index.to_numpy()), data.input)
    task.write_results(cells=cells.assign(**task.tags.as_dict()))
    return Prepared(
        names["classes"],
        names["groups"],
        data.repeated_calibration_rows,
        data.input,
        counted_by=data.counted_by,
    )


def _ood(task: Task[Prepare], files: dict[str, Path]) -> None:
    settings, columns = task.settings, task.settings.columns
    model_input: Input = TextInput(column=columns.text or "text")
    if task.inputs("labelled"):
        model_input = task.facts("labelled", Prepared).input
    sets: dict[str, pa.Table] = {}
    if settings.source == "demo":
        sets["generated_recipes"] = pa.table({"text": demo.recipes(DEMO_OOD_ROWS)})
    for folder in task.inputs("download"):
        texts = datasets.ood_texts(folder, settings.sample)
        sets[record_of(folder).settings["source"]] = pa.table({"text": texts})
    for name, path in files.items():
        sheet = Sheet.read(path, model_input.wanted, columns.layout)
        sets[name] = model_input.read(sheet).table.select([0])
    sizes = pd.DataFrame({"ood_set": list(sets), "rows": [len(part) for part in sets.values()]})
    ids = np.concatenate([np.arange(size) for size in sizes["rows"]])
    names = pd.Categorical(np.repeat(list(sets), sizes["rows"]), list(sets))
    task.write("rows", pd.DataFrame({"id": ids, "split": "ood", "ood_set": names}))
    values = pa.concat_tables(sets.values(), promote_options="permissive")
    _write_inputs(task, ids, values, model_input)
    task.write_results(ood_sets=sizes.assign(**task.tags.as_dict()))


def _write_inputs(task: Task, ids: np.ndarray, values: pa.Table, model_input: Input) -> None:
    task.write("inputs", values.add_column(0, "id", [ids]), levels=model_input.levels)
