"""This module reads rows that came after a policy was deployed, for `monitor` and `certify`.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review, and a `Predictor` applies a saved one. The command `monitor` tests whether its *guarantee*,
the limits on errors or review that held-out rows proved, still holds, and `certify` sets its
thresholds anew.

An *attribute*, such as sex, divides the rows into *groups*. Several columns can be *crossed* into
one attribute, whose groups have names such as "female × young". A *unit* is a set of rows that are
not independent, such as one patient's, and a guarantee counts it once. A `Sheet` is a user's table
as it was given, with its file's name as `source`. `Rows` has its checked labels, groups, units and
times, in a `frame`.

A `Decision` is the record of a policy. Its `certificate` has the guarantee, and
`certificate.counted_by` says what its units were: a column's name, COPIES if they were the
duplicates of a row, or None for single rows. `GroupColumns` names the columns that define the
attributes. `KnownNames` has the classes and groups that the policy knows, which new rows are
checked against. `short_list` joins the first few names of a list for a message.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.data import units
from fairsure.data.copies import COPIES
from fairsure.data.formats import DEFAULT_LAYOUT, Layout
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
    """A file of rows from production, and the names of its columns.

    A label, group or unit column that is not named here has the name that it had when the policy
    was made.
    """

    path: Path
    label: str | None = None
    groups: list[str] = field(default_factory=list)  # one for each of the policy's group columns
    unit: str | None = None  # "none" says that the rows are independent
    time: str | None = None  # the column that orders the rows in time, if any
    layout: Layout = DEFAULT_LAYOUT  # the file's encoding, decimal mark and the like

    def read(self, predictor: Predictor, is_partial: bool) -> tuple[Rows, Signals]:
        """Return the checked rows, and the model's outputs and uncertainty on them (`Signals`).

        With `is_partial` the file is whatever has come in so far, so it may lack labels and groups,
        and have very few units. Otherwise it needs labels, groups and at least 10 units
        (`units.FEWEST`), and a column that looks like a person's id is an error unless the user has
        said what the unit is (`refuse_unnamed_unit`). Where no column gives the units, the
        duplicates of a row form one.
        """
        # The source turns rows into the model's outputs, and `wanted` names its input columns.
        # `Sheet.read` reads all columns, and uses those names to find the header line.
        input_columns = predictor.source.wanted
        sheet = Sheet.read(self.path, input_columns, self.layout)
        unit_column = self._choose_unit_column(predictor.decision, sheet)
        # The policy's saved description says which columns hold the label, the groups and so on.
        roles = predictor.manifest.roles
        if self.label:
            sheet.column(self.label)  # This raises an error if there is no such column.
            roles = replace(roles, label=self.label)
        roles = replace(roles, unit=unit_column, time=self.time)
        groups_by_attribute = {
            attribute: _known_groups(predictor.decision, attribute)
            for attribute in roles.groups.attributes
        }
        known_names = KnownNames(predictor.classes, groups_by_attribute, is_partial)
        renamed_sheet = self._rename_group_columns(sheet, roles.groups, known_names)
        # The key "all" says that this is not the file of a single split. If a column marks rows as
        # training, validation or out-of-distribution rows, `Rows.read` leaves those out.
        rows = Rows.read({"all": renamed_sheet}, roles, known_names)
        if not is_partial:
            rows.refuse_unnamed_unit(self.groups)  # The group columns are never taken for ids.
        # "id" has the position in the file of each row that was kept.
        kept_sheet = sheet.take(rows.frame["id"].to_numpy())
        signals = predictor.signals(kept_sheet)
        min_units = 0 if is_partial else units.FEWEST
        # `with_units` adds the column "unit". If no unit is set, it calls this function, which
        # gives equal integers to rows with the same inputs or outputs, or None if hardly any
        # repeat.
        rows_with_units = rows.with_units(
            lambda _: predictor.source.copies(kept_sheet, signals.outputs, rows.frame),
            fewest=min_units,
        )
        return rows_with_units, signals

    def _choose_unit_column(self, decision: Decision, sheet: Sheet) -> str | None:
        """Return the column of units: `self.unit` if it is set, or else that of the guarantee.

        `self.unit` may be "none", which is returned as it is. The result is None if the guarantee
        counted single rows, or took the copies of a row as a unit.
        """
        if self.unit:
            return self.unit
        certified_unit = decision.certificate.counted_by
        if certified_unit == COPIES:
            return None
        if certified_unit and certified_unit not in sheet:
            raise FairsureError(
                f"The guarantee counts each {certified_unit} once, and {sheet.source} has no such "
                "column. Name it with --unit, or give --unit none if the rows are independent."
            )
        return certified_unit

    def _rename_group_columns(
        self, sheet: Sheet, policy_groups: GroupColumns, known_names: KnownNames
    ) -> Sheet:
        """Rename the file's group columns, `self.groups`, to the policy's names for them.

        If the policy has one column whose groups are crossed, the user may name the separate
        columns instead, and they are crossed here. `known_names` has the policy's groups by
        attribute, and as `words` the values, such as "female", that CROSS (" × ") joins into their
        names.
        """
        file_columns = self.groups
        policy_columns = policy_groups.columns
        if not file_columns:
            return sheet
        if not policy_columns:
            raise FairsureError("The policy has no groups, so it takes no --group.")
        are_several_for_one = len(policy_columns) == 1 and len(file_columns) > 1
        if are_several_for_one and any(
            CROSS in group for group in known_names.groups[policy_columns[0]]
        ):
            # This reads each row's crossed group. A `known` value, even "NA", is not read as
            # missing.
            crossing = GroupColumns(crossed=file_columns)
            (crossed_groups,) = crossing.read(sheet, known=known_names.words).values()
            crossed_column = CROSS.join(file_columns)
            table = sheet.table.append_column(crossed_column, pa.array(crossed_groups))
            sheet = replace(sheet, table=table)
            file_columns = [crossed_column]
        if len(file_columns) != len(policy_columns):
            raise FairsureError(
                f"Give --group once for each of {short_list(policy_columns)}, in order."
            )
        return sheet.renamed(dict(zip(file_columns, policy_columns, strict=True)))


def _known_groups(decision: Decision, attribute: str) -> set[str]:
    """Return the names of an attribute's groups that a policy was tested or certified on.

    They come from its results on the test rows (a `GroupOutcome` for each group), and from its
    `Bound`s, which are its guaranteed limits in each group. A record that names no attribute counts
    for any attribute.
    """
    test_results = decision.test.groups if decision.test else []
    records: list[GroupOutcome | Bound] = [*test_results, *decision.certificate.bounds]
    return {
        record.group for record in records if record.group and record.attribute in (attribute, None)
    }
