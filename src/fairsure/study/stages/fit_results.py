"""This module has what the stages that fit weights share: tuned settings, and reports of results.

A `Task` is one running job of the pipeline, with its settings and the folders of the earlier jobs
that it reads. In `Task[X]`, X is the dataclass of the job's settings. Its *notes* are warnings for
the report, each with a category and a text. Its *tags* say what it is about, such as its debiasing
method and seed. A job that tries one point of a grid search has that point as a tag.

An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
"balanced" a subsample with equal-sized groups in each class. One training run can serve both, and
each chooses its own best weights. A *variant* is one such set of weights.

`facts_of` reads what a finished job returned from its folder, and `task.returned_by` does so for
the input of a given name. A `Method` is a debiasing method, and its `Options` are its
hyperparameters by name. An `Attribute` is one way to group rows, such as by sex. A `Performance`
holds a model's accuracy, fairness and loss on some rows. Fairness is 100 if the groups have equal
recall within each class, and lower otherwise.

A grid search has two steps: one tunes the `training` settings, and the other a method's `options`.
Each returns its choice as a `BestGridPoint`. `Trained` is the record that a fitting stage returns:
its variants, their validation results, and whether the loss diverged. A loss has *diverged* if it
became NaN. `Json` is a dictionary of JSON values.
"""

from dataclasses import replace

from fairsure.common.errors import FairsureError, is_out_of_memory
from fairsure.debiasing.base import Method
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance
from fairsure.results.analysis import collapse_note
from fairsure.store.files import Json
from fairsure.study.plan.settings import Options, Refit, Train
from fairsure.study.stages.facts import BestGridPoint, Prepared, Trained
from fairsure.study.stages.task import Task, facts_of
from fairsure.training.settings import TrainingSettings


def read_best_grid_points(task: Task) -> list[BestGridPoint]:
    """Read what each step of the grid search returned. With no search the list is empty.

    Those steps are the job's inputs under the name "tuned".
    """
    return [facts_of(folder, BestGridPoint) for folder in task.input_folders("tuned")]


def tuned_training_settings(task: Task[Train]) -> TrainingSettings:
    """Return the job's training hyperparameters, overridden by any that a grid search chose."""
    chosen_values: Options = {}
    for best_point in read_best_grid_points(task):
        chosen_values |= best_point.training
    return replace(task.settings.training, **chosen_values)


def tuned_method_options(task: Task[Train] | Task[Refit]) -> Options:
    """Return the options of the job's debiasing method, overridden by any that a search chose."""
    options = dict(task.settings.options)
    for best_point in read_best_grid_points(task):
        options |= best_point.options
    return options


def method_or_no_debiasing(task: Task, method: Method, train_grouping: Attribute) -> Method:
    """Return the debiasing method if it can work on the training rows' groups.

    `has_two_groups` says that at least two groups have enough rows to be compared. If the method
    needs groups and that is not so, add a note and return the base class `Method()`, which does no
    debiasing.
    """
    if train_grouping.has_two_groups or method.ignores_groups():
        return method
    task.add_note("unchanged", "No two groups have enough training rows, so it is not debiased.")
    return Method()


def merge_into_variants(choice_by_split: dict[str, int]) -> dict[str, int]:
    """Merge the evaluation splits that chose the same candidate, such as an epoch, into a variant.

    For example, {"imbalanced": 3, "balanced": 3} becomes {"imbalanced+balanced": 3}. The weights
    then need to be stored and run only once.
    """
    splits_by_choice: dict[int, list[str]] = {}
    for eval_split, choice in choice_by_split.items():
        splits_by_choice.setdefault(choice, []).append(eval_split)
    return {"+".join(eval_splits): choice for choice, eval_splits in splits_by_choice.items()}


def report_training(
    task: Task,
    variants: dict[str, int],
    validation: dict[str, Performance],
    diverged: bool,
    used: Json,
) -> Trained:
    """Build the record that a fitting stage returns, and add notes about anything that went wrong.

    `variants` has each variant's chosen candidate, such as an epoch. `validation` has the results
    of each evaluation split. `used` describes, for people to read, the settings that were used.
    """
    if diverged:
        consequence = "an earlier epoch was kept" if validation else "it has no results"
        task.add_note("diverged", f"The loss turned NaN; {consequence}.")
    for eval_split, performance in validation.items():
        if performance.collapsed:  # it predicts one class for nearly all rows
            # This warns that it does so on the validation rows of this evaluation split.
            task.notes.append(
                collapse_note(replace(task.tags, eval_split=eval_split), "validation")
            )
    # The earlier job "prepare" read the data, and returned the names of its classes and groups.
    prepared = task.returned_by("prepare", Prepared)
    return Trained(
        variants=variants,
        diverged=diverged,
        classes=prepared.classes,
        groups=prepared.groups,
        validation=validation,
        used=used,
    )


def is_failure_of_grid_point(task: Task, error: Exception) -> bool:
    """Return whether the job tries a point of a grid search, and the error is that point's fault.

    Only such a failure is cached, so that the search goes on without the point. An error in the
    user's input (a FairsureError), the disk, the GPU or the memory may be gone at the next attempt.
    """
    # The class is matched by its name, since some of the callers must not import torch.
    is_gpu_error = type(error).__name__ == "AcceleratorError"
    has_other_cause = (
        isinstance(error, FairsureError | OSError) or is_gpu_error or is_out_of_memory(error)
    )
    return task.tags.point is not None and not has_other_cause


def report_failed_grid_point(task: Task, error: Exception) -> Trained:
    """Add a note with the error that a grid point raised, and return a record with no weights."""
    task.add_note("failed", f"Training failed: {type(error).__name__}: {str(error)[:300]}")
    return report_training(task, variants={}, validation={}, diverged=False, used={})
