"""Rows that came after a policy was deployed, as `monitor` and `certify` read them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.data import units
from fairsure.data.copies import COPIES
from fairsure.data.formats import USUAL, Layout
from fairsure.data.groups import CROSS, GroupColumns
from fairsure.data.rows import KnownNames, Rows
from fairsure.data.sheet import Sheet
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.evaluation import GroupOutcome
from fairsure.decision.goals import Bound
from fairsure.decision.record import Decision
from fairsure.sources.base import Signals


@dataclass(frozen=True)
class ProductionFile:
    """A file of later rows. A column with no name here is named as in the study."""

    path: Path
    label: str | None = None
    groups: list[str] = field(default_factory=list)
    unit: str | None = None
    time: str | None = None
    layout: Layout = USUAL

    def read(self, model: Predictor, is_partial: bool) -> tuple[Rows, Signals]:
        """The checked rows, and what the model says about them."""
        sheet, roles = Sheet.read(self.path, model.source.wanted, self.layout), model.manifest.roles
        counted_by = model.decision.certificate.counted_by
        unit = self.unit or (None if counted_by == COPIES else counted_by)
        if unit and not self.unit and unit not in sheet:
            raise FairsureError(
                f"The guarantee counts each {unit} once, and {sheet.source} has no such column. "
                "Name it with --unit, or give --unit none if the rows are independent."
            )
        if self.label:
            sheet.column(self.label)
        roles = replace(roles, label=self.label or roles.label, unit=unit, time=self.time)
        groups = {name: _known_groups(model.decision, name) for name in roles.groups.attributes}
        known = KnownNames(model.classes, groups, is_partial)
        rows = Rows.read({"all": self._with_usual_names(sheet, roles.groups, known)}, roles, known)
        if not is_partial:
            rows.refuse_unnamed_unit(self.groups)
        signals = model.signals(sheet := sheet.take(rows.frame["id"].to_numpy()))
        return rows.with_units(
            lambda _: model.source.copies(sheet, signals.outputs, rows.frame),
            fewest=0 if is_partial else units.FEWEST,
        ), signals

    def _with_usual_names(self, sheet: Sheet, usual: GroupColumns, known: KnownNames) -> Sheet:
        given, columns = self.groups, usual.columns
        if given and not columns:
            raise FairsureError("The policy has no groups, so it takes no --group.")
        if len(columns) == 1 < len(given) and any(
            CROSS in name for name in known.groups[columns[0]]
        ):
            (crossed,) = GroupColumns(given).read(sheet, known=known.words).values()
            table = sheet.table.append_column(CROSS.join(given), pa.array(crossed))
            sheet, given = replace(sheet, table=table), [CROSS.join(given)]
        if given and len(given) != len(columns):
            raise FairsureError(f"Give --group once for each of {short_list(columns)}, in order.")
        return sheet.renamed(dict(zip(given, columns, strict=False)))


def _known_groups(decision: Decision, attribute: str) -> set[str]:
    tested = decision.test.groups if decision.test else []
    seen: list[GroupOutcome | Bound] = [*tested, *decision.certificate.bounds]
    return {g.group for g in seen if g.group and g.attribute in (attribute, None)}
