"""How a training job, on either engine, reports its chosen weights and its troubles."""

from dataclasses import asdict

from fairsure.metrics.selection import Candidate
from fairsure.stages.task import Task
from fairsure.storage import Json


def variants(chosen: dict[str, int]) -> dict[str, int]:
    """Epochs by the splits that chose them: two that agree share "imbalanced+balanced"."""
    epochs = dict.fromkeys(chosen.values())
    return {"+".join(s for s in chosen if chosen[s] == epoch): epoch for epoch in epochs}


def outcome(task: Task, results: dict[str, Candidate], diverged: bool) -> Json:
    """The validation results of the chosen weights, which is all that a search reads."""
    if diverged:
        kept = "an earlier epoch was kept" if results else "it has no results"
        task.note("diverged", f"The loss turned NaN; {kept}.")
    for split, result in results.items():
        if result.collapsed:
            task.note("collapsed", "It predicts one class for nearly all validation rows.", split)
    names = {key: task.record("prepare")[key] for key in ("classes", "groups")}
    validation = {split: asdict(result) for split, result in results.items()}
    return names | {"validation": validation, "diverged": diverged}


def failed_point(task: Task, fault: Exception) -> Json:
    task.note("failed", f"Training failed: {type(fault).__name__}: {str(fault)[:300]}")
    return outcome(task, {}, diverged=False) | {"variants": {}}
