"""Build the tables that describe a study: its methods, hyperparameters, cost and data.

A *study* is one run of the pipeline, and is made of *jobs*. A *setup* is one data set with one
model in it. A *method* is a debiasing method, and a *score* is an uncertainty score. An *evaluation
split* (`eval_split`) is a version of the held-out rows: "imbalanced" as given, or "balanced" to
equal group sizes in each class. An *attribute* is one way to divide the rows into groups, such as
sex.

A `Panel` is one evaluation split of one setup. Its `where` selects its results, and its `scope`
holds the setup's name and configuration. The `Legend` gives display names. `results.where(name,
column=value)` selects rows of a named data frame. The frame "cells" has, in `rows`, the size of
each *cell* (one class, or `label`, in one group) in each `split`, such as "train". `Table.stubs` is
the number of leading columns that hold words, and `Table.rules` are the rows with a line above
them.

`Results` holds those frames, and in `jobs` a record of each job. A `Table` holds formatted text.
`start_block` puts a horizontal line above the next row. `number` and `count` format a decimal and a
whole number. `Json` is a dictionary with string keys. Every table's function takes the same three
arguments, even if it needs only some.
"""

import json
import math

import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.records import to_json
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import MISSING, count, number
from fairsure.results.gather import Results
from fairsure.store.files import Json

ALL_METHODS = ""  # takes the place of a method's name for the training settings that all share


def acronyms(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table that explains the short name of each method and score."""
    entries = [*legend.methods.values(), *legend.scores.values()]
    return Table(
        caption="The debiasing methods, then the uncertainty scores.",
        columns=["Name", "Meaning"],
        rows=[[entry.title, entry.description] for entry in entries],
        stubs=2,
        rules={len(legend.methods)},
    )


def hyperparameters(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of one setup's hyperparameters, with a column for each evaluation split.

    `scope.learner_runs` lists any classifiers other than the neural network, which the table then
    calls "MLP" (multilayer perceptron). `scope.search` says whether a grid search ran.
    `legend.has_own_rows` says whether the imbalanced split is the user's rows, and not a sample
    with a chosen link between class and group. `MISSING` is a dash.
    """
    scope = panels[0].scope
    # The shared settings are the neural network's, so "All" is wrong if other classifiers ran too.
    shared_title = "MLP" if scope.learner_runs else "All"
    # For each column's heading, the text of each value, by the titles of its method and setting.
    columns: dict[str, dict[tuple[str, str], str]] = {}
    for panel in panels:
        texts = {}
        for method, settings in _collect_hyperparameters(results, panel).items():
            method_title = shared_title if method == ALL_METHODS else legend.method(method)
            for name, value in settings.items():
                texts[method_title, name.replace("_", " ")] = _format_setting(value)
        is_users_data_as_given = legend.has_own_rows and panel.eval_split != "balanced"
        heading = "Your rows" if is_users_data_as_given else panel.eval_split.capitalize()
        columns[heading] = texts
    row_keys = list(dict.fromkeys(key for texts in columns.values() for key in texts))
    method_order = [method_title for method_title, _ in row_keys]
    row_keys.sort(key=lambda key: method_order.index(key[0]))  # keeps each method's rows together
    rows = []
    for key in row_keys:
        values = [texts.get(key, MISSING) for texts in columns.values()]
        rows.append([*key, *values])
    origin = "with the winners of the search" if scope.search else "as configured, with no search"
    return Table(
        caption=f"{legend.setups[scope.setup]}. Hyperparameters, {origin}.",
        columns=["Method", "Setting", *columns],
        rows=rows,
        stubs=2,
    )


def _collect_hyperparameters(results: Results, panel: Panel) -> dict[str, Json]:
    """Return the hyperparameters that were used for one evaluation split, by method.

    It starts from the configured training settings and methods' options, which `scope.settings` has
    for each evaluation split. `to_json` turns the former into a dictionary. Then it applies the
    winners of any grid search, the values that each seed chose on the validation rows, and last the
    training settings that the config overrides for single methods (`method_training`). The frame
    "search" has a row for each grid `point`, whose values are JSON text, and `chosen` marks the
    winners. Its `debiasing`, like a job's, names the method. A job has a `point` only if it belongs
    to a grid.
    """
    configured = panel.scope.settings[panel.eval_split]
    settings: dict[str, Json] = {ALL_METHODS: to_json(configured.training), **configured.options}
    # A search tunes either the shared training settings or one method's options, as `part` says.
    for winner in results.where("search", **panel.where, chosen=True).itertuples():
        method = ALL_METHODS if winner.part == "training" else winner.debiasing
        settings[method] = settings[method] | json.loads(winner.point)
    for job in results.jobs.values():
        is_grid_point = job.point is not None
        if job.setup != panel.scope.setup or is_grid_point:
            continue
        # A job records two sorts of choices, by evaluation split. `picked` has the hyperparameters
        # of a method that fits the network's last layer anew after training. `dials` has how
        # strongly the method "joint", which predicts class and group together, reweights its
        # predictions toward equal groups, from 0 to 1.
        choices_by_split = job.picked | {split: {"dial": dial} for split, dial in job.dials.items()}
        if panel.eval_split in choices_by_split:
            choices = choices_by_split[panel.eval_split]
            seed_choices = {f"{name} of seed {job.seed}": value for name, value in choices.items()}
            method = job.debiasing if job.debiasing else ALL_METHODS
            settings[method] = settings.get(method, {}) | seed_choices
    for method, overrides in configured.method_training.items():
        settings[method] = settings.get(method, {}) | overrides
    return settings


def _format_setting(value: object) -> str:
    """Format a hyperparameter's value. None means that it is chosen on the validation rows."""
    if value is None:
        return "chosen on validation"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def grid(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the values that a grid search tries for each option of each method.

    `scope.grids` has each method's grid points, each a dictionary of options.
    """
    rows = []
    for method, grid_points in panels[0].scope.grids.items():
        options = dict.fromkeys(option for point in grid_points for option in point)
        for option in options:
            values = [_format_setting(point[option]) for point in grid_points if option in point]
            distinct_values = ", ".join(dict.fromkeys(values))
            rows.append([legend.method(method), option.replace("_", " "), distinct_values])
    return Table(
        caption="The values that a search tries.",
        columns=["Method", "Option", "Values"],
        rows=rows,
        stubs=3,
    )


def cost(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each setup's computing time, and the size of its largest model.

    A job's `device` is "cpu" or a GPU's name, and `parameters` counts those of any model that it
    trained. A *search* measures hyperparameter grids on the validation rows, and a *sweep* measures
    them on the test rows.
    """
    rows = []
    for panel in panels:
        jobs = [job for job in results.jobs.values() if job.setup == panel.scope.setup]
        gpu_hours = sum(job.hours for job in jobs if job.device != "cpu")
        cpu_hours = sum(job.hours for job in jobs if job.device == "cpu")
        gpu_names = sorted({job.device for job in jobs} - {"cpu"})
        model_sizes = [job.parameters for job in jobs if job.parameters]
        rows.append(
            [
                legend.setups[panel.scope.setup],
                ", ".join(gpu_names) if gpu_names else "none",
                str(len(jobs)),
                number(gpu_hours, digits=3),
                number(cpu_hours, digits=3),
                count(max(model_sizes)) if model_sizes else number(math.nan),
            ]
        )
    return Table(
        caption="Cost, measured from the jobs, any search or sweep included.",
        columns=["Setup", "GPU", "Jobs", "GPU hours", "Other job hours", "Parameters"],
        rows=rows,
        stubs=2,
    )


def distribution(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each cell's percent of its split, with totals by group and by class.

    `legend.test_set` gives an evaluation split's display name. The warnings are those that were
    raised about the data when it was read. `notes_on` selects those, and `legend.reworded` calls
    the user's own test set "your test rows" in them.
    """
    panel = panels[0]
    # `with_titles` adds each group's display name as the column `title`. An empty attribute is
    # filled in so that `nunique` below counts it.
    cell_sizes = with_titles(results.where("cells", **panel.where).fillna({"attribute": ""}))
    classes = list(dict.fromkeys(cell_sizes["label"]))
    data_warnings = results.notes_on(**panel.where, kinds=["data"])
    table = Table(
        caption=f"{legend.setups[panel.scope.setup]}, with {legend.test_set(panel.eval_split)}. "
        "Percent of each split's rows.",
        columns=["Split", "Group", *classes, "Total"],
        rows=[],
        stubs=2,
        warnings=[legend.reworded(note.text) for note in data_warnings],
    )
    for split, split_cells in cell_sizes.groupby("split", sort=False):
        start_block(table)
        group_by_class = split_cells.pivot_table(
            "rows", index="title", columns="label", aggfunc="sum", fill_value=0, sort=False
        )[classes]
        # Each attribute's groups cover all rows, so the sum counts a row once per attribute.
        class_sizes = group_by_class.sum() // split_cells["attribute"].nunique()
        split_size = class_sizes.sum()
        for group, counts in [*group_by_class.iterrows(), ("Total", class_sizes)]:
            percents = [number(100 * size / split_size, 2) for size in [*counts, counts.sum()]]
            table.rows.append([f"{split} ({split_size:,})", group, *percents])
    return table


def sizes(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each panel's number of classes, and its number of rows in each split.

    It assumes a single attribute, so that every row is in exactly one cell.
    """
    splits = ["train", "validation", "test"]
    rows = []
    for panel in panels:
        cell_sizes = results.where("cells", **panel.where)
        split_sizes: pd.Series = cell_sizes.groupby("split")["rows"].sum()
        counts = [count(split_sizes.get(split, 0)) for split in splits]
        n_classes = cell_sizes["label"].nunique()
        rows.append([legend.setups[panel.scope.setup], panel.eval_split, str(n_classes), *counts])
    return Table(
        caption="Rows in the main sets.",
        columns=["Setup", "Evaluation", "Classes", *map(str.capitalize, splits)],
        rows=rows,
        stubs=2,
    )


def ood_sizes(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the number of rows in each out-of-distribution (OOD) data set.

    The frame "ood_sets" has each set's name (`ood_set`) and size (`rows`).
    """
    ood_sets = results.where("ood_sets", setup=panels[0].scope.setup)
    return Table(
        caption="Rows in the out-of-distribution sets.",
        columns=["Set", "Rows"],
        rows=[[ood_set.ood_set, count(ood_set.rows)] for ood_set in ood_sets.itertuples()],
    )
