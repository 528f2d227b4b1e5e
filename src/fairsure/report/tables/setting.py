"""Tables of what was run, and on which rows."""

import json

import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.records import to_json
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import MISSING, count, number
from fairsure.results.gather import Results
from fairsure.store.files import Json


def acronyms(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    entries = [*legend.methods.values(), *legend.scores.values()]
    rows = [[entry.title, entry.description] for entry in entries]
    caption = "The debiasing methods, then the uncertainty scores."
    return Table(caption, ["Name", "Meaning"], rows, stubs=2, rules={len(legend.methods)})


def hyperparameters(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    scope = panels[0].scope
    shared = "MLP" if scope.learner_runs else "All"
    columns: dict[str, dict[tuple[str, str], str]] = {}
    for panel in panels:
        given = scope.settings[panel.eval_split]
        chosen: dict[str, Json] = {"": to_json(given.training), **given.options}
        for winner in results.where("search", **panel.where, chosen=True).itertuples():
            owner = "" if winner.part == "training" else winner.debiasing
            chosen[owner] = chosen[owner] | json.loads(winner.point)
        for job in results.jobs.values():
            picked = job.picked | {split: {"dial": dial} for split, dial in job.dials.items()}
            if job.setup == scope.setup and job.point is None and panel.eval_split in picked:
                own = {f"{k} of seed {job.seed}": v for k, v in picked[panel.eval_split].items()}
                chosen[job.debiasing or ""] = chosen.get(job.debiasing or "", {}) | own
        for method, changes in given.method_training.items():
            chosen[method] = chosen.get(method, {}) | changes
        is_as_given = legend.has_own_rows and panel.eval_split != "balanced"
        columns["Your rows" if is_as_given else panel.eval_split.capitalize()] = {
            (legend.method(owner) or shared, key.replace("_", " ")): _setting(value)
            for owner, settings in chosen.items()
            for key, value in settings.items()
        }
    every = list(dict.fromkeys(key for column in columns.values() for key in column))
    owners = [owner for owner, _ in every]
    keys = sorted(every, key=lambda key: owners.index(key[0]))
    rows = [[*key, *(column.get(key, MISSING) for column in columns.values())] for key in keys]
    origin = "with the winners of the search" if scope.search else "as configured, with no search"
    caption = f"{legend.setups[scope.setup]}. Hyperparameters, {origin}."
    return Table(caption, ["Method", "Setting", *columns], rows, stubs=2)


def _setting(value: object) -> str:
    if value is None:
        return "chosen on validation"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)


def grid(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    rows = []
    for method, points in panels[0].scope.grids.items():
        for key in dict.fromkeys(key for point in points for key in point):
            values = dict.fromkeys(_setting(point[key]) for point in points if key in point)
            rows.append([legend.method(method), key.replace("_", " "), ", ".join(values)])
    return Table("The values that a search tries.", ["Method", "Option", "Values"], rows, stubs=3)


def cost(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    rows = []
    for panel in panels:
        jobs = [job for job in results.jobs.values() if job.setup == panel.scope.setup]
        hours = [sum(j.hours for j in jobs if (j.device != "cpu") == gpu) for gpu in (True, False)]
        cards = ", ".join(sorted({job.device for job in jobs} - {"cpu"})) or "none"
        parameters = max((job.parameters or 0 for job in jobs), default=0)
        size = count(parameters) if parameters else number(float("nan"))
        numbers = [*(number(value, 3) for value in hours), size]
        rows.append([legend.setups[panel.scope.setup], cards, str(len(jobs)), *numbers])
    columns = ["Setup", "GPU", "Jobs", "GPU hours", "Other job hours", "Parameters"]
    return Table(
        "Cost, measured from the jobs, any search or sweep included.", columns, rows, stubs=2
    )


def distribution(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    panel = panels[0]
    cells = with_titles(results.where("cells", **panel.where).fillna({"attribute": ""}))
    caption = (
        f"{legend.setups[panel.scope.setup]}, with {legend.test_set(panel.eval_split)}. Percent of "
        "each split's rows."
    )
    notes = [legend.reworded(note.text) for note in results.notes_on(**panel.where, kinds=["data"])]
    classes = list(dict.fromkeys(cells["label"]))
    table = Table(caption, ["Split", "Group", *classes, "Total"], [], stubs=2, warnings=notes)
    for split, part in cells.groupby("split", sort=False):
        table.rules |= {len(table.rows)} - {0}
        sizes = part.pivot_table("rows", "title", "label", "sum", 0, sort=False)[classes]
        whole = sizes.sum() // part["attribute"].nunique()  # each attribute counts every row
        total = whole.sum()
        for group, counts in [*sizes.iterrows(), ("Total", whole)]:
            shares = (number(100 * size / total, 2) for size in [*counts, counts.sum()])
            table.rows.append([f"{split} ({total:,})", group, *shares])
    return table


def sizes(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    splits, rows = ["train", "validation", "test"], []
    for panel in panels:
        cells = results.where("cells", **panel.where)
        totals: pd.Series = cells.groupby("split")["rows"].sum()
        counts = (count(totals.get(split, 0)) for split in splits)
        classes = str(cells["label"].nunique())
        rows.append([legend.setups[panel.scope.setup], panel.eval_split, classes, *counts])
    columns = ["Setup", "Evaluation", "Classes", *map(str.capitalize, splits)]
    return Table("Rows in the main sets.", columns, rows, stubs=2)


def ood_sizes(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    sets = results.where("ood_sets", setup=panels[0].scope.setup)
    rows = [[name, count(size)] for name, size in zip(sets["ood_set"], sets["rows"], strict=True)]
    return Table("Rows in the out-of-distribution sets.", ["Set", "Rows"], rows)
