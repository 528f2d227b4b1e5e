"""This module has the stages of the pipeline that compute uncertainty scores and gather metrics.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. A job's *notes* are
warnings for the report, each with a category and a text. Its *tags* say what it is about, such as
its debiasing method and seed. These terms are also used:

- A *score* is an uncertainty score. A *run* is the model of one method and seed. An *ensemble*
  averages the probabilities of one method's runs, and its job has no seed.
- A *split* is a set of rows, such as "test", or "ood" for the out-of-distribution (OOD) rows.
- An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. Each chose its own weights from a
  run.
- A *setup* is one data set with one type of model. A *study*, one run of the pipeline, can have
  several.
- A `ModelRun` reads a run's cached rows and outputs. A `ScoredRun` has those rows, by split, with a
  column for each score. `Results` joins the tables (`frames`) and notes of many jobs.
- `facts_of` and `task.returned_by` read what a job returned. `ChosenWeights` says which weights a
  run has, and whether its training loss *diverged* to NaN. `ScoredSplits` says the latter too, and
  lists the evaluation splits that were scored.

A job of `score` reads each run's cached outputs as its inputs "predict", and any separate Monte
Carlo dropout passes as "sample". The OOD rows are scored by a second job. That also reads each
run's outputs on those rows as "ood", and the first job's scores as "labelled".
"""

from dataclasses import replace

import pandas as pd

from fairsure.data.names import choose_positive_class
from fairsure.data.splits import class_and_group_names
from fairsure.decision.record import best_setup, decision_of
from fairsure.results import analysis
from fairsure.results.comparisons import beaten_by_baseline, with_baselines
from fairsure.results.gather import Results
from fairsure.store.files import read_table
from fairsure.study.plan.settings import Collect, Scoring
from fairsure.study.stages.cached import chosen_folder, open_cached_run, read_prepared_rows
from fairsure.study.stages.facts import ChosenWeights, ScoredSplits
from fairsure.study.stages.task import Task, facts_of
from fairsure.uncertainty.base import Score

MIN_ENSEMBLE_RUNS = 2


def score(task: Task[Scoring]) -> ScoredSplits:
    """Compute the scores of one run or one ensemble, and the metrics that follow from them.

    Each `<evaluation split>/<split>.parquet` gets a column for each score. An evaluation split is
    skipped if too few runs have weights for it.
    """
    # `Score.named` looks up a score's class, and the options are its hyperparameters.
    scores = {name: Score.named(name)(**options) for name, options in task.settings.scores.items()}
    rows = read_prepared_rows(task)
    is_ensemble = task.tags.seed is None
    outputs_needed = {"logits"}  # an ensemble is built from these alone
    if not is_ensemble:
        for uncertainty_score in scores.values():
            outputs_needed |= uncertainty_score.reads()  # output names, such as "hidden"
    # The labelled splits to score are the validation, calibration and test rows.
    splits = ["ood"] if task.has_input("ood") else analysis.LABELLED
    min_runs = MIN_ENSEMBLE_RUNS if is_ensemble else 1

    scored_eval_splits = []
    tables_by_name: dict[str, list[pd.DataFrame]] = {}
    for eval_split in task.settings.eval_splits:
        runs = _open_usable_runs(task, eval_split, rows, outputs_needed)
        if len(runs) < min_runs:
            continue
        model = analysis.ensemble_of(runs) if is_ensemble else runs[0]
        scored = analysis.score(model, scores, splits)
        for split, scored_rows in scored.splits.items():
            # The names of the classes and of the demographic groups go in the file's metadata.
            task.write_parquet(f"{eval_split}/{split}", scored_rows, **class_and_group_names(rows))
        task.notes += scored.notes
        scored_eval_splits.append(eval_split)
        for name, table in _compute_metrics(task, scored, eval_split).items():
            tables_by_name.setdefault(name, []).append(table)
    task.write_result_tables(**{name: pd.concat(tables) for name, tables in tables_by_name.items()})
    diverged = not is_ensemble and task.returned_by("predict", ChosenWeights).diverged
    return ScoredSplits(eval_splits=scored_eval_splits, diverged=diverged)


def _compute_metrics(
    task: Task[Scoring], scored: analysis.ScoredRun, eval_split: str
) -> dict[str, pd.DataFrame]:
    """Compute a model's tables of metrics, by their names, from its scored rows.

    A job for labelled rows measures the model on its test rows. A job for OOD rows measures how
    well each score tells those from the test rows.
    """
    metric_settings = task.settings.measures  # such as the number of bootstrap draws
    if not task.has_input("ood"):
        class_sizes = scored.splits["test"]["label"].value_counts(sort=False).to_dict()
        positive = choose_positive_class(class_sizes)
        return analysis.evaluate(scored, metric_settings, positive)
    scored_test_rows = read_table(task.input_folder("labelled") / eval_split / "test.parquet")
    scored.splits["test"] = scored_test_rows.to_pandas()
    # The metric is ROC-AUC. `extra_metrics` adds the false-positive rate at 95% true-positive rate.
    return analysis.evaluate_ood(scored, metric_settings.extra_metrics)


def _open_usable_runs(
    task: Task, eval_split: str, rows: pd.DataFrame, outputs_needed: set[str]
) -> list[analysis.ModelRun]:
    """Open the cached outputs of those of the job's runs that have weights for this split.

    An ensemble also leaves out the runs whose training diverged, and adds a note if it lacks any.
    """
    predict_folders = task.input_folders("predict")
    ood_folders = task.input_folders("ood")  # if there are any, one for each run
    is_ensemble = len(predict_folders) > 1
    tags = replace(task.tags, eval_split=eval_split)
    runs = []
    for index, predict_folder in enumerate(predict_folders):
        # A job has a subfolder for each set of weights that an evaluation split chose.
        outputs_folder = chosen_folder(predict_folder, eval_split)
        if outputs_folder is None:
            continue
        if is_ensemble and facts_of(predict_folder, ChosenWeights).diverged:
            continue
        # These cached the same run's outputs on the OOD rows, and its Monte Carlo dropout passes.
        extra_jobs = [*ood_folders[index : index + 1], *task.input_folders("sample")]
        subfolders = [chosen_folder(job_folder, eval_split) for job_folder in extra_jobs]
        extra_folders = [folder for folder in subfolders if folder]
        runs.append(open_cached_run(tags, rows, outputs_folder, outputs_needed, extra_folders))
    # The job for the OOD rows would only repeat the note.
    if is_ensemble and len(runs) < len(predict_folders) and not ood_folders:
        text = f"The ensemble has {len(runs)} of {len(predict_folders)} seeds."
        task.add_note("ensemble", text, eval_split)
    return runs


def collect(task: Task[Collect]) -> None:
    """Gather all the jobs' tables of results, and add summaries and comparisons to them.

    The summaries are each method's means over seeds and its differences from no debiasing, with
    their bootstrap intervals. The report is warned if a simple baseline classifier beats all the
    methods.
    """
    results = Results.load(task.input_folders("results"))
    # For each setup, this names the classifier whose runs with no debiasing are its baseline.
    # `with_baselines` adds their mean results to the table "baseline".
    baseline_by_setup = task.settings.baselines
    results = with_baselines(results, baseline_by_setup).summarised()
    notes_about_config = task.settings.notes
    task.notes += [*notes_about_config, *beaten_by_baseline(results)]
    competing_setups = task.settings.rivals
    outranked = _find_outranked_setups(results, competing_setups)
    task.write_result_tables(**results.frames, outranked=outranked)


def _find_outranked_setups(results: Results, competing_setups: list[list[str]]) -> pd.DataFrame:
    """List each "setup" whose model to deploy loses to another's, with the winner as "by".

    Each list in `competing_setups` names setups that have the same rows and the same goals, such as
    a limit on the error rate. Their decisions, the records of the models that they chose, are
    compared by validation results alone.
    """
    outranked = []
    for setups in competing_setups:
        winner = best_setup({setup: decision_of(results, setup) for setup in setups})
        if winner:  # it is None if none of these setups chose a model
            outranked += [{"setup": setup, "by": winner} for setup in setups if setup != winner]
    return pd.DataFrame(outranked)
