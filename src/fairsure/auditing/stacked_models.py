"""Checks that the rows of an audited table are assigned to the right models.

A table is *stacked* if it has the same examples once for each of several models. Read as one
model's, its rows would be pooled, which gives wrong numbers that look right. The opposite mistake
is a column called "model" that describes the examples, as a car's model does.

Both are found by comparing *cells*. A row's cell is its combination of label and demographic
groups, coded as an integer, and an example has the same cell whichever model scored it. A `Sheet`
is the user's table. Each check yields a message that names the setting which removes the doubt.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. `outputs.predictions` has the
predicted class codes. A *suspect* column has a name, such as "model_id", which suggests that it
names models. `setting(name, value)` writes an option for a message, as the user would type it. The
option `model_column` names the column of model names, or is `NO_COLUMN` for none. The option `unit`
names a column that links related rows, such as a patient's id.
"""

import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import NO_COLUMN, AuditSettings
from fairsure.common.options import setting
from fairsure.data.groups import attribute_columns
from fairsure.data.sheet import Sheet
from fairsure.data.units import NO_UNIT, names_a_column

MIN_EXAMPLES = 30  # With fewer examples, a repeating pattern may be an accident.
MAX_FRACTION_MISSING = 0.02  # Of the examples, which one of the stacked models may lack.
MIN_FRACTION_REPEATED = 0.5  # Of the rows, whose ids must all be repeated equally often.
EXAMPLE_COLUMN_NAME = re.compile(r"(?i)id$|^text$")
UNKNOWN_COLUMN = "COLUMN"  # A message has this where the user must find the column's name.
MODEL_COLUMN_NAME = re.compile(
    r"(?i)(^|[\W_])(model|classifier|checkpoint|algorithm|run|epoch)([\W_]|id|name|$)"
)


def check_model_column(
    models: list[Predictions], positions: list[np.ndarray], sheet: Sheet, settings: AuditSettings
) -> Iterator[str]:
    """Yield a message for each sign that the table holds other models than it was divided into.

    `positions` has, for each model, the positions of its rows in the table. `settings` are the
    user's options, and `names_a_column` is false for one that is unset, empty or "none". Naming
    the column of models, or none, settles what other columns mean, but not why examples repeat.
    """
    cells_by_model = [_cell_codes(model) for model in models]
    is_settled = bool(settings.model_column)
    suspect_columns = {} if is_settled else _read_suspect_columns(sheet)
    # A column such as a patient's id, named by the user, says that some rows belong together. With
    # the models settled, the user may also say that all rows are independent.
    expects_repeats = names_a_column(settings.unit) or (is_settled and settings.unit is not None)
    id_columns = {} if expects_repeats else _read_id_columns(sheet, settings)
    if not is_settled:
        yield from _check_models_share_test_rows(models, cells_by_model)
    for model, cells, model_positions in zip(models, cells_by_model, positions, strict=True):
        suspects = {column: codes[model_positions] for column, codes in suspect_columns.items()}
        ids = {column: values[model_positions] for column, values in id_columns.items()}
        yield from _check_not_stacked(model, cells, suspects, None if expects_repeats else ids)


def _read_id_columns(sheet: Sheet, settings: AuditSettings) -> dict[str, pd.Categorical]:
    """Read, by name, each column such as "id", "qid" or "text" that may identify an example."""
    return {
        column: sheet.categories(column)
        for column in sheet.columns
        if EXAMPLE_COLUMN_NAME.search(column)
        and column not in settings.roles.columns
        and not sheet.column(column).type.num_fields
    }


def _cell_codes(model: Predictions) -> np.ndarray:
    """Return each row's cell as an integer, which means the same for all the models of a table."""
    cells = np.zeros(len(model.rows), np.int64)
    # `attribute_columns` lists the columns of demographic groups, such as sex and age group.
    for column in ("label", *attribute_columns(model.rows)):
        values = model.rows[column].cat
        # Adding 1 makes room for a missing value, whose code is -1.
        cells = cells * (len(values.categories) + 1) + values.codes.to_numpy() + 1
    return cells


def _read_suspect_columns(sheet: Sheet) -> dict[str, np.ndarray]:
    """Return, by column, the rows' category codes in each column with a name such as "model_id".

    The column "model" has been used already to divide the rows. A column of lists or structs, whose
    Arrow type has fields, cannot name models. `sheet.column` gives a column as an Arrow array, and
    `sheet.categories` as a pandas categorical.
    """
    codes_by_column = {}
    for column in sheet.columns:
        is_suspect = MODEL_COLUMN_NAME.search(column) and column.casefold() != "model"
        if is_suspect and not sheet.column(column).type.num_fields:
            codes_by_column[column] = sheet.categories(column).codes
    return codes_by_column


def _check_models_share_test_rows(
    models: list[Predictions], cells_by_model: list[np.ndarray]
) -> Iterator[str]:
    """Yield a message if the supposed models were tested on rows with different cells.

    A model name has one entry in `models` for each of its seeds. It passes if one of those has the
    same test cells, in any order, as one of the first name's.
    """
    test_sets_by_name: dict[str, set[bytes]] = {model.name: set() for model in models}
    if len(test_sets_by_name) == 1:
        return
    for model, cells in zip(models, cells_by_model, strict=True):
        is_test = model.rows["split"].isin(["test", "all"])  # "all" marks rows with no split.
        test_sets_by_name[model.name].add(np.sort(cells[is_test]).tobytes())
    first, *others = test_sets_by_name.values()
    if any(first.isdisjoint(test_sets) for test_sets in others):
        yield (
            f"The {len(test_sets_by_name)} values of the column 'model' have different test rows. "
            f"If it describes the rows, give {setting('model_column', NO_COLUMN)}. If it names the "
            f"models, give {setting('model_column', 'model')}."
        )


def _check_not_stacked(
    model: Predictions,
    cells: np.ndarray,
    suspects: dict[str, np.ndarray],
    ids: dict[str, pd.Categorical] | None,
) -> Iterator[str]:
    """Yield a message if what was read as one model's rows seems to be several models' rows.

    One sign is that a column such as "model_id" divides the rows into parts with the same cells.
    `suspects` has the rows' codes in each column with such a name, and `cells` has each row's cell.
    The other sign is that examples repeat with different outputs. Repeats with equal outputs are
    merely duplicated rows. `ids` has the columns that may identify an example, or is None if the
    user has said that examples repeat.
    """
    dividing_columns = [
        column for column, codes in suspects.items() if _parts_have_same_cells(codes, cells)
    ]
    repeating_columns = [
        column
        for column, repeats in (() if ids is None else _find_repeats(ids, cells))
        if _outputs_differ(model, repeats)
    ]
    if dividing_columns or repeating_columns:
        model_column = next(iter([*dividing_columns, *suspects]), UNKNOWN_COLUMN)
        unit_column = next(iter(repeating_columns), UNKNOWN_COLUMN)
        yield (
            "The same examples seem to be there several times, as of several models, which would "
            f"be pooled. Give {setting('model_column', model_column)}. If they are one model's, "
            f"give {setting('unit', unit_column)} where rows belong together. If all rows are "
            f"independent, give {setting('model_column', NO_COLUMN)} and "
            f"{setting('unit', NO_UNIT)}."
        )


def _parts_have_same_cells(part_codes: np.ndarray, cells: np.ndarray) -> bool:
    """Return whether the codes divide the rows into parts with almost equal counts in each cell.

    Each distinct code is one part. There must be two or more, of nearly equal size and with at
    least `MIN_EXAMPLES` rows each.
    """
    _, part_sizes = np.unique(part_codes, return_counts=True)
    if len(part_sizes) < 2:
        return False
    if part_sizes.min() < max(MIN_EXAMPLES, (1 - MAX_FRACTION_MISSING) * part_sizes.max()):
        return False
    counts = pd.crosstab(part_codes, cells).to_numpy()  # parts × cells
    differences_from_first = abs(counts - counts[0]).sum(axis=1)
    return bool(differences_from_first.max() <= MAX_FRACTION_MISSING * part_sizes.max())


def _find_repeats(
    ids: dict[str, pd.Categorical], cells: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each way in which the rows look like repeats of the same examples.

    Each is the name of the column of `ids` that shows it, or `UNKNOWN_COLUMN` if the rows' order
    does, and an array of row positions that is shaped examples × repeats.
    """
    for column, values in ids.items():
        for repeats in _find_repeats_by_id(values, cells):
            yield column, repeats
    for in_blocks in (True, False):
        for repeats in _find_repeats_by_order(cells, in_blocks):
            yield UNKNOWN_COLUMN, repeats


def _find_repeats_by_id(ids: pd.Categorical, cells: np.ndarray) -> Iterator[np.ndarray]:
    """Yield row positions, as examples × repeats, if most ids are repeated equally often.

    The rows of each id must also agree in their cell.
    """
    # If the whole table has a distinct id for each of these rows, ids are taken not to repeat.
    if len(ids.categories) >= len(cells):
        return
    id_codes = ids.codes
    rows_per_id = np.bincount(id_codes)
    n_repeats = np.bincount(rows_per_id)[1:].argmax() + 1  # This is the most common count.
    by_id = np.argsort(id_codes, kind="stable")
    repeats = by_id[rows_per_id[id_codes[by_id]] == n_repeats].reshape(-1, n_repeats)
    are_enough = len(repeats) >= MIN_EXAMPLES and repeats.size > MIN_FRACTION_REPEATED * len(cells)
    if n_repeats > 1 and are_enough and _repeats_share_cell(repeats, cells):
        yield repeats


def _find_repeats_by_order(cells: np.ndarray, in_blocks: bool) -> Iterator[np.ndarray]:
    """Yield row positions, as examples × repeats, if the sequence of cells repeats exactly.

    With `in_blocks` the examples are expected in the order A B C A B C, and otherwise in the order
    A A B B C C. The smallest number of examples that fits is taken.
    """
    positions = np.arange(len(cells))
    for n_examples in _proper_divisors(len(cells)):
        if in_blocks:
            repeats = positions.reshape(-1, n_examples).T
        else:
            repeats = positions.reshape(n_examples, -1)
        # Two small slices come first, since they rule out most of the divisors quickly.
        slices = repeats[:50, :50], repeats[:, -2:], repeats
        if all(_repeats_share_cell(some_repeats, cells) for some_repeats in slices):
            # Sorted or alternating rows repeat by design, so the examples must also look shuffled:
            # the cell must change from one to the next far more often than there are cells.
            example_cells = cells[repeats[:, 0]]
            if np.count_nonzero(np.diff(example_cells)) >= 2 * len(np.unique(example_cells)) + 10:
                yield repeats
            return


def _proper_divisors(number: int) -> list[int]:
    """Return the divisors of a number in ascending order, without the number itself."""
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    large = [number // divisor for divisor in small]
    return sorted({*small, *large})[:-1]


def _repeats_share_cell(repeats: np.ndarray, cells: np.ndarray) -> bool:
    """Return whether each example has one cell, given row positions as examples × repeats."""
    return bool((cells[repeats] == cells[repeats[:, :1]]).all())


def _outputs_differ(model: Predictions, repeats: np.ndarray) -> bool:
    """Return whether any example's logits or prediction differ between its repeats.

    `repeats` has row positions as examples × repeats.
    """
    outputs = model.outputs.logits, model.outputs.predictions
    return any((values[repeats] != values[repeats[:, :1]]).any() for values in outputs)
