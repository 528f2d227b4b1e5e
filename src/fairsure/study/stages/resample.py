"""One point of a sweep over skew. Later stages read it in place of the prepared rows."""

import pandas as pd

from fairsure.data import group_sizes
from fairsure.data.skew import Sweep
from fairsure.data.splits import class_and_group_names
from fairsure.store.files import read_meta, read_table
from fairsure.study.plan.settings import Resample
from fairsure.study.stages.cached import PLACE, prepared_rows
from fairsure.study.stages.facts import Prepared
from fairsure.study.stages.task import Task


def resample(task: Task[Resample]) -> Prepared:
    settings, whole = task.settings, prepared_rows(task)
    sweep = Sweep(whole, settings.skews, settings.min_group, settings.split_seed)
    rows, inputs = sweep.at(settings.skew), task.input("prepare") / "inputs.parquet"
    task.write("rows", rows.assign(**{PLACE: rows.index}), **class_and_group_names(rows))
    levels = read_meta(inputs).get("levels", [])
    task.write("inputs", read_table(inputs).take(rows.index.to_numpy()), levels=levels)
    if others := int((~whole["group"].isin(sweep.groups)).sum()):
        text = f"The sweep draws none of the {others:,} rows whose group is unknown, tiny or rare."
        task.note("data", text)
    cells = group_sizes.count_cells(rows)
    drawn = cells[(cells["eval_split"] == "balanced") | (cells["rows"] > 0)]
    warnings = group_sizes.cell_warnings(drawn, task.tags, settings.min_group)
    task.notes += [note for note in warnings if note.kind == "few_rows"]
    usual = pd.DataFrame(sweep.usual.items(), columns=["label", "group"])
    task.write_results(
        cells=cells.assign(**task.tags.as_dict()), usual=usual.assign(**task.tags.as_dict())
    )
    return task.facts("prepare", Prepared)
