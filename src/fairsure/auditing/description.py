"""How a file was read, in words: which column is what."""

from collections.abc import Iterator

import numpy as np

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import short_list
from fairsure.data.sheet import Sheet
from fairsure.data.units import names_a_column
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns


def described(whole: Predictions, sheet: Sheet, audit: AuditSettings) -> str:
    source, groups = whole.source, audit.groups
    cut = "" if audit.cut is None else f", cut at {audit.cut:g}"
    parts = [f"“{audit.label}” as the label{cut}"]
    parts.append(f"{_quoted(groups.columns)} as groups" if groups.columns else "no groups")
    parts += [f"“{name}” in bands" for name, starts in groups.bands.items() if starts]
    usual = {"split": "split", "id": "id"}
    if isinstance(source, HuggingFaceModel):
        parts += _of_model(source, whole.outputs.logits)
    else:
        parts += _of_columns(source)
        usual |= {source.model_column: "model", "seed": "seed"}
    parts += [f"“{name}” as the {role}" for name, role in usual.items() if name and name in sheet]
    if names_a_column(audit.unit):
        parts.append(f"“{audit.unit}” as the unit")
    return "; ".join(parts)


def outside(logits: np.ndarray) -> float:
    """The mean probability that a prompted model gave to other answers than the classes' words."""
    return max(1 - float(np.exp(logits).sum(axis=1).mean()), 0)


def _quoted(names: list[str]) -> str:
    quoted = [f"“{name}”" for name in names]
    return ", ".join([*quoted[:2], "…", quoted[-1]] if len(names) > 5 else quoted)


def _of_columns(source: OutputColumns) -> Iterator[str]:
    columns = _quoted([source.vectors] if source.vectors else list(source.by_class.values()))
    classes = _quoted(list(source.by_class))
    if source.kind == "score":
        yield f"{columns} as a score that decides {classes} from {source.threshold:g} up"
    elif source.by_class:
        singular = {"logits": "logit", "probabilities": "probability"}
        kind = singular[source.kind] if source.positive else source.kind
        divided = ", divided by their sum" if source.renormalise else ""
        yield f"{columns} as the {kind} of {classes}{divided}"
    roles: dict[str, list[str]] = {
        "the decision": [source.prediction or ""],
        "the confidence in it": [source.confidence or ""],
        "the hidden state": source.hidden,
        "uncertainty": list(source.scores.values()),
    }
    yield from (f"{_quoted(names)} as {role}" for role, names in roles.items() if any(names))


def _of_model(source: HuggingFaceModel, logits: np.ndarray) -> Iterator[str]:
    yield f"“{source.text}” as the model's text"
    if source.output:
        yield f"its output “{source.output}” as the probability of “{source.positive}”"
    if source.answers:
        pairs = zip(source.answers, source.by_output, strict=True)
        yield (
            f"its answer {short_list(f'“{word}” as “{name}”' for word, name in pairs)}, "
            "renormalised, "
            f"with {100 * outside(logits):.1f}% of the probability on other answers"
        )
