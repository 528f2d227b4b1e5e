"""What `fairsure run` says before it starts: how it read the data, and what it will train."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fairsure.common.progress import duration
from fairsure.data.group_sizes import row_count, with_titles
from fairsure.data.skew import RESAMPLED
from fairsure.data.splits import FITTING
from fairsure.decision.unmet import impossible_goal_warnings
from fairsure.gpu.cards import visible_cards
from fairsure.report.wording import shortened
from fairsure.results.gather import Results
from fairsure.store.files import read_table
from fairsure.study.config.schema import Setup, Study
from fairsure.study.plan.estimate import Forecast, Size, encoder_size
from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import Prepare, PrepareLabelled, Resample
from fairsure.study.stages.facts import Prepared
from fairsure.study.stages.runner import run_job
from fairsure.study.stages.task import facts_of

MOST_CELLS_SHOWN = 60
LETTERS_A_TOKEN = 4.6
BUILT_IN = Size(7000, 3700, 300, tokens=35)  # the demo's; other sources are not read before the run


def prepare_aside(plan: Plan, aside: Path) -> list[Job]:
    """Read the user's files outside the study's folder, which bad data must leave as it is."""
    jobs = [
        job
        for job in plan.jobs.values()
        if isinstance(job.settings, Prepare) and job.settings.source == "file"
        if "download" not in job.inputs
    ]
    read = [[job.folder] for job in jobs]
    jobs += [j for j in plan.jobs.values() if j.stage == "resample" and j.inputs["prepare"] in read]
    for job in jobs:
        (aside / job.folder).parent.mkdir(parents=True, exist_ok=True)
        if job.is_cached(plan.folder):
            (aside / job.folder).symlink_to(Path(plan.folder, job.folder).resolve())
        else:
            run_job(plan, job, aside)
    return jobs


def keep_prepared(plan: Plan, jobs: list[Job], aside: Path) -> None:
    """Move what was read into the cache, so that the workflow need not read it again."""
    for job in jobs:
        place, scratch = Path(plan.folder, job.folder), Path(plan.folder, "cache/scratch", job.id)
        if not place.exists():
            shutil.rmtree(scratch, ignore_errors=True)
            shutil.copytree(aside / job.folder, scratch)
            place.parent.mkdir(exist_ok=True)
            scratch.replace(place)


def describe(
    study: Study, plan: Plan, prepared: list[Job], aside: Path, cores: int | None, dry_run: bool
) -> Forecast:
    sizes = {}
    for name, setup in study.setups.items():
        if len(study.setups) > 1:
            print(f"Setup {name}\n")
        if own := [job for job in prepared if job.tags.setup == name]:
            _describe_data(setup, own, aside, dry_run)
        sizes[name] = size = _size(setup, own, aside)
        points = [job for job in prepared if job.tags.setup in setup.points(name)]
        sizes |= dict.fromkeys(setup.points(name), size)
        for job in points:
            sizes[str(job.tags.setup)] = replace(_size(setup, [job], aside), ood_rows=size.ood_rows)
        if points:
            _describe_points(setup, points, aside)
        _describe_work(setup)
    gpu = study.device == "cuda" or (study.device == "auto" and bool(visible_cards()))
    forecast = Forecast(plan, study.setups, sizes, gpu)
    if dry_run:
        if all(setup.data.source in ("file", "demo") for setup in study.setups.values()):
            _describe_cost(forecast, cores or os.cpu_count() or 1)
        for note in study.notes:
            print(note.text)
    return forecast


def _describe_cost(forecast: Forecast, cores: int) -> None:
    plan, costs = forecast.plan, forecast.costs()
    left = [costs[j.id] for j in plan.jobs.values() if not Path(plan.folder, j.outputs[0]).exists()]
    workers = max(len(visible_cards()), 1) if forecast.gpu else cores
    time = duration(sum(cost.seconds for cost in left) / workers)
    machine = "on a GPU that works" if forecast.gpu else f"on {cores} core{'s' * (cores > 1)}"
    disk = float(f"{sum(cost.megabytes for cost in left):.2g}")
    print(f"Rough estimate: {time} {machine}, and {disk:,.0f} MB of disk.")
    for name in {s.model.encoder: 1 for s in forecast.setups.values() if not encoder_size(s)}:
        print(f"That takes {name}, which is not downloaded yet, to be as large as BERT-base.")


def _size(setup: Setup, jobs: list[Job], aside: Path) -> Size:
    size = BUILT_IN
    for job in jobs:
        splits = read_table(aside / job.folder / "rows.parquet", ["split"])["split"].to_pandas()
        if not isinstance(job.settings, PrepareLabelled | Resample):
            size = replace(size, ood_rows=len(splits))
            continue
        size = Size(len(splits), int((splits == "train").sum()))
        model_input = facts_of(aside / job.folder, Prepared).input
        size = replace(size, width=sum(max(count, 1) for count in model_input.levels))
        if model_input.needs_encoder:
            texts = read_table(aside / job.folder / "inputs.parquet")["text"].to_pandas()
            tokens = (texts.str.len() / LETTERS_A_TOKEN + 2).clip(upper=setup.model.max_tokens)
            size = replace(size, tokens=float(tokens.mean()))
    return size


def _describe_data(setup: Setup, jobs: list[Job], aside: Path, dry_run: bool) -> None:
    results = Results.load(aside / job.folder for job in jobs)
    cells = with_titles(results["cells"].fillna({"attribute": ""}))
    natural = cells["eval_split"] == "imbalanced"
    sets = cells["split"].where(
        natural | cells["split"].isin(FITTING), "balanced " + cells["split"]
    )
    size = row_count(cells[natural], cells)
    print(f"{size:,} rows, by class and group:\n")
    _print_cells(cells, sets)
    labelled = next(job for job in jobs if isinstance(job.settings, PrepareLabelled))
    for line in facts_of(aside / labelled.folder, Prepared).input.describe():
        print(line)
    for ood in results["ood_sets"].itertuples():
        print(f"Out of distribution: {ood.ood_set}, {ood.rows:,} rows")
    for note in results.notes:
        if note.eval_split in (None, *setup.eval_splits):
            print(f"Warning: {shortened(note.text)}")
    if dry_run and setup.goals:  # in a real run the rule `vet` says it
        rows = read_table(aside / labelled.folder / "rows.parquet").to_pandas()
        for text in impossible_goal_warnings(setup.goals, rows):
            print(f"Warning: {shortened(text)}")


def _describe_points(setup: Setup, jobs: list[Job], aside: Path) -> None:
    results = Results.load(aside / job.folder for job in jobs)
    cells = with_titles(results.where("cells", eval_split="imbalanced", split=list(RESAMPLED)))
    cells = cells[cells["rows"] > 0].sort_values(
        "split", key=lambda s: s.map(RESAMPLED.index), kind="stable"
    )
    skews = dict(zip((job.tags.setup for job in jobs), setup.skews or [], strict=True))
    print("\nResampled to each skew:\n")
    splits = cells["split"].replace("validation", "val.")
    _print_cells(cells, splits + cells["setup"].map(skews).map(" {:g}".format))


def _print_cells(cells: pd.DataFrame, columns: pd.Series) -> None:
    cells = cells.assign(set=columns, group=cells["title"])
    table = cells.pivot_table("rows", ["label", "group"], "set", "max", 0, sort=False)
    print(table.rename_axis(columns=None).to_string(max_rows=MOST_CELLS_SHOWN), end="\n\n")


def _describe_work(setup: Setup) -> None:
    model = "an MLP on the features"
    state = "fine-tuned" if setup.model.fine_tune else "frozen"
    if setup.data.needs_encoder:
        model = f"{setup.model.encoder}, {state}, with an MLP"
    print(f"Model: {model}")
    print(f"Methods: {', '.join(setup.methods)}")
    for learner in setup.learners:
        print(f"Also: {learner}, under {', '.join(setup.learner_methods)}")
    per_seed = len(setup.methods) + len(setup.learners) * len(setup.learner_methods)
    runs = per_seed * len(setup.seeds)
    each = f" at each of {len(setup.skews)} skews" if setup.skews and setup.skews[1:] else ""
    print(f"Seeds: {', '.join(map(str, setup.seeds))}, so {runs} run{'s' * (runs > 1)}{each}")
    print(f"Scores: {', '.join(setup.scores)}\n")
