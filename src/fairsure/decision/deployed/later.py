"""What `monitor` reads from later rows, and which rates it watches in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from fairsure.common.errors import FairsureError, listing
from fairsure.data.copies import COPIES, copies_note
from fairsure.data.groups import CROSS, GROUP, UNIT, GroupColumns, attribute_columns, titles
from fairsure.data.labels import cut_labels
from fairsure.data.names import fold, respelled
from fairsure.data.sheet import MAY_BE_MISSING, Sheet
from fairsure.data.units import NO_UNIT, unit_codes, unit_names
from fairsure.decision.deployed.predictor import Predictor
from fairsure.decision.goals import Bound, error_bounds
from fairsure.decision.record import Decision, GroupOutcome

AS_REPORTED = "Misses no worse than in the policy's report"


@dataclass(frozen=True)
class Watched:
    bound: Bound
    heading: str  # those with the same one get a verdict together
    remark: str = ""


@dataclass(frozen=True)
class LaterRows:
    rows: pd.DataFrame  # the labels and groups, empty where they are unknown, and any units
    counted_by: str | None
    notes: list[str]  # on what the file lacks


def later_rows(
    sheet: Sheet, model: Predictor, label: str | None, groups: list[str], unit: str | None
) -> LaterRows:
    """The arguments name the file's columns, where the study's were named otherwise."""
    notes: list[str] = []
    labels = _labels(sheet, model, label, notes)
    rows = pd.DataFrame({"label": labels, **_groups(sheet, model, groups, notes)})
    if not unit and (unit := model.decision.counted_by) not in (None, COPIES) and unit not in sheet:
        raise FairsureError(
            f"The guarantee counts each {unit} once, and {sheet.source} has no such column. Name "
            "it with --unit, or give --unit none if the rows are independent."
        )
    if unit == NO_UNIT:
        return LaterRows(rows, None, notes)
    if unit and unit != COPIES:
        return LaterRows(
            rows.assign(**{UNIT: unit_codes(unit_names(sheet, unit), unit, 0)}), unit, notes
        )
    if (units := model.copies(sheet, rows)) is None:
        return LaterRows(rows, None, notes)
    return LaterRows(rows.assign(**{UNIT: units}), COPIES, [*notes, copies_note(units)])


def _labels(sheet: Sheet, model: Predictor, label: str | None, notes: list[str]) -> pd.Series:
    name, classes = label or model.label, model.classes
    labels = pd.Series([None] * len(sheet), dtype=object)
    if (label or name in sheet) and model.cut is not None:
        labels = pd.Series(cut_labels(sheet, name, model.cut), dtype=object)
    elif label or name in sheet:
        # A word such as NA that is none of the model's classes can only be a missing label.
        words = [w for w in sheet.categories(name).categories if MAY_BE_MISSING.fullmatch(w)]
        missing = [word for word in (*words, *(sheet.missing or ())) if word not in classes]
        labels = pd.Series(
            replace(sheet, missing=missing).names_or_missing(name, classes), dtype=object
        )
    new = (labels.notna() & ~labels.isin(classes)).to_numpy()
    sheet.refuse(name, new, "a class that the model lacks", f"It has {listing(classes)}.")
    if labels.isna().all():
        notes.append(f"No row has a label in {name!r}, so only a review budget can be tested.")
    return labels


def _known_groups(decision: Decision, attribute: str) -> set[str]:
    seen: list[GroupOutcome | Bound] = [
        *(decision.test.groups if decision.test else []),
        *decision.bounds,
    ]
    return {g.group for g in seen if g.group and g.attribute in (attribute, None)}


def _groups(
    sheet: Sheet, model: Predictor, names: list[str], notes: list[str]
) -> dict[str, pd.Categorical | None]:
    """The study's attributes, as far as the file has them. `names` are its columns for them."""
    study = model.groups or GroupColumns(["group"])
    known = {name: _known_groups(model.decision, name) for name in study.attributes}
    words = sorted({part for own in known.values() for group in own for part in group.split(CROSS)})
    columns = study
    if names and not study.columns:
        raise FairsureError("The policy has no groups, so it takes no --group.")
    if names and model.groups and len(names) != len(study.columns):
        raise FairsureError(f"Give --group once for each of {listing(study.columns)}, in order.")
    if names and not model.groups:
        columns = GroupColumns(names)
    elif names:
        sheet = sheet.renamed(dict(zip(names, study.columns, strict=True)))
    read = columns.read(sheet, skip_absent=not names, known=words)
    found = {}
    for attribute, source in zip(study.attributes, columns.attributes, strict=True):
        if (groups := read.get(GROUP + source)) is None:
            notes.append(f"The file has no {attribute!r}, so its groups cannot be tested.")
        else:
            groups = groups.rename_categories(respelled(groups.categories, known[attribute]))
            notes += _new_groups(list(groups.categories), known[attribute], attribute)
        found[GROUP + attribute] = groups
    return found


def _new_groups(groups: list[str], known: set[str], attribute: str) -> Iterator[str]:
    if new := sorted(set(groups) - known):
        text = f"The study has no {listing(new)} in {attribute!r}, but {listing(sorted(known))}."
        if set(map(fold, new)) & set(map(fold, known)):
            raise FairsureError(f"{text} Spell the groups as it does.")
        yield text


def watched_rates(model: Predictor, rows: pd.DataFrame) -> list[Watched]:
    """The certified bounds, the same for every other group and for all rows, and the report's."""
    decision = model.decision
    # Where a rate is too high over all rows, it is in some group. That needs no groups to see.
    whole = error_bounds(decision.goals, model.classes, None, None, "all rows")
    certified = list(dict.fromkeys([*decision.bounds, *whole]))
    found = [Watched(bound, bound.option) for bound in certified]
    covered = {(b.goal, b.attribute, b.group, b.label) for b in certified}
    for bound in _bounds_by_group(model, rows):
        if (bound.goal, bound.attribute, bound.group, bound.label) not in covered:
            found.append(Watched(bound, f"{bound.option}, in groups outside the certificate"))
    return found + _with_new_groups(list(_as_reported(decision)), rows)


def _bounds_by_group(model: Predictor, rows: pd.DataFrame) -> Iterator[Bound]:
    columns = attribute_columns(rows)
    for column in columns:
        attribute = column.removeprefix(GROUP)
        for group, labels in rows.groupby(column, observed=True)["label"]:
            (title,) = titles([attribute], [group], several=len(columns) > 1)
            if classes := sorted(labels.dropna().unique()):
                yield from error_bounds(model.decision.goals, classes, attribute, group, title)


def _with_new_groups(reported: list[Watched], rows: pd.DataFrame) -> list[Watched]:
    """A cell that the report lacks is held to the loosest limit in its class."""
    found = {(r.bound.attribute, r.bound.group, r.bound.label): r for r in reported}
    columns = attribute_columns(rows)
    for column in columns:
        attribute = column.removeprefix(GROUP)
        for group, label in rows[[column, "label"]].dropna().drop_duplicates().to_numpy():
            limits = [r.bound.limit for r in reported if r.bound.label == label]
            if limits and (attribute, group, label) not in found:
                (title,) = titles([attribute], [group], several=len(columns) > 1)
                bound = Bound(
                    "max_miss", max(limits), attribute, group, label, f"{label} / {title}"
                )
                found[attribute, group, label] = Watched(
                    bound, AS_REPORTED, "; the report lacks it"
                )
    return list(found.values())


def _as_reported(decision: Decision) -> Iterator[Watched]:
    """Where no goal limits a class's misses: the most that the report's test rows allow for."""
    if not (test := decision.test):
        return
    cells = [cell for cell in test.cells if not decision.goals.miss_limit(cell.label or "")]
    counts = {}  # of rows or units, and of their misses
    for cell in cells:
        title = f"{cell.label} / {test.title(cell)}"
        own = np.array(
            [cell.units or cell.rows, cell.units_missed if cell.units else cell.accepted_errors]
        )
        counts[Bound("max_miss", 1, cell.attribute, cell.group, cell.label, title)] = own
        if cell.attribute == cells[0].attribute:
            whole = Bound("max_miss", 1, label=cell.label, title=f"{cell.label} / all rows")
            counts[whole] = counts.get(whole, 0) + own
    for bound, (size, missed) in counts.items():
        if missed < size:
            sure = 1 - decision.goals.level / len(counts)
            limit = float(betaincinv(missed + 1, size - missed, sure))
            remark = f"; the report has {100 * missed / size:.1f}%"
            yield Watched(replace(bound, limit=limit), AS_REPORTED, remark)
