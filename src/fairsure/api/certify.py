"""`fairsure certify`: a copy of a deployed model or policy, with thresholds from later rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairsure.common.errors import FairsureError
from fairsure.data.groups import MIN_GROUP
from fairsure.decision.deployed.manifest import MODEL, POLICY, Manifest
from fairsure.decision.deployed.predictor import load_model
from fairsure.decision.deployed.production_rows import ProductionFile
from fairsure.decision.deployed.renewal import Renewal, renew
from fairsure.decision.goals import Goals
from fairsure.report.files import SUMMARY
from fairsure.report.summary.texts import changes
from fairsure.store.files import write_text
from fairsure.store.migrations import holds_a_study
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder

KEY = "certify"  # on the receipts of its files


def certify(
    folder: Path,
    later: ProductionFile,
    out: Path,
    new_goals: dict[str, Any],
    plugins: Sequence[Path] = (),
    min_group: int = MIN_GROUP,
) -> tuple[Renewal, str]:
    """Also the text of what changed. A certified policy in `out` is replaced only by another."""
    model = load_model(folder, plugins)
    _check_folder(out, folder)
    given = {name: limit for name, limit in new_goals.items() if limit is not None}
    goals = Goals.of(**model.decision.goals.as_json() | given).for_classes(model.classes)
    if not goals.promises:
        raise FairsureError("The policy has no goal to certify: give one, such as --max-miss 0.15.")
    renewal = renew(model, later, goals, min_group)
    text = changes(renewal, model.manifest)
    with scratch_folder() as draft, OutputFolder(out).locked() as outputs:
        _check_folder(out, folder)
        present = (Manifest.read(out / name) for name in (POLICY, MODEL) if (out / name).exists())
        if not all(renewal.decision.may_replace(manifest.decision) for manifest in present):
            return renewal, f"{text}\nThe certified policy in {out} stays as it is.\n"
        model.copy_to(draft, renewal.decision)
        write_text(draft / SUMMARY, text)
        outputs.mirror(draft, "", KEY)
    return renewal, text


def _check_folder(out: Path, source: Path) -> None:
    outputs = OutputFolder(out)
    keys = {receipt and receipt.key for receipt in map(outputs.receipt, outputs.written())}
    if out.resolve().is_relative_to(source.resolve()) or holds_a_study(out) or keys - {KEY}:
        raise FairsureError(f"{out} holds a model or results already: choose a new --out.")
    outputs.check([POLICY, MODEL, SUMMARY])
    check_writable(out)
