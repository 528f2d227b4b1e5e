"""What `fairsure run` prints before it starts: how it read the data, and what it will train.

A *study* is one run of the pipeline, and a *setup* is one data set with one model in it. The
study's `Plan` lists its jobs. A job's `stage` is its type, `job.tags.setup` names its setup, and it
writes to `job.folder` inside the study's folder. A "prepare" job reads, checks and splits a file.

A *skew* is the share of each class that goes to the demographic group most over-represented in it.
A setup with `skews` is run once for each, on rows that a "resample" job draws, under a name such as
"main_skew_90". `setup.points(name)` maps those names to the skews.

The "prepare" and "resample" jobs are run here first, in a temporary `staging` folder, so that bad
data leaves the study's folder untouched. Their table "cells" has the number of rows for each class,
group, split and `eval_split`. That is "imbalanced" for the rows as given, and "balanced" for a
subsample of the held-out rows with equally large groups in each class.

`Study` and `Setup` are the validated configs of a study and a setup. A job's `settings` are a
`Prepare` for any "prepare" job, a `PrepareLabelled` if it reads the labelled rows and not the
out-of-distribution ones, and a `Resample` for a "resample" job. `Results.load` reads the tables and
warnings (`notes`) that jobs wrote. A `Size` describes how large a setup's data is, and a `Forecast`
estimates each job's time and disk use from that. An *encoder* is a pretrained model that embeds
texts, and `visible_cards()` lists the GPUs that may be used.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fairsure.common.progress import duration
from fairsure.common.terminal import show
from fairsure.data.group_sizes import row_count, with_titles
from fairsure.data.outcomes import check_outcomes
from fairsure.data.skew import RESAMPLED
from fairsure.data.splits import FITTING
from fairsure.decision.unmet import impossible_goal_warnings
from fairsure.gpu.cards import visible_cards
from fairsure.report.wording import shortened
from fairsure.results.gather import Results
from fairsure.store.files import read_table
from fairsure.study.config.schema import Setup, Study
from fairsure.study.plan.estimate import (
    SIZE_BY_SOURCE,
    TOKENS_PER_IMAGE,
    Forecast,
    Size,
    encoder_size,
)
from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import Prepare, PrepareLabelled, Resample
from fairsure.study.stages.facts import Prepared
from fairsure.study.stages.runner import run_job
from fairsure.study.stages.task import facts_of

MAX_TABLE_LINES = 60
CHARACTERS_PER_TOKEN = 4.6
SPECIAL_TOKENS_PER_TEXT = 2


def prepare_data(plan: Plan, staging: Path) -> list[Job]:
    """Run the jobs that read and resample the user's local files, in `staging`, and return them.

    A job whose result the study has cached already is linked there instead. The source "file" means
    the user's own files, and not a built-in data set. A job that reads the result of a "download"
    job must wait for that, so it is left to the workflow. `plan.folder` is the study's folder.
    """
    prepare_jobs = [
        job
        for job in plan.jobs.values()
        if isinstance(job.settings, Prepare)
        and job.settings.source == "file"
        and "download" not in job.inputs
    ]
    # `job.inputs` has the folders of the earlier jobs that a job reads, in lists under names such
    # as "prepare". So this finds the jobs that resample what one of `prepare_jobs` wrote.
    prepared_inputs = [[job.folder] for job in prepare_jobs]
    resample_jobs = [
        job
        for job in plan.jobs.values()
        if job.stage == "resample" and job.inputs["prepare"] in prepared_inputs
    ]
    jobs = prepare_jobs + resample_jobs
    for job in jobs:
        (staging / job.folder).parent.mkdir(parents=True, exist_ok=True)
        if job.is_cached(plan.folder):
            (staging / job.folder).symlink_to(Path(plan.folder, job.folder).resolve())
        else:
            run_job(plan, job, staging)
    return jobs


def cache_prepared_data(plan: Plan, jobs: list[Job], staging: Path) -> None:
    """Copy these jobs' results from `staging` to the study's cache, so that they do not run again.

    Each is copied to "cache/scratch", the folder for unfinished work, and then renamed, so it never
    appears half written. The cache is in the study's folder, `plan.folder`, and `job.id` is a job's
    unique name.
    """
    for job in jobs:
        destination = Path(plan.folder, job.folder)
        if not job.is_cached(plan.folder):
            temporary = Path(plan.folder, "cache/scratch", job.id)
            shutil.rmtree(temporary, ignore_errors=True)
            shutil.copytree(staging / job.folder, temporary)
            destination.parent.mkdir(exist_ok=True)
            shutil.rmtree(destination, ignore_errors=True)  # A killed job may have left it empty.
            temporary.replace(destination)


def print_preview(
    study: Study, plan: Plan, data_jobs: list[Job], staging: Path, cores: int | None, dry_run: bool
) -> Forecast:
    """Print each setup's data and models, and return the estimate of each job's time and disk use.

    `data_jobs` are those that `prepare_data` ran. A dry run also prints the total estimate, if the
    size of all the data is known, and the warnings about the config (`study.notes`). The size is
    known for the user's files ("file") and for the generated data of `fairsure demo` ("demo"). A
    dry run trains nothing.
    """
    _check_outcomes(study, data_jobs, staging)
    size_by_setup: dict[str, Size] = {}
    for name, setup in study.setups.items():
        if len(study.setups) > 1:
            show(f"Setup {name}\n")
        prepare_jobs = [job for job in data_jobs if job.tags.setup == name]
        if prepare_jobs:
            _print_data(setup, prepare_jobs, staging, dry_run)
        size = _measure_data(setup, prepare_jobs, staging)
        names_at_skews = setup.points(name)
        size_by_setup |= dict.fromkeys([name, *names_at_skews], size)
        resample_jobs = [job for job in data_jobs if job.tags.setup in names_at_skews]
        for job in resample_jobs:
            resampled_size = _measure_data(setup, [job], staging)
            size_by_setup[str(job.tags.setup)] = replace(resampled_size, ood_rows=size.ood_rows)
        if resample_jobs:
            _print_resampled_data(setup, resample_jobs, staging)
        _print_models(setup)
    uses_gpu = study.device == "cuda" or (study.device == "auto" and bool(visible_cards()))
    forecast = Forecast(plan, study.setups, size_by_setup, uses_gpu)
    if dry_run:
        if all(setup.data.source in ("file", "demo") for setup in study.setups.values()):
            _print_estimate(forecast, cores or os.cpu_count() or 1)
        for note in study.notes:
            show(note.text)
    return forecast


def _print_estimate(forecast: Forecast, cores: int) -> None:
    """Print the time and disk space that the unfinished jobs should take on all cores or GPUs.

    A job is unfinished if it is not cached, and has published no file. `forecast.gpu` says whether
    the run will use GPUs. `encoder_size` gives None for an encoder that has not been downloaded,
    and `duration` writes seconds in a convenient unit.
    """
    plan = forecast.plan
    cost_by_job_id = forecast.costs()
    costs = [
        cost_by_job_id[job.id]
        for job in plan.jobs.values()
        if not (job.is_cached(plan.folder) or Path(plan.folder, job.outputs[0]).is_file())
    ]
    if forecast.gpu:
        n_workers = max(len(visible_cards()), 1)  # A card is a GPU.
        hardware = "a GPU that works"
    else:
        n_workers = cores
        hardware = _number_with_noun(cores, "core")
    time = duration(sum(cost.seconds for cost in costs) / n_workers)
    # Keep two significant digits.
    megabytes = float(f"{sum(cost.megabytes for cost in costs):.2g}")
    show(f"Rough estimate: {time} on {hardware}, and {megabytes:,.0f} MB of disk.")
    encoders_of_unknown_size = [
        setup.model.encoder for setup in forecast.setups.values() if not encoder_size(setup)
    ]
    for name in dict.fromkeys(encoders_of_unknown_size):
        show(f"That takes {name}, which is not downloaded yet, to be as large as BERT-base.")


def _measure_data(setup: Setup, jobs: list[Job], staging: Path) -> Size:
    """Return the size of the data that these jobs wrote, from which running times are estimated.

    Its `width` is the number of tabular features after one-hot encoding, and `tokens` is the mean
    length of a text, guessed from its characters. `ood_rows` counts the out-of-distribution rows.
    `facts_of` reads the record that a finished job returned, here a `Prepared`, whose `input`
    describes the model's input. That `needs_encoder` if it is text. A job writes each row's split
    and label to "rows.parquet", and its text or features to "inputs.parquet". `read_table` reads
    such a file, or the listed columns of it, as an Arrow table.
    """
    size = SIZE_BY_SOURCE["demo"]  # This is assumed for any data that is not read before the run.
    for job in jobs:
        folder = staging / job.folder
        splits = read_table(folder / "rows.parquet", ["split"])["split"].to_pandas()
        is_out_of_distribution = not isinstance(job.settings, PrepareLabelled | Resample)
        if is_out_of_distribution:
            size = replace(size, ood_rows=len(splits))
            continue
        model_input = facts_of(folder, Prepared).input  # The job recorded what the model will read.
        # `levels` has each feature's number of categories, which is 0 for a numeric feature.
        width = sum(max(n_categories, 1) for n_categories in model_input.levels)
        size = Size(rows=len(splits), train_rows=int((splits == "train").sum()), width=width)
        if setup.data.image:
            size = replace(size, tokens=TOKENS_PER_IMAGE)
        elif model_input.needs_encoder:
            texts = read_table(folder / "inputs.parquet")["text"].to_pandas()
            tokens = texts.str.len() / CHARACTERS_PER_TOKEN + SPECIAL_TOKENS_PER_TEXT
            size = replace(size, tokens=float(tokens.clip(upper=setup.model.max_tokens).mean()))
    return size


def _check_outcomes(study: Study, data_jobs: list[Job], staging: Path) -> None:
    """Refuse a word for an outcome that is a class of no setup, if every setup's rows are read."""
    jobs = [job for job in data_jobs if isinstance(job.settings, PrepareLabelled)]
    if len(jobs) == len(study.setups):
        classes = [
            name for job in jobs for name in facts_of(staging / job.folder, Prepared).classes
        ]
        check_outcomes(study.outcomes, classes)


def _print_data(setup: Setup, jobs: list[Job], staging: Path, dry_run: bool) -> None:
    """Print the rows by class, group and split, how the inputs were read, and any warnings.

    `with_titles` adds each group's display name to the cells, and `row_count(selection, cells)`
    counts the examples in a selection of them. `FITTING` names the splits that fit a model's
    weights. `facts_of` reads the record that a finished job returned, here a `Prepared`. The table
    "ood_sets" lists the out-of-distribution data sets, and `shortened` cuts a long text.
    """
    results = Results.load(staging / job.folder for job in jobs)
    # An attribute is one way to group the rows, such as sex. The table counts every row once for
    # each attribute, which `row_count` allows for.
    cells = with_titles(results["cells"].fillna({"attribute": ""}))
    is_as_given = cells["eval_split"] == "imbalanced"
    # The splits that fit a model's weights are never balanced, so they keep their plain names.
    has_plain_name = is_as_given | cells["split"].isin(FITTING)
    headings = cells["split"].where(has_plain_name, "balanced " + cells["split"])
    show(f"{row_count(cells[is_as_given], cells):,} rows, by class and group:\n")
    _print_row_counts(cells, headings)
    labelled_job = next(job for job in jobs if isinstance(job.settings, PrepareLabelled))
    labelled_folder = staging / labelled_job.folder
    model_input = facts_of(labelled_folder, Prepared).input
    # For tabular data, these lines say which columns are read as numbers, categories or vectors.
    for line in model_input.describe():
        show(line)
    for ood in results["ood_sets"].itertuples():
        show(f"Out of distribution: {ood.ood_set}, {ood.rows:,} rows")
    for note in results.notes:
        # `setup.eval_splits` lists which of "imbalanced" and "balanced" the setup is measured on. A
        # warning with None applies to both.
        if note.eval_split in (None, *setup.eval_splits):
            show(f"Warning: {shortened(note.text)}")
    # Goals are guarantees that the user asks for, such as a limit on errors, and they need enough
    # rows in every class and group. In a real run a job of the workflow warns of too few.
    if dry_run and setup.goals:
        rows = read_table(labelled_folder / "rows.parquet").to_pandas()
        for text in impossible_goal_warnings(setup.goals, rows):
            show(f"Warning: {shortened(text)}")


def _print_resampled_data(setup: Setup, jobs: list[Job], staging: Path) -> None:
    """Print the rows by class and group for each split at each skew. Each skew has one job.

    The cells' column "setup" has the name that the setup runs under at a skew. A column of the
    printed table is headed by a split and a skew, as in "train 0.7".
    """
    results = Results.load(staging / job.folder for job in jobs)
    split_order = list(RESAMPLED)  # These are "train", "validation" and "test".
    # `where` selects the table's rows that have these values, and `with_titles` adds each group's
    # display name.
    cells = with_titles(results.where("cells", eval_split="imbalanced", split=split_order))
    cells = cells[cells["rows"] > 0].sort_values(
        "split", key=lambda splits: splits.map(split_order.index), kind="stable"
    )
    skew_by_setup = dict(zip((job.tags.setup for job in jobs), setup.skews or [], strict=True))
    show("\nResampled to each skew:\n")
    splits = cells["split"].replace("validation", "val.")
    _print_row_counts(cells, splits + cells["setup"].map(skew_by_setup).map(" {:g}".format))


def _print_row_counts(cells: pd.DataFrame, headings: pd.Series) -> None:
    """Print the counts with a line for each class and group, and a column for each heading.

    `cells` has a count ("rows") for each class ("label") and group. `headings` says for each row of
    `cells` which column it goes in. The column "title" has the group's display name, as
    `with_titles` adds it.
    """
    table = cells.assign(heading=headings, group=cells["title"]).pivot_table(
        values="rows",
        index=["label", "group"],
        columns="heading",
        aggfunc="max",  # A split that is never balanced is listed twice, with the same count.
        fill_value=0,
        sort=False,
    )
    show(table.rename_axis(columns=None).to_string(max_rows=MAX_TABLE_LINES), end="\n\n")


def _print_models(setup: Setup) -> None:
    """Print the network, the debiasing methods, the seeds and the uncertainty scores of a setup.

    Its `learners` are classifiers besides the network, such as boosted trees. Each is trained under
    those of the methods that it supports, which are the `learner_methods`. A *run* is the training
    of one classifier with one method and seed. The data `needs_encoder` if it is text.
    """
    if setup.data.needs_encoder:
        encoder_state = "fine-tuned" if setup.model.fine_tune else "frozen"
        if setup.model.lora:
            encoder_state += f" by LoRA of rank {setup.model.lora}"
        show(f"Model: {setup.model.encoder}, {encoder_state}, with an MLP")
    else:
        show("Model: an MLP on the features")
    show(f"Methods: {', '.join(setup.methods)}")
    for learner in setup.learners:
        show(f"Also: {learner}, under {', '.join(setup.learner_methods)}")
    runs_per_seed = len(setup.methods) + len(setup.learners) * len(setup.learner_methods)
    runs = _number_with_noun(runs_per_seed * len(setup.seeds), "run")
    if setup.skews and len(setup.skews) > 1:
        runs += f" at each of {len(setup.skews)} skews"
    show(f"Seeds: {', '.join(map(str, setup.seeds))}, so {runs}")
    show(f"Scores: {', '.join(setup.scores)}\n")


def _number_with_noun(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 core" or "4 cores"."""
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"
