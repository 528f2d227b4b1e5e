"""This module finds an audited model's outputs: in a table's columns, or in a Hugging Face model.

A `Sheet` is the user's table, and `name in sheet` says whether it has that column. `sheet.source`
is its name for messages. `sheet.column(name)` gives a column as an Arrow array. `labels` is always
the sorted list of the table's distinct labels. The `AuditSettings` are the user's options, in which
`NO_COLUMN` in place of a column's name means that no such column is to be read.

The result for columns is an `OutputColumns`. Its `by_class` maps each class to its column. If only
one of two classes has a column, `positive` is that class, and otherwise it is None. Its `kind` says
what the model gives: "logits", "probabilities", a "score" on any scale with a threshold, a
predicted class with its "confidence", or only "decisions", which are predicted classes.

An *audit* analyses an existing classifier by its predictions. *Hidden states* are the activations
of its last hidden layer. `setting(name, value)` writes an option for a message, as the user would
type it. `short_list(names, n)` joins at most n names for a message. `normalise_name` ignores case
and surrounding spaces. `spell_as_labels(names, labels)` respells names as the labels that they
match, such as "1.0" as "1". `find_class_suffix` splits a name such as "prob_yes" into a `prefix`
and the `label` at its end, or gives None. `find_positive_class(column, labels, settings.positive)`
says which of two classes a single column is for: the one that the user named with that option, or
else the one that the column's name or the labels imply.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fairsure.auditing.classes import (
    find_class_suffix,
    find_positive_class,
    match_answer_words,
    match_outputs_to_labels,
    match_yes_no,
    spell_as_labels,
    unknown_positive_error,
)
from fairsure.auditing.settings import NO_COLUMN, AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data.hub import fetch_model
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.decision.policy import EVIDENCE
from fairsure.sources.base import Kind
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns, finite_numbers
from fairsure.sources.vectors import holds_vectors, parts_of
from fairsure.store.files import checksum

CLASS_PLACEHOLDER = "{class}"  # It stands for each class in a pattern of column names.
# A user's uncertainty score cannot have these names. The result tables use "ensemble" for an
# ensemble of seeds, and "evidence" (`EVIDENCE`) for a rule that sends rows to human review by their
# weighted class probabilities.
RESERVED_SCORE_NAMES = ("ensemble", EVIDENCE)


class ClassColumn(NamedTuple):
    """A class, and the column that holds its probability or logit."""

    label: str
    column: str


def find_output_columns(
    sheet: Sheet, labels: list[str], settings: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    """Return the columns with the model's outputs, and any warnings about how they were read.

    They are those that the settings name, or else those with the usual names, such as "prob_yes".
    `settings.probability` names one column, which may hold all of a row's probabilities as a list
    or mapping (`holds_vectors`), or is a pattern such as "p_{class}". The option `renormalise`
    divides each row's probabilities by their sum.
    """
    prediction_column = _choose_column(sheet, settings.prediction, "prediction", settings)
    column = settings.probability
    if column and CLASS_PLACEHOLDER not in column and holds_vectors(sheet, column):
        source, warnings = _read_vector_column(sheet, column, labels, settings)
    else:
        source = _find_class_columns(sheet, labels, settings, bool(prediction_column))
        warnings = []
    if settings.threshold is not None:
        source = _add_threshold(source, sheet, settings.threshold)
    elif prediction_column:
        source, prediction_warnings = _add_predictions(source, sheet, prediction_column, settings)
        warnings += prediction_warnings
    elif not source.by_class:
        raise FairsureError(
            f"{sheet.source} needs a prob_<class> or logit_<class> column for each class, or "
            f"{setting('probability', 'COLUMN')}, {setting('prediction', 'COLUMN')} or "
            f"{setting('model', 'NAME')}. It has {short_list(sheet.columns, 12)}."
        )
    if settings.renormalise and (source.kind != "probabilities" or source.positive):
        raise FairsureError(f"{setting('renormalise')} needs a probability for each class.")
    model_column = settings.model_column or "model"  # It says which model each row is from.
    source = replace(
        source,
        hidden=_find_hidden_state_columns(sheet),
        scores=_find_uncertainty_columns(sheet),
        renormalise=settings.renormalise,
        model_column="" if model_column == NO_COLUMN else model_column,  # "" stands for none.
    )
    return source, warnings


def find_hugging_face_model(
    labels: list[str], settings: AuditSettings
) -> tuple[HuggingFaceModel, list[str]]:
    """Locate the model that the settings name, and match its outputs to the labels.

    It may be a language model with a prompt, a classifier, or one `output` of a multi-label model.
    The result's `by_output` is the class of each of its outputs. A warning comes with it if that
    match had to be inferred. `text` names the column that the model reads. A language model's
    `frame` is its full prompt, and its `answers` are the word that it is to answer with for each
    label. `fetch_model` downloads a model from the Hub, at its default revision if given None, and
    returns its folder. `settings.classes` is the user's own match of outputs or words to labels.
    """
    from fairsure.models.classifier import class_names
    from fairsure.models.prompted import build_frame, find_answer_start

    assert settings.model
    folder = Path(settings.model).expanduser()
    if folder.is_dir():
        # A local model has no commit, so a hash of its files serves as its version.
        name, version = str(folder.resolve()), checksum(folder)
    else:
        folder = fetch_model(settings.model, None)
        name, version = settings.model, folder.name  # The Hub's cache names a folder by its commit.
    source = HuggingFaceModel(
        name=name,
        version=version,
        text=settings.image or settings.text or "text",
        reads_images=bool(settings.image),
        by_output=labels,
        max_tokens=settings.max_tokens,
        assumed_limit=None,  # The model's settings say how many tokens it can read.
    )
    if settings.prompt:
        word_by_label, warnings = match_answer_words(labels, settings.classes)
        prompt_in_chat_template = build_frame(folder, settings.prompt)
        answers = [word_by_label[label] for label in labels]
        source = replace(source, frame=prompt_in_chat_template, answers=answers)
        # This is what the chat template puts before an answer, such as a space.
        return replace(source, answer_start=find_answer_start(folder)), warnings
    # These are the names of all the model's outputs, in order. An unknown `output` is refused.
    output_names = class_names(folder, settings.output)
    if not settings.output:
        # This gives the label for each output, from the user's list or else by the outputs' names.
        classes, warnings = match_outputs_to_labels(output_names, labels, settings.classes)
        return replace(source, by_output=classes), warnings
    if len(labels) != 2 or settings.classes:
        raise FairsureError(
            f"{setting('output')} serves two classes, with {setting('positive', 'CLASS')} in place "
            f"of {setting('classes')}. The labels are {short_list(labels)}."
        )
    positive = find_positive_class(settings.output, labels, settings.positive)
    negative_then_positive = sorted(labels, key=lambda label: label == positive)
    return replace(source, by_output=negative_then_positive, output=settings.output), []


def columns_with_prefix(sheet: Sheet, prefix: str) -> dict[str, str]:
    """Return the columns named `<prefix>_<suffix>`, by suffix, in any case or with a space."""
    pattern = re.compile(rf"{prefix}[_ ](.+)", re.IGNORECASE | re.DOTALL)
    return {match[1].strip(): match[0] for match in map(pattern.fullmatch, sheet.columns) if match}


def find_other_class_column(sheet: Sheet, column: str, labels: list[str]) -> ClassColumn | None:
    """Find a column whose name is this one's with another class at its end, as "p0" is to "p1"."""
    suffix = find_class_suffix(column, labels)
    if not suffix:
        return None
    prefix = normalise_name(suffix.prefix)
    # A field of a column of structs, such as "out.no", is in the sheet but not in its `columns`.
    fields = [suffix.prefix + label for label in labels if suffix.prefix + label in sheet]
    for other in (*sheet.columns, *fields):
        if not normalise_name(other).startswith(prefix):
            continue
        other_suffix = find_class_suffix(other, labels)
        if not other_suffix or other_suffix.label == suffix.label:
            continue
        if normalise_name(other_suffix.prefix) == prefix:
            return ClassColumn(label=other_suffix.label, column=other)
    return None


def _choose_column(
    sheet: Sheet, user_choice: str | None, default_name: str, settings: AuditSettings
) -> str | None:
    """Return the column that the user chose, or else the one with the default name, or None.

    `user_choice` is the value of the option for this column, if it was given. The default is not
    taken if the option `probability` names that column.
    """
    if user_choice:
        return None if user_choice == NO_COLUMN else user_choice
    is_the_probability = normalise_name(settings.probability or "") == default_name
    return default_name if default_name in sheet and not is_the_probability else None


def _find_hidden_state_columns(sheet: Sheet) -> list[str]:
    """Return the columns "hidden_0", "hidden_1" and so on, or else a column "hidden" of lists."""
    by_suffix = columns_with_prefix(sheet, "hidden")
    numbered = [column for suffix, column in by_suffix.items() if suffix.isdecimal()]
    if not numbered and "hidden" in sheet and pa.types.is_nested(sheet.column("hidden").type):
        return ["hidden"]
    return numbered


def _find_uncertainty_columns(sheet: Sheet) -> dict[str, str]:
    """Return the columns "uncertainty_<name>", which hold the user's own scores, by score name.

    A name that fairsure uses itself gets " (given)" added, to show that the user supplied it.
    """
    return {
        f"{name} (given)" if name in RESERVED_SCORE_NAMES else name: column
        for name, column in columns_with_prefix(sheet, "uncertainty").items()
    }


def _read_vector_column(
    sheet: Sheet, column: str, labels: list[str], settings: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    """Match the entries of a column of probability vectors to the labels, with any warning.

    In the result, `by_class` maps each class to the name of its entry, in place of a column, and
    `vectors` names the column. `parts_of` splits it into its entries by name. `settings.classes` is
    the user's list of the entries' classes, if one was given.
    """
    entry_names = list(parts_of(sheet, column))  # Unnamed entries are LABEL_0, LABEL_1 and so on.
    # This gives the label for each entry, from the user's list or else by the entries' names.
    classes, warnings = match_outputs_to_labels(entry_names, labels, settings.classes)
    source = OutputColumns(
        classes=sorted(classes),
        kind="probabilities",
        by_class=dict(zip(classes, entry_names, strict=True)),
        vectors=column,
    )
    return source, warnings


def _find_class_columns(
    sheet: Sheet, labels: list[str], settings: AuditSettings, has_prediction_column: bool
) -> OutputColumns:
    """Find the columns with each class's logit or probability, or a single one for two classes.

    If there are none, or the user has instead named a column with the predicted class's probability
    (`confidence_column`), the result has the kind "decisions" and an empty `by_class`. So it does
    if there is a column of predicted classes, and the only other column is not known to be for a
    class. It is known if the user gave the option `probability` or `positive`, or if its name ends
    in a label or "1".
    """
    no_columns = OutputColumns(classes=labels, kind="decisions", by_class={})
    if settings.confidence_column not in (None, NO_COLUMN):
        return no_columns
    kind, columns = _find_logits_or_probabilities(sheet, labels, settings)
    columns = dict(zip(spell_as_labels(list(columns), labels), columns.values(), strict=True))
    if not columns:
        return no_columns
    if len(columns) > 1:
        return OutputColumns(classes=sorted(columns), kind=kind, by_class=columns)
    ((suffix, column),) = columns.items()
    user_meant_it = bool(settings.probability) or settings.positive is not None
    is_for_a_class = user_meant_it or suffix in labels or suffix == "1"
    if not is_for_a_class and has_prediction_column:
        return no_columns  # The column is something else, such as "prob_max".
    if len(labels) != 2:
        raise FairsureError(
            f"{sheet.source}: the one column {column!r} serves two classes, but there are "
            f"{len(labels)} ({short_list(labels)}). Give a column for each class, as in "
            f"{setting('probability', 'p_{class}')}, or {setting('prediction', 'COLUMN')} with "
            f"{setting('confidence_column', 'COLUMN')}."
        )
    if not is_for_a_class:
        raise unknown_positive_error(column, labels)
    positive = find_positive_class(
        suffix if suffix in labels else column, labels, settings.positive
    )
    if suffix in labels and suffix != positive:
        raise FairsureError(
            f"{setting('positive')} is {positive!r}, but {column!r} is named for {suffix!r}."
        )
    by_class = {positive: column}
    # Dividing by the sum of the probabilities needs the other class's column too.
    if settings.renormalise and (other := find_other_class_column(sheet, column, labels)):
        by_class.setdefault(other.label, other.column)
    return OutputColumns(classes=labels, kind=kind, by_class=by_class)


def _find_logits_or_probabilities(
    sheet: Sheet, labels: list[str], settings: AuditSettings
) -> tuple[Kind, dict[str, str]]:
    """Return what the model's columns hold, and those columns by the class in their names.

    If the option `probability` gives no column or pattern, they are the "logit_" or the "prob_"
    columns, whichever are more. A single column that it names has the key "", unless it is a
    "prob_" column. The `Kind` returned is "logits" or "probabilities". With a pattern, the option
    `classes` may add classes that no row has as its label.
    """
    probability_columns = columns_with_prefix(sheet, "prob")
    user_choice = settings.probability
    if not user_choice:
        logit_columns = columns_with_prefix(sheet, "logit")
        if len(logit_columns) >= len(probability_columns):
            return "logits", logit_columns
        return "probabilities", probability_columns
    if CLASS_PLACEHOLDER in user_choice:
        classes = sorted({*labels, *settings.classes})
        return "probabilities", _find_columns_by_pattern(sheet, user_choice, classes)
    for suffix, column in probability_columns.items():
        if normalise_name(column) == normalise_name(user_choice):
            return "probabilities", {suffix: user_choice}
    return "probabilities", {"": user_choice}


def _find_columns_by_pattern(sheet: Sheet, pattern: str, classes: list[str]) -> dict[str, str]:
    """Return the columns that fit a pattern such as "p_{class}", by class, or fail if none does."""
    before, after = pattern.split(CLASS_PLACEHOLDER, 1)
    regex = re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.IGNORECASE | re.DOTALL)
    by_class = {}
    for column in sheet.columns:
        if match := regex.fullmatch(column):
            name = spell_as_labels([match[1]], classes)[0]
            if name in classes:
                by_class[name] = column
    if not by_class:
        example = pattern.replace(CLASS_PLACEHOLDER, classes[0])
        raise FairsureError(
            f"{sheet.source} has no column such as {example!r}. It has "
            f"{short_list(sheet.columns, 12)}."
        )
    return by_class


def _add_threshold(source: OutputColumns, sheet: Sheet, threshold: float) -> OutputColumns:
    """Treat the model's single column as a score that predicts its class from the threshold up.

    The result's `spread` is the score's standard deviation to one significant digit. A difference
    of that size in the score will count as one unit of logit when the scores are later turned into
    logits. `finite_numbers` reads a column, and refuses missing or infinite values.
    """
    if not source.positive:
        raise FairsureError(
            f"{setting('threshold')} needs a column with a single number, for one of two classes."
        )
    column = source.by_class[source.positive]
    values = finite_numbers(sheet, column)
    # For a float32 column, `as_stored` rounds the threshold to float32 too.
    threshold_at_column_precision = sheet.as_stored(column, threshold)
    if not values.min() < threshold_at_column_precision <= values.max():
        raise FairsureError(
            f"{sheet.source}, column {column!r} runs from {values.min():g} to {values.max():g}, so "
            f"{setting('threshold', threshold)} decides every row alike. Give it on the column's "
            "own scale."
        )
    return replace(source, kind="score", threshold=threshold, spread=float(f"{values.std():.1g}"))


def _add_predictions(
    source: OutputColumns, sheet: Sheet, column: str, settings: AuditSettings
) -> tuple[OutputColumns, list[str]]:
    """Add the column of predicted classes, and return a warning if its values had to be translated.

    The result's `spelt` is that translation, from a value such as "1" to a class such as "yes". A
    model with no logits or probabilities also gets its column of confidences, if there is one, and
    any class that it predicts although it is never a label.
    """
    classes = source.classes
    source = replace(source, prediction=column)
    # These are the column's distinct values. `optional` allows empty ones, which are left out, and
    # `known` respells a value as the class that means the same, such as "1.0" as "1".
    predicted = list(sheet.names(column, optional=True, known=classes).categories)
    # Spark ML predicts an index into its vector of probabilities, and not the name of a class.
    # Such a column is `source.vectors`, and its unnamed entries are "LABEL_0" and so on. The user
    # gave their classes in `settings.classes`.
    class_by_index = {entry.removeprefix("LABEL_"): name for name, entry in source.by_class.items()}
    if source.vectors and settings.classes and predicted and set(predicted) <= set(class_by_index):
        return replace(source, spelt=class_by_index), []
    warnings = []
    # Sharing some names is not enough. With predictions of 0 and 1 for the labels 1 and 2, the name
    # 1 would mean a different class in each.
    names_agree = set(predicted) <= set(classes) or set(classes) <= set(predicted)
    if not predicted or not names_agree:
        class_by_value = _translate_predictions(predicted, classes, sheet, column)
        source = replace(source, spelt=class_by_value)
        predicted = classes
        mapping = short_list(f"{value} as {name}" for value, name in class_by_value.items())
        warnings.append(f"The column {column!r} is read so: {mapping}.")
    if source.by_class:
        return source, warnings
    all_classes = sorted({*classes, *predicted})
    if len(all_classes) > 2 * len(classes) + 5:  # So many values suggest a column of numbers.
        raise FairsureError(
            f"{sheet.source}, column {column!r} has {len(predicted):,} values for "
            f"{len(classes)} classes. A probability goes in {setting('probability')}."
        )
    confidence_column = _choose_column(sheet, settings.confidence_column, "confidence", settings)
    if confidence_column:
        source = replace(source, kind="confidence", confidence=confidence_column)
    return replace(source, classes=all_classes), warnings


def _translate_predictions(
    predicted: list[str], classes: list[str], sheet: Sheet, column: str
) -> dict[str, str]:
    """Map a column's distinct values to the classes by meaning, as 1 to "yes", or refuse them.

    That works only if the values and the classes each come from an obvious yes/no pair, such as 0
    and 1, or "false" and "true". Otherwise `match_yes_no` gives an empty mapping. `sheet` and
    `column` serve only for the error message.
    """
    class_by_value = match_yes_no(predicted, classes) if predicted else {}
    if not class_by_value:
        raise FairsureError(
            f"{sheet.source}, column {column!r} holds {short_list(predicted) or 'nothing'}, but "
            f"the classes are {short_list(classes)}. Spell them alike. If those are no decisions, "
            f"give {setting('prediction', NO_COLUMN)}; a probability goes in "
            f"{setting('probability')}."
        )
    return class_by_value
