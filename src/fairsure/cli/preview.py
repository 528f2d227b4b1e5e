"""What `fairsure run` says before it starts: how it read the data, and what it will train."""

import shutil
from pathlib import Path

from fairsure.config.schema import Setup
from fairsure.data.census import with_titles
from fairsure.decision.unmet import ruled_out
from fairsure.errors import listing
from fairsure.plan.job import Job, Plan
from fairsure.plan.runs import goals_of
from fairsure.plan.settings import Prepare, PrepareLabelled
from fairsure.results.gather import Results
from fairsure.stages.facts import Prepared
from fairsure.stages.runner import run_job
from fairsure.stages.task import facts_of

MOST_CELLS_SHOWN = 60


def prepare_aside(plan: Plan, aside: Path) -> list[Job]:
    """Read the user's files outside the study's folder, which bad data must leave as it is."""
    jobs = [
        job
        for job in plan.jobs.values()
        if isinstance(job.settings, Prepare) and job.settings.source == "file"
        if "download" not in job.inputs
    ]
    (aside / "cache" / "prepare").mkdir(parents=True)
    for job in jobs:
        if (cached := Path(plan.folder, job.folder).resolve()).joinpath("record.json").exists():
            (aside / job.folder).symlink_to(cached)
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


def describe_data(setup: Setup, jobs: list[Job], aside: Path) -> None:
    results = Results.load(aside / job.folder for job in jobs)
    cells = with_titles(results["cells"].fillna({"attribute": ""}))
    natural = cells["eval_split"] == "imbalanced"
    sets = cells["split"].where(natural | (cells["split"] == "train"), "balanced " + cells["split"])
    cells = cells.assign(set=sets, group=cells["title"])
    table = cells.pivot_table("rows", ["label", "group"], "set", "max", 0, sort=False)
    size = cells.loc[natural, "rows"].sum() // cells["attribute"].nunique()
    print(f"{size:,} rows, by class and group:\n")
    print(table.rename_axis(columns=None).to_string(max_rows=MOST_CELLS_SHOWN), end="\n\n")
    labelled = next(job for job in jobs if isinstance(job.settings, PrepareLabelled))
    encoder = facts_of(aside / labelled.folder, Prepared).table_encoder
    for kind in ("number", "category", "vector"):
        if (
            names := [column.name for column in encoder.columns if column.kind == kind]
            if encoder
            else []
        ):
            print(f"Read as {kind}: {listing(names, 30)}")
    for ood in results["ood_sets"].itertuples():
        print(f"Out of distribution: {ood.ood_set}, {ood.rows:,} rows")
    for note in results.notes:
        if note.eval_split in (None, *setup.eval_splits):
            print(f"Warning: {note.text}")
    for text in ruled_out(goals_of(setup), results["cells"]) if setup.has_goals else []:
        print(f"Warning: {text}")


def describe_work(setup: Setup) -> None:
    model = "an MLP on the features"
    if setup.data.is_text:
        model = (
            f"{setup.model.encoder}, "
            f"{'fine-tuned' if setup.model.fine_tune else 'frozen'}, with an MLP"
        )
    print(f"Model: {model}")
    print(f"Methods: {', '.join(setup.methods)}")
    print(
        f"Seeds: {', '.join(map(str, setup.seeds))}, so "
        f"{len(setup.methods) * len(setup.seeds)} runs"
    )
    print(f"Scores: {', '.join(setup.scores)}\n")
