"""This module reads a table of predictions into checked rows and outputs for each model and seed.

A `Sheet` is the user's table, and `name in sheet` says whether it has that column. `Rows` has its
validated labels, groups and splits as a `frame`, beside the `sheets` that they came from. A
*source* says where the outputs come from: `OutputColumns` of the table, or a `HuggingFaceModel` to
run. A *unit* is a set of rows that are not independent, such as one patient's.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. `outputs.logits` is rows ×
classes, in the order of `source.classes`, and `model[positions]` selects rows. `sheet.categories`
and `sheet.names` read a column as a pandas categorical, and the latter refuses empty values. A
*group* is a demographic group, such as women. `sheet.source` is the table's name for messages, and
`sheet.refuse(column, mask, problem, remedy)` raises an error with those two texts if any row is in
the mask. `AuditSettings` are the user's options. `setting(name, value)` writes an option for a
message, as the user would type it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.auditing import checks
from fairsure.auditing.description import describe_columns, probability_of_other_answers
from fairsure.auditing.locate_outputs import (
    CLASS_PLACEHOLDER,
    columns_with_prefix,
    find_hugging_face_model,
    find_output_columns,
)
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data.group_sizes import too_long_note
from fairsure.data.groups import UNIT
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splits import TIME
from fairsure.data.unknown_tokens import check_unknown_shares
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns, finite_numbers

MAX_MODELS = 500  # In one audit, with each seed counted as a model.
NO_SEED = -1
# A language model is refused if more of its probability goes to answers that name no class.
MAX_OTHER_ANSWERS = 0.99


@dataclass(frozen=True)
class PredictionFile:
    """All that was read from one table."""

    models: list[Predictions]  # There is one for each model and seed.
    warnings: list[str]
    description: str  # It says which column was read as what.


def read_predictions(
    sheet: Sheet,
    settings: AuditSettings,
    default_name: str,
    n_earlier_models: int,
    resume_folder: Path | None = None,
) -> PredictionFile:
    """Read and check one table, and divide its rows by model and seed.

    `default_name` is the model's name if no column gives one. `n_earlier_models` is how many the
    audit's other tables have had. A Hugging Face model saves its outputs in `resume_folder` as it
    goes, so that an interrupted audit can continue. `settings.model` names such a model, if one is
    to be run. `checks.of_models` yields a message for each sign that the rows were divided among
    the models wrongly, or that the classes are swapped. `checked.notes` are the warnings from
    validating the rows.
    """
    checked = _read_labels_and_groups(sheet, settings)
    (sheet,) = checked.sheets
    rows = checked.frame
    if "id" in sheet:
        # The user's ids, which pair the rows of several models, are kept as "key". The frame's own
        # "id" is the row's position.
        rows["key"] = sheet.categories("id")
    labels = list(rows["label"].cat.categories)
    source: OutputColumns | HuggingFaceModel
    if settings.model:
        source, warnings = find_hugging_face_model(labels, settings)
    else:
        source, warnings = find_output_columns(sheet, labels, settings)
    rows["label"] = _recode_labels(rows["label"], source.classes, sheet, settings)
    if isinstance(source, OutputColumns):
        # If the probabilities are written as 0,25, this sets the sheet to read decimal commas.
        sheet = source.with_decimal_mark(sheet)
    positions_by_model = _group_by_model(sheet, source, settings, default_name, n_earlier_models)
    if isinstance(source, HuggingFaceModel):
        # This runs the model on the table's texts.
        outputs = source.outputs(sheet, settings.device, resume_folder)
        user_scores = {}
    else:
        outputs = source.outputs(sheet)
        # These are the user's own uncertainty scores, from any columns "uncertainty_<name>".
        user_scores = source.own_scores(sheet)
    all_rows = Predictions(
        name=default_name,
        seed=None,
        rows=rows,
        outputs=outputs,
        user_scores=user_scores,
        source=source,
    )
    warnings += _check_outputs(all_rows, sheet, settings)
    models = [
        _drop_redundant_predictions(replace(all_rows[positions], name=name, seed=seed))
        for (name, seed), positions in positions_by_model.items()
    ]
    all_positions = list(positions_by_model.values())
    _raise_first_problem(sheet, checks.of_models(models, all_positions, sheet, settings))
    models = [
        _add_units(model, checked.take(positions), settings)
        for model, positions in zip(models, all_positions, strict=True)
    ]
    return PredictionFile(
        models=models,
        warnings=checked.notes + warnings,
        description=describe_columns(all_rows, sheet, settings),
    )


def _read_labels_and_groups(sheet: Sheet, settings: AuditSettings) -> Rows:
    """Validate the table's labels, groups and splits, with two hints from its output columns.

    A probability written as 0,25 shows that the file has a decimal comma, so that a label written
    as 1,0 is 1. Outputs for more than two classes, or a pattern of column names, show that the
    labels are classes even if they look like a continuous number, which would otherwise be refused.
    `has_classes` passes that on to `Rows.read`, which does the validation. `settings.probability`
    names a column or a pattern such as "p_{class}", in which "{class}" is the `CLASS_PLACEHOLDER`.
    `confidence_column` names the column with the predicted class's probability. `settings.roles`
    says which columns hold the label and the groups.
    """
    # `columns_with_prefix` gives the names of the columns such as "prob_yes", by their suffix.
    probability_columns = list(columns_with_prefix(sheet, "prob").values())
    for column in (settings.probability, settings.confidence_column):
        if column and column in sheet:
            probability_columns.append(column)
    # `sheet.column` gives an Arrow array, whose type has fields if it holds lists or structs.
    scalar_columns = [
        column for column in probability_columns if not sheet.column(column).type.num_fields
    ]
    # With a decision threshold, the column may be on any scale and have commas between thousands.
    if settings.threshold is None:
        # This sets the sheet to read decimal commas, if these columns are written with them.
        sheet = sheet.with_shares_in(scalar_columns)
    n_class_columns = max(len(columns_with_prefix(sheet, prefix)) for prefix in ("prob", "logit"))
    labels_are_classes = n_class_columns > 2 or CLASS_PLACEHOLDER in (settings.probability or "")
    # The key "all" says that this one table holds every split.
    return Rows.read({"all": sheet}, replace(settings.roles, has_classes=labels_are_classes))


def _recode_labels(
    labels: pd.Series, classes: list[str], sheet: Sheet, settings: AuditSettings
) -> pd.Series:
    """Make the labels' category codes those of the model's classes, and refuse any other label.

    `settings.label` names the label's column, and `short_list` joins names for the message.
    """
    is_unknown = (labels.notna() & ~labels.isin(classes)).to_numpy()
    remedy = f"The columns are for {short_list(classes)}."
    sheet.refuse(settings.label, is_unknown, "a label with no column", remedy)
    return labels.cat.set_categories(classes)


def _group_by_model(
    sheet: Sheet,
    source: OutputColumns | HuggingFaceModel,
    settings: AuditSettings,
    default_name: str,
    n_earlier_models: int,
) -> dict[tuple[str, int | None], np.ndarray]:
    """Return the positions of each model's rows, by its name and seed, and refuse too many models.

    A Hugging Face model is named after its folder or repository. Otherwise the names come from the
    column `source.model_column`, if the user set that option or the table has a column "model", or
    else the name is `default_name`. `n_earlier_models` counts those in the audit's other tables.
    The seed is None if the table has none. The models are in the order of their first rows.
    """
    keys = pd.DataFrame({"model": default_name, "seed": NO_SEED}, index=range(len(sheet)))
    if isinstance(source, HuggingFaceModel):
        keys["model"] = Path(source.name).name
    else:
        if source.model_column and (settings.model_column or "model" in sheet):
            keys["model"] = sheet.names(source.model_column)
        if "seed" in sheet:
            keys["seed"] = _read_seeds(sheet)
    grouped = keys.groupby(["model", "seed"], sort=False, observed=True)
    n_models = n_earlier_models + grouped.ngroups
    if n_models > MAX_MODELS:
        raise FairsureError(f"There are {n_models:,} models and seeds; the limit is {MAX_MODELS}.")
    return {
        (name, None if seed == NO_SEED else seed): model_keys.index.to_numpy()
        for (name, seed), model_keys in grouped
    }


def _read_seeds(sheet: Sheet) -> np.ndarray:
    """Read the column "seed" as whole numbers from 0 to 2**53, up to which a float is exact.

    `finite_numbers` reads a column as floats, and refuses missing or infinite values.
    """
    seeds = finite_numbers(sheet, "seed")
    is_invalid = (seeds % 1 != 0) | (seeds < 0) | (seeds > 2**53)
    sheet.refuse("seed", is_invalid, "not a whole number from 0")
    return seeds.astype(np.int64)


def _check_outputs(all_rows: Predictions, sheet: Sheet, settings: AuditSettings) -> list[str]:
    """Refuse outputs that seem to have been misread, and return warnings about lesser doubts.

    A single probability that seems to be the other class's is only a warning if the user has named
    its class (`settings.positive`), or has accepted a model that is worse than chance. `all_rows`
    has the outputs for the whole table. With `settings.prompt` the model is a language model, which
    is to answer with one word for each class. `outputs.unreadable` marks the texts that were too
    long for the model, and `too_long_note` writes a warning that counts them.
    """
    # `checks.of_columns` yields a message for each sign that a column was misread or overlooked.
    _raise_first_problem(sheet, checks.of_columns(all_rows, sheet, settings))
    # This raises an error if most texts are in a script that the model cannot read.
    warnings = check_unknown_shares(all_rows.outputs.unknown_shares)
    if settings.prompt:
        # This is the mean, over the rows, of the probability that goes to none of those words.
        other_answers = probability_of_other_answers(all_rows.outputs.logits)
        message = (
            f"The model gives {100 * other_answers:.1f}% of its probability to other answers than "
            "the classes' words. Ask for those in the prompt, or spell them as it does with "
            f"{setting('classes')}."
        )
        if other_answers > MAX_OTHER_ANSWERS:
            raise FairsureError(
                f"{message} A model that always begins by reasoning cannot be scored in this way: "
                f"save its final answers in a column, and audit that as {setting('prediction')}."
            )
        if other_answers > 0.5:
            warnings.append(message)
    is_text_too_long = all_rows.outputs.unreadable
    if is_text_too_long.any():
        warnings.append(too_long_note(is_text_too_long))
    if reversal := checks.reversed_probability_message(all_rows):
        if settings.positive is None and not settings.worse_than_chance:
            raise FairsureError(
                f"{sheet.source}: {reversal} Say whose it is with {setting('positive', 'CLASS')}; "
                "if it is misnamed, rename it."
            )
        warnings.append(reversal)
    return warnings


def _raise_first_problem(sheet: Sheet, problems: Iterator[str]) -> None:
    """Raise the first of these messages, if there is any, as an error that names the table."""
    if problem := next(problems, None):
        raise FairsureError(f"{sheet.source}: {problem}")


def _drop_redundant_predictions(model: Predictions) -> Predictions:
    """Forget a column of predictions if each one is its row's single likeliest class.

    Such a column adds nothing to the logits, and would keep the model's seeds from being averaged
    into an ensemble. `source.prediction` names it, and `source.by_class` maps each class to its
    column of logits or probabilities. `outputs.decisions` has its values as class codes, or is
    empty if there is no such column. `source.spelt` maps its spellings to the classes.
    """
    source, outputs = model.source, model.outputs
    if not (isinstance(source, OutputColumns) and source.by_class and source.prediction):
        return model
    predicted_class_logits = np.take_along_axis(outputs.logits, outputs.decisions[:, None], axis=1)
    n_classes_as_likely = (outputs.logits >= predicted_class_logits).sum(axis=1)
    if (n_classes_as_likely > 1).any():
        return model
    return replace(
        model,
        outputs=replace(outputs, decisions=np.empty(0)),
        source=replace(source, prediction=None, spelt={}),
    )


def _add_units(model: Predictions, checked: Rows, settings: AuditSettings) -> Predictions:
    """Add each row's unit: from the column that the user named, or else by finding duplicate rows.

    `checked` has this model's rows alone. Units are found for each model separately, because a
    table may hold the same examples once for each. The user names that column with the option
    `unit`. The units go in the column `UNIT` as integer codes, and `counted_by` says what links a
    unit's rows, such as that column's name.
    """
    # `goals.promises` are the statistical guarantees that the user asks for, which assume
    # independent units. So with any, a column that looks like a person's id is refused until the
    # user says whether it is one. The argument lists the columns that are exempt, here that of the
    # model names.
    if settings.goals.promises:
        checked.refuse_unnamed_unit([settings.model_column or ""])
    (sheet,) = checked.sheets

    def find_duplicates(mask: np.ndarray) -> np.ndarray | None:
        """Return an integer for each row in the mask, which duplicates share.

        The result is None if almost no row is a duplicate. `source.copies` compares a Hugging Face
        model's texts, or otherwise the rows' hidden states or logits.
        """
        return model.source.copies(sheet[mask], model.outputs[mask], checked.frame[mask])

    # If the option `unit` is not set, this calls `find_duplicates` with a mask of all the rows but
    # the out-of-distribution ones.
    with_units = checked.with_units(find_duplicates)
    rows = model.rows.assign(**with_units.frame.filter([UNIT, TIME]))  # Either may be absent.
    return replace(model, rows=rows, unit_name=with_units.counted_by)
