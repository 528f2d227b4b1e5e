"""Where an audited model's outputs are: in which columns, or from which Hugging Face model."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fairsure.auditing.classes import (
    as_labelled,
    matched,
    named_in,
    plain_counterparts,
    positive_of,
    whose_probability,
    worded,
)
from fairsure.auditing.settings import NONE, AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.data.hub import fetch_model
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.decision.policy import EVIDENCE
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns, finite_numbers
from fairsure.sources.vectors import holds_vectors, parts_of
from fairsure.store.files import checksum

CLASS = "{class}"


def prefixed(sheet: Sheet, prefix: str) -> dict[str, str]:
    """Columns named `prefix_<key>`, by key."""
    pattern = re.compile(rf"{prefix}[_ ](.+)", re.IGNORECASE | re.DOTALL)
    return {match[1].strip(): match[0] for match in map(pattern.fullmatch, sheet.columns) if match}


def find_columns(
    sheet: Sheet, labels: list[str], audit: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    """The columns that the audit names, or else those with the usual names; and any warnings."""
    prediction = _named(sheet, audit.prediction, "prediction", audit)
    if (named := audit.probability) and CLASS not in named and holds_vectors(sheet, named):
        found, notes = _of_vectors(sheet, named, labels, audit)
    else:
        found, notes = _by_class(sheet, labels, audit, bool(prediction)), []
    if audit.threshold is not None:
        found = _with_threshold(found, sheet, audit.threshold)
    elif prediction:
        found, more = _with_decisions(found, sheet, prediction, audit)
        notes += more
    elif not found.by_class:
        raise FairsureError(
            f"{sheet.source} needs a prob_<class> or logit_<class> column for each class, or "
            f"--probability COLUMN, --prediction COLUMN or --model NAME. It has "
            f"{short_list(sheet.columns, 12)}."
        )
    if audit.renormalise and (found.kind != "probabilities" or found.positive):
        raise FairsureError("--renormalise needs a probability for each class.")
    hidden = [column for key, column in prefixed(sheet, "hidden").items() if key.isdecimal()]
    if not hidden and "hidden" in sheet and pa.types.is_nested(sheet.column("hidden").type):
        hidden = ["hidden"]
    # These names stand for a predictor and a policy of our own in every table.
    scores = {
        key + " (given)" * (key in ("ensemble", EVIDENCE)): column
        for key, column in prefixed(sheet, "uncertainty").items()
    }
    models = "" if audit.model_column == NONE else audit.model_column or "model"
    found = replace(found, hidden=hidden, scores=scores)
    return replace(found, renormalise=audit.renormalise, model_column=models), notes


def find_classifier(
    _: Sheet, labels: list[str], audit: AuditSettings
) -> tuple[HuggingFaceModel, list[str]]:
    """The audit's --model, and a warning where its names for the classes are not the file's."""
    from fairsure.models.classifier import class_names
    from fairsure.models.prompted import framed

    assert audit.model
    if (folder := Path(audit.model).expanduser()).is_dir():
        name, version = str(folder.resolve()), checksum(folder)
    else:
        name, version = audit.model, (folder := fetch_model(audit.model, None)).name
    known = HuggingFaceModel(
        name, version, audit.text or "text", labels, max_tokens=audit.max_tokens
    )
    if audit.prompt:
        words, notes = worded(labels, audit.classes)
        frame, answers = framed(folder, audit.prompt), [words[label] for label in labels]
        return replace(known, frame=frame, answers=answers), notes
    theirs = class_names(folder, audit.output)
    if not audit.output:
        ours, notes = matched(theirs, labels, audit.classes)
        return replace(known, by_output=ours), notes
    if len(labels) != 2 or audit.classes:
        raise FairsureError(
            f"--output serves two classes, with --positive CLASS in place of --classes. The "
            f"labels are {short_list(labels)}."
        )
    positive = positive_of(audit.output, labels, audit.positive)
    ours = sorted(labels, key=lambda label: label == positive)
    return replace(known, by_output=ours, output=audit.output), []


def sibling_of(sheet: Sheet, column: str, labels: list[str]) -> tuple[str, str] | None:
    """The other class and its column, where that is named like this one: p0 beside p1."""
    if own := named_in(column, labels):
        fields = (own[0] + label for label in labels if own[0] + label in sheet)
        for other in (*sheet.columns, *fields):
            its = normalise_name(other).startswith(normalise_name(own[0])) and named_in(
                other, labels
            )
            if its and normalise_name(its[0]) == normalise_name(own[0]) and its[1] != own[1]:
                return its[1], other
    return None


def _named(sheet: Sheet, given: str | None, usual: str, audit: AuditSettings) -> str | None:
    if given:
        return None if given == NONE else given
    return usual if usual in sheet and normalise_name(audit.probability or "") != usual else None


def _of_vectors(
    sheet: Sheet, column: str, labels: list[str], audit: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    theirs = list(parts_of(sheet, column))
    ours, notes = matched(theirs, labels, audit.classes)
    by_class = dict(zip(ours, theirs, strict=True))
    return OutputColumns(sorted(ours), "probabilities", by_class, vectors=column), notes


def _by_class(
    sheet: Sheet, labels: list[str], audit: AuditSettings, has_decisions: bool
) -> OutputColumns:
    none = OutputColumns(labels, "decisions", {})
    if audit.confidence_column not in (None, NONE):
        return none
    logit, prob = prefixed(sheet, "logit"), prefixed(sheet, "prob")
    if audit.probability and CLASS in audit.probability:
        logit, prob = {}, _matching(sheet, audit.probability, sorted({*labels, *audit.classes}))
    elif audit.probability:
        named = [
            key
            for key, column in prob.items()
            if normalise_name(column) == normalise_name(audit.probability)
        ]
        logit, prob = {}, {next(iter(named), ""): audit.probability}
    found = replace(none, kind="logits" if len(logit) >= len(prob) else "probabilities")
    columns = logit if found.kind == "logits" else prob
    columns = dict(zip(as_labelled(list(columns), labels), columns.values(), strict=True))
    if len(columns) != 1:
        return replace(found, classes=sorted(columns), by_class=columns) if columns else none
    ((key, column),) = columns.items()
    is_named = audit.probability or audit.positive is not None or key in labels or key == "1"
    if not is_named and has_decisions:
        return none  # such as prob_max
    if len(labels) != 2:
        raise FairsureError(
            f"{sheet.source}: the one column {column!r} serves two classes, but there are "
            f"{len(labels)} ({short_list(labels)}). Give a column for each class, as in "
            "--probability "
            "'p_{class}', or --prediction COLUMN with --confidence-column COLUMN."
        )
    if not is_named:
        raise whose_probability(column, labels)
    positive = positive_of(key if key in labels else column, labels, audit.positive)
    if key in labels and key != positive:
        raise FairsureError(f"--positive is {positive!r}, but {column!r} is named for {key!r}.")
    by_class = {positive: column}
    if audit.renormalise and (sibling := sibling_of(sheet, column, labels)):
        by_class.setdefault(*sibling)
    return replace(found, by_class=by_class)


def _matching(sheet: Sheet, pattern: str, classes: list[str]) -> dict[str, str]:
    shape = re.compile("(.+)".join(map(re.escape, pattern.split(CLASS, 1))), re.I | re.DOTALL)
    found = {
        as_labelled([m[1]], classes)[0]: m[0] for m in map(shape.fullmatch, sheet.columns) if m
    }
    if not (found := {name: column for name, column in found.items() if name in classes}):
        raise FairsureError(
            f"{sheet.source} has no column such as {pattern.replace(CLASS, classes[0])!r}. It has "
            f"{short_list(sheet.columns, 12)}."
        )
    return found


def _with_threshold(found: OutputColumns, sheet: Sheet, threshold: float) -> OutputColumns:
    if not found.positive:
        raise FairsureError(
            "--threshold needs a column with a single number, for one of two classes."
        )
    values = finite_numbers(sheet, column := found.by_class[found.positive])
    if not values.min() < sheet.as_stored(column, threshold) <= values.max():
        raise FairsureError(
            f"{sheet.source}, column {column!r} runs from {values.min():g} to {values.max():g}, so "
            f"--threshold {threshold:g} decides every row alike. Give it on the column's own scale."
        )
    return replace(found, kind="score", threshold=threshold, spread=float(f"{values.std():.1g}"))


def _with_decisions(
    found: OutputColumns, sheet: Sheet, prediction: str, audit: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    classes, found, notes = found.classes, replace(found, prediction=prediction), []
    predicted = list(sheet.names(prediction, True, classes).categories)
    by_place = {part.removeprefix("LABEL_"): name for name, part in found.by_class.items()}
    if found.vectors and audit.classes and predicted and set(predicted) <= set(by_place):
        return replace(found, spelt=by_place), []  # Spark predicts a place in its vector
    # Predictions of 0 and 1 for the labels 1 and 2 would share a name, and mean another by it.
    if not predicted or (set(predicted) - set(classes) and set(classes) - set(predicted)):
        if not (spelt := plain_counterparts(predicted, classes) if predicted else {}):
            raise FairsureError(
                f"{sheet.source}, column {prediction!r} holds "
                f"{short_list(predicted) or 'nothing'}, "
                f"but the classes are {short_list(classes)}. Spell them alike. If those are no "
                "decisions, give --prediction none; a probability goes in --probability."
            )
        pairs = short_list(f"{name} as {label}" for name, label in spelt.items())
        found, predicted = replace(found, spelt=spelt), classes
        notes.append(f"The column {prediction!r} is read so: {pairs}.")
    if found.by_class:
        return found, notes
    if len(every := sorted({*classes, *predicted})) > 2 * len(classes) + 5:
        raise FairsureError(
            f"{sheet.source}, column {prediction!r} has {len(predicted):,} values for "
            f"{len(classes)} classes. A probability goes in --probability."
        )
    if confidence := _named(sheet, audit.confidence_column, "confidence", audit):
        found = replace(found, kind="confidence", confidence=confidence)
    return replace(found, classes=every), notes
