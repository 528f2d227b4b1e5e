"""This module is the stage of the pipeline that draws a subset of the rows with a given skew.

Each class has a *usual* demographic group, the one that is most over-represented in it. The *skew*
is the share of each class that its usual group gets. A *sweep* repeats a whole experiment at
several skews, and each job of this stage draws the rows for one of them.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. Its *tags* label its results. A *cell* is
the rows of one class in one group, and `count_cells` makes a table of their sizes in each split,
such as the training rows.
"""

import pandas as pd

from fairsure.data import group_sizes
from fairsure.data.skew import Sweep
from fairsure.data.splits import class_and_group_names
from fairsure.store.files import read_meta, read_table
from fairsure.study.plan.settings import Resample
from fairsure.study.stages.cached import PREPARED_POSITION_COLUMN, read_prepared_rows
from fairsure.study.stages.facts import Prepared
from fairsure.study.stages.task import Task


def resample(task: Task[Resample]) -> Prepared:
    """Draw the rows for one skew, and write them in the form that the stage `prepare` does.

    That earlier stage read and split the data. This also returns its description of the rows,
    `Prepared`, so later stages can read this job in its place.
    """
    settings = task.settings
    all_rows = read_prepared_rows(task)  # each row's id, split, label and groups
    # `split_seed` seeds the draw. `sweep.groups` are the groups that it draws from, which leaves
    # out those with under `min_group` rows. All the `skews` get equally many training rows.
    sweep = Sweep(all_rows, settings.skews, settings.min_group, settings.split_seed)
    drawn_rows = sweep.at(settings.skew)
    _write_rows_and_inputs(task, drawn_rows)
    cell_sizes = group_sizes.count_cells(drawn_rows)
    n_rows_in_other_groups = int((~all_rows["group"].isin(sweep.groups)).sum())
    _add_notes_about_rows(task, n_rows_in_other_groups, cell_sizes)
    usual_group_by_class = pd.DataFrame(sweep.usual.items(), columns=["label", "group"])
    tags = task.tags.as_dict()
    task.write_result_tables(
        cells=cell_sizes.assign(**tags), usual=usual_group_by_class.assign(**tags)
    )
    return task.returned_by("prepare", Prepared)


def _write_rows_and_inputs(task: Task, drawn_rows: pd.DataFrame) -> None:
    """Write the drawn rows, and their texts or features.

    Each row keeps its position among all the prepared rows, so that later stages can find its
    encoded text without encoding it again.
    """
    positions = drawn_rows.index
    rows = drawn_rows.assign(**{PREPARED_POSITION_COLUMN: positions})
    # The names of the classes and of the groups go in the file's metadata.
    task.write_parquet("rows", rows, **class_and_group_names(drawn_rows))
    inputs_file = task.input_folder("prepare") / "inputs.parquet"
    # The metadata "levels" has each feature's number of categories, or 0 for a numeric one.
    categories_per_feature = read_meta(inputs_file).get("levels", [])
    drawn_inputs = read_table(inputs_file).take(positions.to_numpy())
    task.write_parquet("inputs", drawn_inputs, levels=categories_per_feature)


def _add_notes_about_rows(
    task: Task[Resample], n_rows_in_other_groups: int, cell_sizes: pd.DataFrame
) -> None:
    """Tell the report about the rows whose groups are never drawn, and about small cells.

    `cell_sizes` has each cell's number of "rows". Its column "eval_split" is "balanced" for the
    held-out subsample with equal-sized groups in each class, which is the same at every skew. A
    *tiny* group has under `min_group` training or test rows. The *rare* group pools the rare
    combinations of several group columns.
    """
    if n_rows_in_other_groups:
        task.add_note(
            "data",
            f"The sweep draws none of the {n_rows_in_other_groups:,} rows whose group is unknown, "
            "tiny or rare.",
        )
    # A cell that the draw has left empty on purpose needs no warning.
    cells_in_use = cell_sizes[(cell_sizes["eval_split"] == "balanced") | (cell_sizes["rows"] > 0)]
    warnings = group_sizes.cell_warnings(cells_in_use, task.tags, task.settings.min_group)
    # Only the warnings about small groups and cells, of the category "few_rows", are kept.
    task.notes += [note for note in warnings if note.kind == "few_rows"]
