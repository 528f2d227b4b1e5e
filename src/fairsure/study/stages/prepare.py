"""This module is the stage of the pipeline that reads the data, checks it and splits it.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. What a stage puts in
`task.provenance` is kept as a record of how the job ran. A job's *notes* are warnings for the
report, each with a category and a text. Its *tags* label its results.

This one writes `rows.parquet`, with each row's id, split, label and groups, and `inputs.parquet`,
with the same rows' texts or features. One job prepares the labelled rows, and another any
out-of-distribution (OOD) rows, which have no labels. The data's `source` is "file" for the user's
own files, "demo" for generated biographies, or the name of a built-in data set to download.

A *cell* is the rows of one class in one demographic group, and `count_cells` makes a table of their
sizes in each split. The held-out rows come in two versions, the *evaluation splits*: "imbalanced"
is the rows as given, and "balanced" a subsample with equal-sized groups in each class.
*Calibration* rows are held out to test a rule for sending rows to a person. The setting `columns`
says which of a file's columns hold the label, the groups and the model's input.

A `Dataset` has the labelled `rows`, their texts or features as `values`, and its `input`: an
`Input`, which knows which columns the model reads and how to code them. A `TextInput` reads one
column of texts. `Prepared` is the description of all that which later stages get, and
`task.returned_by` reads it from an earlier job. A `Sheet` is a table as read from a user's file.
The *demo* is a small generated data set of biographies, labelled by profession and grouped by
gender.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data import demo, group_sizes, splits
from fairsure.data.dataset import Dataset, read_dataset
from fairsure.data.groups import GROUP, grouping_columns, lacks_training_groups
from fairsure.data.inputs.base import Input
from fairsure.data.inputs.image import ImageInput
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
# DFR is the debiasing method "deep feature reweighting". The setting `reweighting` holds out its
# rows.
HALVED_VALIDATION_NOTE = (
    "Half of the validation rows are set aside to refit a last layer on, as DFR does. They choose "
    "and certify nothing, for any of the study's methods."
)


def prepare(task: Task[Prepare]) -> Prepared | None:
    """Prepare the labelled rows and return their description, or else prepare the OOD rows.

    It is an error if one of the user's files has changed since the job was planned.
    """
    settings = task.settings
    # The user's files are named by the split or the OOD set that each holds.
    files = {name: Path(path) for name, path in settings.files.items()}
    prepared = None
    if isinstance(settings, PrepareLabelled):
        prepared = _prepare_labelled_rows(task, settings, files)
    else:
        _prepare_ood_rows(task, files)
    # The check comes after the reading, so that no edit can slip in between the two.
    for name, path in files.items():
        images_checksum = settings.image_checksums.get(name)
        if images_checksum and images_checksum != settings.columns.checksum_of_images(path):
            raise FairsureError(f"An image of {path} changed after the run began. Run it again.")
        if checksum(path) != settings.checksums[name]:
            raise FairsureError(f"{path} changed after the run began. Run it again.")
    task.provenance.checksums = {
        path.name: settings.checksums[name] for name, path in files.items()
    } | {
        f"the images of {files[name].name}": sha256
        for name, sha256 in settings.image_checksums.items()
    }
    return prepared


def _read_and_split(task: Task, settings: PrepareLabelled, files: dict[str, Path]) -> Dataset:
    """Read the labelled rows from their source, and assign each to a split such as "train"."""
    if settings.source == "file":
        return read_dataset(
            files,
            settings.columns,
            settings.split_seed,
            settings.calibration_share,
            settings.min_group,  # a group with fewer rows is not compared with the others
            settings.reweighting,  # whether to set half of the validation rows aside
        )
    if settings.source == "demo":
        dataset = _generate_demo_dataset(settings)
    else:
        share_to_keep = settings.sample
        download_folder = task.input_folder("download")
        # This loads the built-in data set. In an offline trial, its files are small generated ones.
        dataset = datasets.labelled(download_folder, share_to_keep, task.has_generated_data)
    rows = dataset.rows.astype({"label": "category", "group": "category"})
    # An attribute is one way to group the rows, such as by sex, and has a column whose name starts
    # with the prefix GROUP. These sources have a single attribute.
    attribute_name = settings.columns.roles.groups.attributes[0]
    rows[GROUP + attribute_name] = rows["group"]
    rows["split"] = split_for_study(
        rows, settings.split_seed, settings.calibration_share, settings.reweighting
    )
    dataset.rows = rows
    return dataset


def _generate_demo_dataset(settings: PrepareLabelled) -> Dataset:
    """Generate the demo's biographies. Their split is "all", which means not yet assigned."""
    # The `skew`, "mild" or "strong", says how closely profession is tied to gender. Each has a
    # preset with the number of rows and each profession's share of women.
    preset = demo.EDITIONS[settings.skew]
    share_of_full_size = settings.sample
    frame = demo.biographies(preset, share_of_full_size).assign(split="all")
    return Dataset(
        rows=frame.drop(columns="text"), values=pa.table({"text": frame["text"]}), input=TextInput()
    )


def _prepare_labelled_rows(
    task: Task, settings: PrepareLabelled, files: dict[str, Path]
) -> Prepared:
    """Write the labelled rows in the order of their splits, their inputs, and the cells' sizes."""
    dataset = _read_and_split(task, settings, files)
    # A built-in data set's balanced subsample takes the first rows, and any other a random draw.
    balancing_seed = None if task.has_input("download") else settings.split_seed
    # This adds a true-or-false column for each evaluation split, and marks the groups that have
    # under `min_group` rows.
    rows = splits.with_eval_splits(dataset.rows, settings.min_group, balancing_seed)
    rows["id"] = rows.get("id", rows.index)  # the row's position in its source
    rows["split"] = pd.Categorical(rows["split"], splits.SPLITS)
    rows = rows.sort_values("split", kind="stable")

    cell_sizes = group_sizes.count_cells(rows)
    # Fairness can be measured only in a split where some class has rows of at least two groups, of
    # any size. The training rows are excused if none of them has a known group.
    first_split_with_groups = "validation" if lacks_training_groups(rows) else "train"
    # This raises an error if fairness cannot be measured in one of these two splits.
    group_sizes.require_comparable(cell_sizes, (first_split_with_groups, "test"))
    _add_notes_about_rows(task, settings, dataset, cell_sizes)

    names = splits.class_and_group_names(rows)  # stored as the file's metadata
    # The grouping columns hold each row's groups, whether those are too small to compare, and any
    # id that ties dependent rows together.
    columns = ["id", "split", "label", *grouping_columns(rows), *splits.EVAL_SPLITS]
    task.write_parquet("rows", rows[columns], **names)
    sorted_inputs = dataset.values.take(rows.index.to_numpy())
    _write_inputs(task, rows["id"].to_numpy(), sorted_inputs, dataset.input)
    if dataset.ids:
        # These keep the order of `rows.parquet`, since the user's own may be called "id" too.
        task.write_parquet("ids", pa.table(dataset.ids).take(rows.index.to_numpy()))
    task.write_result_tables(cells=cell_sizes.assign(**task.tags.as_dict()))
    return Prepared(
        classes=names["classes"],
        groups=names["groups"],
        repeated_calibration_rows=dataset.repeated_calibration_rows,  # equal to a training row
        input=dataset.input,
        counted_by=dataset.counted_by,  # what makes rows dependent, such as a patient's id
    )


def _add_notes_about_rows(
    task: Task, settings: PrepareLabelled, dataset: Dataset, cell_sizes: pd.DataFrame
) -> None:
    """Tell the report about rows that were set aside, problems in the files, and small cells.

    For a real built-in data set, also say whether its cells have the shares of the rows that were
    published in the research paper that fairsure reproduces.
    """
    if settings.reweighting:
        task.add_note("held_out", HALVED_VALIDATION_NOTE)
    for text in dataset.notes:  # the warnings from reading the files
        task.add_note("data", text)
    task.notes += group_sizes.cell_warnings(cell_sizes, task.tags, settings.min_group)
    if task.has_input("download") and not task.has_generated_data:
        task.add_note("data", str(datasets.against_published(settings.source, cell_sizes)))


def _prepare_ood_rows(task: Task[Prepare], files: dict[str, Path]) -> None:
    """Write the rows of all the OOD sets one after another, their inputs, and each set's size."""
    # Features must be coded just as the labelled rows' were, so their job is an input here. Texts
    # and images need no such job.
    columns = task.settings.columns
    model_input: Input = TextInput(column=columns.text or "text")
    if columns.image:
        model_input = ImageInput(column=columns.image)
    if task.has_input("labelled"):
        model_input = task.returned_by("labelled", Prepared).input
    inputs_by_set = _read_ood_sets(task, files, model_input)
    set_names = list(inputs_by_set)
    set_sizes = pd.DataFrame(
        {"ood_set": set_names, "rows": [len(table) for table in inputs_by_set.values()]}
    )
    ids_within_set = np.concatenate([np.arange(size) for size in set_sizes["rows"]])
    set_of_each_row = pd.Categorical(np.repeat(set_names, set_sizes["rows"]), set_names)
    rows = pd.DataFrame({"id": ids_within_set, "split": "ood", "ood_set": set_of_each_row})
    task.write_parquet("rows", rows)
    all_inputs = pa.concat_tables(inputs_by_set.values(), promote_options="permissive")
    _write_inputs(task, ids_within_set, all_inputs, model_input)
    task.write_result_tables(ood_sets=set_sizes.assign(**task.tags.as_dict()))


def _read_ood_sets(
    task: Task[Prepare], files: dict[str, Path], model_input: Input
) -> dict[str, pa.Table]:
    """Read the texts or features of each OOD set, by its name: the demo's, downloads, and files.

    `model_input` knows which columns the model reads, and how to code them.
    """
    settings = task.settings
    inputs_by_set = {}
    if settings.source == "demo":  # cooking recipes, which are unlike its biographies
        inputs_by_set["generated_recipes"] = pa.table({"text": demo.recipes(DEMO_OOD_ROWS)})
    share_to_keep = settings.sample
    for download_folder in task.input_folders("download"):
        texts = datasets.ood_texts(download_folder, share_to_keep)
        # `record_of` reads the record of the job that downloaded the set. Its settings have its
        # name as "source".
        download_settings = record_of(download_folder).settings
        inputs_by_set[download_settings["source"]] = pa.table({"text": texts})
    columns_to_read = model_input.wanted
    file_format = settings.columns.layout  # such as the text encoding and the decimal mark
    for name, path in files.items():
        file_contents = Sheet.read(path, columns_to_read, file_format)
        model_input.refuse_unusable(file_contents, model_input.columns)
        # The first column of the result has the texts or feature vectors.
        inputs_by_set[name] = model_input.read(file_contents).table.select([0])
    return inputs_by_set


def _write_inputs(task: Task, ids: np.ndarray, inputs: pa.Table, model_input: Input) -> None:
    """Write `inputs.parquet`, with each row's id and its text or features.

    Its metadata `levels` has the number of categories of each feature, or 0 for a numeric one.
    """
    task.write_parquet("inputs", inputs.add_column(0, "id", [ids]), levels=model_input.levels)
