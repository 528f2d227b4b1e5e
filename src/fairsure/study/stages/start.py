"""This module tidies a study's folder, by removing what its current settings no longer lead to.

A *study* is one run of the fairsure pipeline, and its *plan* lists its jobs by their ids. A job's
*key* is a hash of its settings, code and inputs, and the plan has a key over all of those. Most
jobs write to `cache/<id>/`. The others *publish* outputs with fixed names, such as tables. Each
published file has a *receipt*, which holds the key of the job that wrote it. `OutputFolder` keeps
the receipts, and deletes only files that fairsure wrote and that nobody has changed. A *checkpoint*
is the saved state of an unfinished training job.
"""

import shutil
from pathlib import Path

from fairsure.store.files import write_json
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import FINISHED
from fairsure.study.plan.code import REVISIONS, code_file
from fairsure.study.plan.job import Plan
from fairsure.study.stages.links import remove_outdated_links

CONFIG = "config.yaml"  # the command `fairsure run` writes this file, and no job does
MODEL_FOLDERS = ("model", "models")  # where a study publishes its one model, or several


def start(plan: Plan, root: Path) -> None:
    """Get the study's folder `root` ready for this plan, and leave a file that marks it as started.

    Outputs, checkpoints and plans that belong to earlier settings are removed. Cached jobs stay.
    """
    cache = root / "cache"
    _withdraw_outdated_outputs(plan, OutputFolder(root))
    remove_outdated_links(plan.publishing.runs, root)  # those in `runs/`, to the cached results
    for checkpoint in cache.glob("checkpoints/*/*/state.pt"):
        job_id = checkpoint.parent.relative_to(cache / "checkpoints").as_posix()
        if job_id not in plan.jobs:
            shutil.rmtree(checkpoint.parent)
    # Each earlier start left a marker file and a copy of its plan, named by that plan's key.
    for path in (*cache.glob(f"started/{FINISHED}"), *cache.glob(f"plans/{FINISHED}.json")):
        if path.stem != plan.key:
            path.unlink()
    _record_training_code(plan, root)
    write_json(cache / "started" / plan.key, {})


def _record_training_code(plan: Plan, root: Path) -> None:
    """Save the hashes of the code that trains this plan's models, under the name of that code.

    The user can later give that name as the config key `trained_with`, to keep these models
    although the code has changed.
    """
    # `about` describes the study: `code` is a name such as "code-0123456789ab", and `training_code`
    # has a hash for each piece of the code that leads to a trained model. `code_file` is the path
    # `cache/code/<name>.json`.
    study_info = plan.publishing.about
    code_name = study_info.code
    if code_name and not code_file(root, code_name).exists():
        write_json(code_file(root, code_name), study_info.training_code)


def _withdraw_outdated_outputs(plan: Plan, outputs: OutputFolder) -> None:
    """Delete the published files that this plan's jobs did not write, unless the user changed them.

    A saved model is only marked as outdated, so that it can serve until its successor is complete.
    """
    outputs.adopt()  # writes receipts for the outputs of an earlier release that kept none
    # `plan.published` maps each output, a file or a folder, to the job that writes it. `written`
    # lists the files that fairsure wrote in one output, or by default in the whole study.
    planned_key_by_file: dict[str, str] = {}
    for output, job in plan.published.items():
        planned_key_by_file |= dict.fromkeys(outputs.written(output), job.key)
    for name in outputs.written():
        receipt = outputs.receipt(name)
        is_current = receipt is not None and receipt.key == planned_key_by_file.get(name)
        if name == CONFIG or is_current:
            continue
        if Path(name).parts[0] in MODEL_FOLDERS:
            outputs.mark_outdated(name)
        else:
            outputs.remove([name])


def prune(plan: Plan, root: Path) -> None:
    """Delete from the study's folder `root` each cached job that the plan no longer has."""
    # A stage is a type of job, such as "train". REVISIONS has a version number for each stage.
    for stage in REVISIONS:
        # Each finished job has a `record.json` in its folder.
        for record_file in root.glob(f"cache/{stage}/*/record.json"):
            job_id = record_file.parent.relative_to(root / "cache").as_posix()
            if job_id not in plan.jobs:
                shutil.rmtree(record_file.parent)
