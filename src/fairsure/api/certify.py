"""This module runs `fairsure certify`, which saves a copy of a policy with new thresholds.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review, such as those whose uncertainty is above a threshold. Its *goals* are limits on its errors
or its review, and it is *certified* if held-out rows showed that it keeps them. A *manifest* is the
JSON file that describes a saved policy: `model.json` (MODEL) if a *study*, one run of fairsure's
pipeline, trained its model, or else `policy.json` (POLICY). Its `decision`, a `Decision`, is the
record of the policy and its `Goals`. A `Predictor` is a saved policy that has been loaded with its
model.

An `OutputFolder` keeps a *receipt* for each file that fairsure wrote in it, and replaces no other
files. A receipt's `key` says what wrote the file, and `written()` lists the files that have one.
SUMMARY is the file name "summary.txt".
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairsure.common.errors import FairsureError
from fairsure.data.groups import MIN_GROUP
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.deployed.production_rows import ProductionFile
from fairsure.decision.deployed.renewal import Renewal, renew
from fairsure.decision.goals import Goals
from fairsure.decision.goals.max_miss import example_goal
from fairsure.decision.record import Decision
from fairsure.report.files import SUMMARY
from fairsure.report.summary.texts import changes
from fairsure.store.files import write_text
from fairsure.store.migrations import holds_a_study
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder

RECEIPT_KEY = "certify"


def certify(
    folder: Path,
    production_file: ProductionFile,
    out: Path,
    new_goals: dict[str, Any],
    plugins: Sequence[Path] = (),
    min_group: int = MIN_GROUP,
) -> tuple[Renewal, str]:
    """Set the thresholds of a saved policy anew from labelled rows of production, and save a copy.

    *Production* rows are those that came after the policy was deployed, and their groups are
    demographic. `renew` chooses and certifies the thresholds, and returns a `Renewal`, which has
    the earlier and the new `decision`. `changes` compares the two in words, and reads from the
    manifest the label column's name and whether the data is synthetic.

    Args:
        folder: Where the policy is. Nothing there is changed.
        production_file: The file with a random sample of rows, and the names of its columns.
        out: The folder for the copy. An uncertified policy never replaces a certified one there.
        new_goals: The limits to change or add, by the goal's name. None keeps the earlier limit.
        plugins: The Python files that define any custom uncertainty score or type of model that
            the policy uses.
        min_group: A group with fewer rows, 30 by default, is not certified.

    Returns:
        The earlier and the new policy, and a text that compares them.
    """
    predictor = Predictor.load(folder, plugins)
    _check_output_folder(out, folder)
    goals = _update_goals(predictor, new_goals)
    renewal = renew(predictor, production_file, goals, min_group)
    comparison_text = changes(renewal, predictor.manifest)
    # The copy is first made in a temporary folder, the draft. The lock keeps other commands out.
    with scratch_folder() as draft, OutputFolder(out).locked() as output_folder:
        _check_output_folder(out, folder)  # Another command may have written there meanwhile.
        if not _may_replace_policy_in(out, renewal.decision):
            return renewal, f"{comparison_text}\nThe certified policy in {out} stays as it is.\n"
        predictor.copy_to(draft, renewal.decision)  # the model's files, with the new policy
        write_text(draft / SUMMARY, comparison_text)
        # This copies the draft's files into `out` itself (the subfolder ""), and deletes any others
        # that fairsure wrote there.
        output_folder.mirror(draft, "", RECEIPT_KEY)
    return renewal, comparison_text


def _update_goals(predictor: Predictor, new_goals: dict[str, Any]) -> Goals:
    """Return a loaded policy's goals, overridden by those new ones that are not None.

    `new_goals` has limits by the goal's name, as `as_json` gives the earlier ones and `Goals.of`
    takes them. `for_classes` spells any class that a goal names as the model does, so "1.0" may
    become "1". To end up with no goal is an error, whose message suggests one (`example_goal`).
    """
    overrides = {name: limit for name, limit in new_goals.items() if limit is not None}
    settings = predictor.decision.goals.as_json() | overrides
    goals = Goals.of(**settings).for_classes(predictor.classes)
    # `promises` lists the goals that are set.
    if not goals.promises:
        raise FairsureError(
            f"The policy has no goal to certify: give one, such as {example_goal()}."
        )
    return goals


def _may_replace_policy_in(out: Path, decision: Decision) -> bool:
    """Say whether a new policy may replace any that this folder holds.

    A certified policy is replaced only by another certified one, or by that same policy once other
    held-out rows have shown it to fail (`may_replace`).
    """
    paths = [out / name for name in (POLICY, MODEL) if (out / name).exists()]
    return all(decision.may_replace(Manifest.read(path).decision) for path in paths)


def _check_output_folder(out: Path, model_folder: Path) -> None:
    """Raise an error unless `out` can be written without replacing anything but `certify`'s files.

    It must lie outside the folder of the original model, and hold no other command's results, nor
    even the start of a study (`holds_a_study`). `written()` also lists the files of an old release
    of fairsure, which kept no receipts, and their `receipt` is None.
    """
    output_folder = OutputFolder(out)
    receipts = [output_folder.receipt(name) for name in output_folder.written()]
    has_other_results = any(receipt is None or receipt.key != RECEIPT_KEY for receipt in receipts)
    is_in_model_folder = out.resolve().is_relative_to(model_folder.resolve())
    if is_in_model_folder or holds_a_study(out) or has_other_results:
        raise FairsureError(f"{out} holds a model or results already: choose a new --out.")
    output_folder.check([POLICY, MODEL, SUMMARY])  # A user's file must not have these names.
    check_writable(out)
