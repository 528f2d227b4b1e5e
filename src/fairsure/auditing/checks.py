"""Whether the columns mean what was declared. Each doubt names the option that settles it."""

import math
import re
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.auditing.classes import named_in, plain_counterparts
from fairsure.auditing.locate_outputs import sibling_of
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import AuditSettings
from fairsure.data.groups import attribute_columns
from fairsure.data.names import match_spelling, normalise_name
from fairsure.data.sheet import Sheet
from fairsure.data.units import names_a_column
from fairsure.metrics.ood import roc_auc
from fairsure.sources.columns import OutputColumns

ENOUGH_ROWS = 30  # for a pattern to be no accident
ROUNDING = 0.011  # of a sum of two probabilities
MOST = 0.9  # of the rows
STRAY = 0.02  # the share of rows that one stacked model may lack
FAR_BELOW = 0.8  # of the accuracy of guessing
DECISIONS = re.compile(r"(?i)pred|decision|(^|[\W_])y_?hat")
MODELS = re.compile(
    r"(?i)(^|[\W_])(model|classifier|checkpoint|algorithm|run|epoch)([\W_]|id|name|$)"
)


def of_columns(whole: Predictions, sheet: Sheet, audit: AuditSettings) -> Iterator[str]:
    """`whole` has all the sheet's rows."""
    if isinstance(source := whole.source, OutputColumns):
        yield from _logits_that_are_probabilities(source, whole.outputs.logits)
        yield from _confidence_under_half(source, sheet)
        if audit.positive is None:
            yield from _confidence_as_probability(source, whole.outputs.logits)
        yield from _sibling_that_is_no_complement(source, sheet)
        if not audit.prediction and audit.threshold is None:
            yield from _unread_decisions(whole, source, sheet, audit)


def of_models(
    models: list[Predictions], places: list[np.ndarray], sheet: Sheet, audit: AuditSettings
) -> Iterator[str]:
    """`places` are each model's rows in the sheet."""
    if not audit.model_column and not audit.model:
        cells, suspects = [_cells(model) for model in models], _like_model_columns(sheet)
        yield from _models_with_other_rows(models, cells)
        for model, own, at in zip(models, cells, places, strict=True):
            its = {name: codes[at] for name, codes in suspects.items()}
            yield from _stacked(model, own, its, names_a_column(audit.unit))
    if not audit.worse_than_chance:
        for model in models:
            yield from _far_below_chance(model)


def reversal(model: Predictions) -> str | None:
    """A lone probability that is clearly lower in the rows of its class may be the other's."""
    if not isinstance(source := model.source, OutputColumns) or len(source.by_class) != 1:
        return None
    ((positive, column),) = source.by_class.items()
    labels, code = model.rows["label"].cat.codes.to_numpy(), source.classes.index(positive)
    lead = model.outputs.logits[:, code] - model.outputs.logits[:, 1 - code]
    others, own = lead[labels == 1 - code], lead[labels == code]
    if not (len(others) and len(own)):
        return None
    noise = 100 * np.sqrt((1 / len(own) + 1 / len(others)) / 12)  # of the AUC
    if roc_auc(others, own) >= min(45, 50 - 2 * noise):
        return None
    return f"{column!r} is read as that of {positive!r}, but is lower in rows of that class."


def _logits_that_are_probabilities(source: OutputColumns, logits: np.ndarray) -> Iterator[str]:
    if source.kind != "logits" or logits.min() < 0 or logits.max() > 1:
        return
    if source.positive and len(logits) >= ENOUGH_ROWS:
        column = source.by_class[source.positive]
        yield (
            f"{column!r} lies in 0 to 1, like a probability. If it is one, give --probability "
            f"{column}."
        )
    elif np.allclose(logits.sum(axis=1), 1, 0, ROUNDING * logits.shape[1] / 2):
        yield (
            "The logits lie in 0 to 1 and sum to 1, so they are probabilities. Give --probability "
            f"'{next(iter(source.by_class.values()))[:6]}{{class}}'."
        )


def _confidence_under_half(source: OutputColumns, sheet: Sheet) -> Iterator[str]:
    if (column := source.confidence) and len(source.classes) == 2:
        low = sheet.numbers(column) < 0.5 - 1e-6
        if low.any():
            yield (
                f"With two classes a confidence is not under 0.5, but {column!r} is in "
                f"{low.sum():,} rows. If it is the probability of one class, give --probability "
                f"{column}. To leave it out, give --confidence-column none."
            )


def _confidence_as_probability(source: OutputColumns, logits: np.ndarray) -> Iterator[str]:
    if source.kind == "probabilities" and source.positive and len(logits) >= ENOUGH_ROWS:
        own, column = source.classes.index(source.positive), source.by_class[source.positive]
        is_high = (logits[:, own] >= logits[:, 1 - own]).all() and np.ptp(logits[:, own])
        if is_high and not named_in(column, source.classes):
            yield (
                f"{column!r} is never under 0.5, like the confidence in a predicted class. If it "
                f"is that, give --prediction COLUMN --confidence-column {shlex.quote(column)}. If "
                "it is one class's probability, say whose with --positive CLASS."
            )


def _sibling_that_is_no_complement(source: OutputColumns, sheet: Sheet) -> Iterator[str]:
    if source.kind == "probabilities" and source.positive:
        column = source.by_class[source.positive]
        if sibling := sibling_of(sheet, column, source.classes):
            sums = sheet.numbers(column) + sheet.parse_numbers(sibling[1])[0]
            if (off := abs(sums - 1) > ROUNDING).any():
                yield (
                    f"{sibling[1]!r} is not the complement of {column!r} in {off.sum():,} rows. If "
                    "it is the other class's, as with tokens' probabilities, give --renormalise. "
                    "If it is something else, remove it or give --threshold 0.5."
                )


def _unread_decisions(
    whole: Predictions, source: OutputColumns, sheet: Sheet, audit: AuditSettings
) -> Iterator[str]:
    classes, logits = source.classes, whole.outputs.logits
    taken = {audit.label, *audit.groups.columns, *source.wanted}
    lone = source.positive and source.by_class[source.positive]
    if lone and (sibling := sibling_of(sheet, lone, classes)):
        taken.add(sibling[1])
    for column in [] if source.prediction else filter(DECISIONS.search, sheet.columns):
        if (
            normalise_name(column) in map(normalise_name, taken)
            or sheet.column(column).type.num_fields
        ):
            continue
        values = sheet.categories(column, classes)
        names = match_spelling(values.categories, classes)
        given = [name for name in names if name]
        spelt = {} if set(given) <= set(classes) else plain_counterparts(given[:3], classes)
        codes = pd.Index(classes).get_indexer([spelt.get(n, n) for n in names])[values.codes]
        others = (codes >= 0) & (logits[np.arange(len(codes)), codes] < logits.max(axis=1))
        if (codes >= 0).mean() > MOST and others.any():
            yield (
                f"{column!r} holds other decisions than the likeliest class, in {others.sum():,} "
                f"rows. To audit those, give --prediction {shlex.quote(column)}; otherwise "
                "--prediction none."
            )


def _far_below_chance(model: Predictions) -> Iterator[str]:
    """By the classes' mean recall, which no guess can push under one in the number of classes."""
    labels = model.rows["label"].cat.codes.to_numpy()
    right, labels = (model.outputs.predictions == labels)[labels >= 0], labels[labels >= 0]
    sizes, chance = np.bincount(labels), 1 / len(model.source.classes)
    if np.count_nonzero(sizes) < 2:
        return
    recall = np.mean(np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0])
    noise = np.sqrt(chance * (1 - chance) * np.sum(1 / sizes[sizes > 0])) / np.count_nonzero(sizes)
    if recall < min(FAR_BELOW * chance, chance - 3 * noise):
        yield (
            f"{model.model!r} is far below chance: it recognises {100 * recall:.1f}% of a class on "
            f"average, and guessing gives {100 * chance:.1f}%. Are its outputs losses, or its "
            "classes swapped? If it really is that bad, give --worse-than-chance."
        )


def _cells(model: Predictions) -> np.ndarray:
    """A code for each row's label and groups, the same for all the models of a sheet."""
    codes = np.zeros(len(model.rows), np.int64)
    for name in ("label", *attribute_columns(model.rows)):
        values = model.rows[name].cat
        codes = codes * (len(values.categories) + 1) + values.codes.to_numpy() + 1
    return codes


def _models_with_other_rows(models: list[Predictions], cells: list[np.ndarray]) -> Iterator[str]:
    tested: dict[str, set[bytes]] = {model.model: set() for model in models}
    for model, own in zip(models, cells, strict=True) if len(tested) > 1 else []:
        is_test = model.rows["split"].isin(["test", "all"])
        tested[model.model].add(np.sort(own[is_test]).tobytes())
    first, *others = tested.values()
    if any(first.isdisjoint(own) for own in others):
        yield (
            f"The {len(tested)} values of the column 'model' have different test rows. If it "
            "describes the rows, give --model-column none. If it names the models, give "
            "--model-column model."
        )


def _like_model_columns(sheet: Sheet) -> dict[str, np.ndarray]:
    """The codes of each column that is named like model_id."""
    named = (name for name in sheet.columns if MODELS.search(name) and name.casefold() != "model")
    return {n: sheet.categories(n).codes for n in named if not sheet.column(n).type.num_fields}


def _stacked(
    model: Predictions, cells: np.ndarray, suspects: dict[str, np.ndarray], has_units: bool
) -> Iterator[str]:
    """Examples that come several times with other outputs. With the same, they are copies."""
    splitting = [name for name, codes in suspects.items() if _splits_alike(codes, cells)]
    if splitting or (not has_units and any(_differ(model, r) for r in _repeats(model, cells))):
        yield (
            "The same examples seem to be there several times, as of several models, which would "
            f"be pooled. Give --model-column {next(iter(splitting or suspects), 'COLUMN')}. If "
            "they are one model's, give --unit COLUMN where rows belong together, or "
            "--model-column none."
        )


def _splits_alike(codes: np.ndarray, cells: np.ndarray) -> bool:
    """Whether each value has the same cells, in next to the same sizes."""
    sizes = np.unique(codes, return_counts=True)[1]
    if len(sizes) < 2 or sizes.min() < max(ENOUGH_ROWS, (1 - STRAY) * sizes.max()):
        return False
    counts = pd.crosstab(codes, cells).to_numpy()
    return bool(abs(counts - counts[0]).sum(axis=1).max() <= STRAY * sizes.max())


def _repeats(model: Predictions, cells: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' places as examples × repeats: by their ids, in blocks, or side by side."""
    size = len(cells)
    if "key" in model.rows and len(model.rows["key"].cat.categories) < size:
        keys = model.rows["key"].cat.codes.to_numpy()
        counts = np.bincount(keys)
        usual = np.bincount(counts)[1:].argmax() + 1
        order = np.argsort(keys, kind="stable")
        rows = order[counts[keys[order]] == usual].reshape(-1, usual)
        if usual > 1 and len(rows) >= ENOUGH_ROWS and rows.size > MOST * size:
            yield from [rows] if (cells[rows] == cells[rows[:, :1]]).all() else []
    small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
    lengths, places = sorted({*small, *(size // n for n in small)})[:-1], np.arange(size)
    for in_blocks in (True, False):
        for length in lengths:
            rows = places.reshape(-1, length).T if in_blocks else places.reshape(length, -1)
            if all(
                (cells[part] == cells[part[:, :1]]).all()
                for part in (rows[:50, :50], rows[:, -2:], rows)
                if part.size
            ):
                # Sorted or alternating rows repeat by design. Shuffled ones do not.
                once = cells[rows[:, 0]]
                if np.count_nonzero(np.diff(once)) >= 2 * len(np.unique(once)) + 10:
                    yield rows
                break


def _differ(model: Predictions, rows: np.ndarray) -> bool:
    outputs = model.outputs.logits, model.outputs.predictions
    return any((values[rows] != values[rows[:, :1]]).any() for values in outputs)
