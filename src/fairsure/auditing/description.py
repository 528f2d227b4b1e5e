"""This module says in words which column of an audited table was read as what.

The summary and the report begin with that text, so that the user can spot a misread column. A
`Sheet` is the user's table, and `name in sheet` says whether it has a column of that name.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds a model's
`outputs` and their `source`, which is either `OutputColumns` of the table or a `HuggingFaceModel`
that fairsure ran. `AuditSettings` are the user's options. A *group* is a demographic group, such as
women, and `settings.groups.columns` lists the columns that the groups are read from. `short_list`
joins the first few items of a list.
"""

from collections.abc import Iterator

import numpy as np

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import short_list
from fairsure.data.sheet import Sheet
from fairsure.data.units import names_a_column
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns


def describe_columns(all_rows: Predictions, sheet: Sheet, settings: AuditSettings) -> str:
    """Describe the role of each column that was read, as in "“y” as the label; “sex” as groups".

    `all_rows` has the outputs for the whole table. A numeric label may be *cut* into two classes at
    a value, and a numeric group column into ranges, called *bands*. The *unit* column links rows
    that are not independent, as a patient's id does. `names_a_column` is false if that option is
    unset, empty or "none". `source.model_column` names the column that says which model each row is
    from. The columns "split", "id" and "seed" are read by those fixed names, if the table has them.
    """
    source = all_rows.source
    groups = settings.groups
    cut_phrase = "" if settings.cut is None else f", cut at {settings.cut:g}"
    phrases = [f"“{settings.label}” as the label{cut_phrase}"]
    phrases.append(f"{_quote_names(groups.columns)} as groups" if groups.columns else "no groups")
    phrases += [f"“{column}” in bands" for column, cut_points in groups.bands.items() if cut_points]
    role_by_optional_column = {"split": "split", "id": "id"}
    if isinstance(source, HuggingFaceModel):
        phrases += _describe_hugging_face_model(source, all_rows.outputs.logits)
    else:
        phrases += _describe_output_columns(source)
        role_by_optional_column |= {source.model_column: "model", "seed": "seed"}
    for column, role in role_by_optional_column.items():
        if column and column in sheet:
            phrases.append(f"“{column}” as the {role}")
    if names_a_column(settings.unit):
        phrases.append(f"“{settings.unit}” as the unit")
    return "; ".join(phrases)


def probability_of_other_answers(log_probabilities: np.ndarray) -> float:
    """Return the mean probability that a language model gave to answers that name no class.

    The array is rows × classes, and has the log-probability of each class's answer word, which is
    the word that the model is to answer with for that class.
    """
    return max(1 - float(np.exp(log_probabilities).sum(axis=1).mean()), 0)


def _quote_names(names: list[str]) -> str:
    """List the names in quotation marks. Of more than five, show the first two and the last."""
    quoted = [f"“{name}”" for name in names]
    return ", ".join([*quoted[:2], "…", quoted[-1]] if len(names) > 5 else quoted)


def _describe_output_columns(source: OutputColumns) -> Iterator[str]:
    """Yield a phrase for each set of columns that a model's outputs were read from.

    `source.by_class` maps each class to its column, unless `source.vectors` names one column that
    holds all the probabilities. `source.positive` is set if only one of two classes has a column.

    `source.kind` says what the columns hold. A "score" is a number on any scale, which predicts its
    class from `threshold` up. `prediction` and `confidence` name the columns with the predicted
    class and its probability, `hidden` those with the last hidden layer, and `scores` the user's
    own uncertainty scores. `renormalise` says whether the probabilities are divided by their sum.
    """
    columns = _quote_names([source.vectors] if source.vectors else list(source.by_class.values()))
    classes = _quote_names(list(source.by_class))
    if source.kind == "score":
        yield f"{columns} as a score that decides {classes} from {source.threshold:g} up"
    elif source.by_class:
        singular = {"logits": "logit", "probabilities": "probability"}
        noun = singular[source.kind] if source.positive else source.kind
        ending = ", divided by their sum" if source.renormalise else ""
        yield f"{columns} as the {noun} of {classes}{ending}"
    columns_by_role: dict[str, list[str]] = {
        "the decision": [source.prediction or ""],
        "the confidence in it": [source.confidence or ""],
        "the hidden state": source.hidden,
        "uncertainty": list(source.scores.values()),
    }
    for role, names in columns_by_role.items():
        if any(names):
            yield f"{_quote_names(names)} as {role}"


def _describe_hugging_face_model(source: HuggingFaceModel, logits: np.ndarray) -> Iterator[str]:
    """Yield phrases that say which column the model read, and how its outputs became classes.

    `text` names the column that it read. Of a multi-label model one `output` is audited, as the
    probability of the class `positive`. A prompted language model has `answers`, which are a word
    for each class in the list `by_output`, and its `logits` are those words' log-probabilities.
    """
    yield f"“{source.text}” as the model's {'image' if source.reads_images else 'text'}"
    if source.output:
        yield f"its output “{source.output}” as the probability of “{source.positive}”"
    if source.answers:
        pairs = zip(source.answers, source.by_output, strict=True)
        mapping = short_list(f"“{word}” as “{label}”" for word, label in pairs)
        percent_other = 100 * probability_of_other_answers(logits)
        yield (
            f"its answer {mapping}, renormalised, with {percent_other:.1f}% of the probability on "
            "other answers"
        )
