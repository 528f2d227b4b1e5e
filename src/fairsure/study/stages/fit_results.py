"""What the stages that fit weights share: tuned settings, and how they report on them."""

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


def winners(task: Task) -> list[BestGridPoint]:
    return [facts_of(folder, BestGridPoint) for folder in task.inputs("tuned")]


def tuned_recipe(task: Task[Train]) -> TrainingSettings:
    changes = {key: value for winner in winners(task) for key, value in winner.training.items()}
    return replace(task.settings.training, **changes)


def tuned_options(task: Task[Train] | Task[Refit]) -> Options:
    changes = {key: value for winner in winners(task) for key, value in winner.options.items()}
    return task.settings.options | changes


def method_for(task: Task, method: Method, train: Attribute) -> Method:
    if train.has_two_groups or method.ignores_groups():
        return method
    task.note("unchanged", "No two groups have enough training rows, so it is not debiased.")
    return Method()


def variants(chosen: dict[str, int]) -> dict[str, int]:
    """Epochs by the splits that chose them: two that agree share "imbalanced+balanced"."""
    epochs = dict.fromkeys(chosen.values())
    return {"+".join(s for s in chosen if chosen[s] == epoch): epoch for epoch in epochs}


def outcome(
    task: Task, chosen: dict[str, int], results: dict[str, Performance], diverged: bool, used: Json
) -> Trained:
    if diverged:
        kept = "an earlier epoch was kept" if results else "it has no results"
        task.note("diverged", f"The loss turned NaN; {kept}.")
    for split, result in results.items():
        if result.collapsed:
            task.notes.append(collapse_note(replace(task.tags, eval_split=split), "validation"))
    prepared = task.facts("prepare", Prepared)
    return Trained(chosen, diverged, prepared.classes, prepared.groups, results, used)


def is_points_fault(task: Task, fault: Exception) -> bool:
    """Whether a grid point's own settings failed. Only that is cached: other faults may pass."""
    of_the_card = type(fault).__name__ == "AcceleratorError"  # named, since `refit` has no torch
    elsewhere = isinstance(fault, FairsureError | OSError) or of_the_card or is_out_of_memory(fault)
    return task.tags.point is not None and not elsewhere


def failed_point(task: Task, fault: Exception) -> Trained:
    task.note("failed", f"Training failed: {type(fault).__name__}: {str(fault)[:300]}")
    return outcome(task, {}, {}, diverged=False, used={})
