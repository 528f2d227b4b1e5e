"""`fairsure certify`: a copy of a deployed model or policy, with thresholds from later rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairsure.api.stored import load_policy
from fairsure.auditing.policy import POLICY
from fairsure.common.errors import FairsureError
from fairsure.data.copies import COPIES
from fairsure.data.formats import Layout
from fairsure.data.sheet import Sheet
from fairsure.data.times import TIME, read_times
from fairsure.data.units import refuse_unnamed_unit
from fairsure.decision.deployed.later import later_rows
from fairsure.decision.deployed.renewal import Renewal, renew
from fairsure.decision.goals import Goals
from fairsure.report.files import SUMMARY
from fairsure.report.summary.texts import changes
from fairsure.report.views import Legend
from fairsure.store.files import write_text
from fairsure.store.migrations import has_begun
from fairsure.store.ownership import OutputFolder
from fairsure.store.scratch import check_writable, scratch_folder
from fairsure.uncertainty.base import Score

KEY = "certify"  # on the receipts of its files


@dataclass(frozen=True)
class LaterFile:
    """A file of later rows. A column with no name here is named as in the study."""

    path: Path
    layout: Layout
    label: str | None
    groups: list[str]
    unit: str | None
    time: str | None
    min_group: int


def certify(
    folder: Path, later: LaterFile, out: Path, new_goals: dict[str, Any], plugins: Sequence[Path]
) -> tuple[Renewal, str]:
    """Also the text of what changed. A certified policy in `out` gives way only to another."""
    model = load_policy(folder, plugins)
    _check_folder(out, folder)
    goals: Goals = replace(model.decision.goals, **new_goals).for_classes(model.classes)
    if not goals.promises:
        raise FairsureError("The policy has no goal to certify: give one, such as --max-miss 0.15.")
    sheet = Sheet.read(later.path, model.wanted, later.layout)
    found = later_rows(sheet, model, later.label, later.groups, later.unit)
    if not later.unit and found.counted_by in (None, COPIES):
        study = model.groups.columns if model.groups else []
        refuse_unnamed_unit(
            sheet, [later.label or model.label, *later.groups, *study, later.time or ""]
        )
    rows = found.rows.assign(**{TIME: read_times(sheet, later.time)}) if later.time else found.rows
    renewal = renew(model, model.signals(sheet), rows, goals, found.counted_by, later.min_group)
    legend = Legend.of([], Score.known().values(), {}, model.generated_data)
    text = changes(renewal, legend, model.label, found.notes)
    has_policy = (out / POLICY).exists() or (out / "model.json").exists()
    if has_policy and not renewal.decision.may_replace(load_policy(out, plugins).decision):
        return renewal, f"{text}\nThe certified policy in {out} stays as it is.\n"
    with scratch_folder() as draft:
        model.save_with(renewal.decision, draft)
        write_text(draft / SUMMARY, text)
        OutputFolder(out).mirror(draft, "", KEY)
    return renewal, text


def _check_folder(out: Path, source: Path) -> None:
    outputs = OutputFolder(out)
    keys = {receipt and receipt.key for receipt in map(outputs.receipt, outputs.written())}
    if out.resolve().is_relative_to(source.resolve()) or has_begun(out) or keys - {KEY}:
        raise FairsureError(f"{out} holds a model or results already: choose a new --out.")
    outputs.check([POLICY, "model.json", SUMMARY])
    check_writable(out)
