"""Which of a file's columns hold a model's outputs, and reading them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, listing, unknown
from fairsure.data.names import PLAINLY_POSITIVE, fold, meaning
from fairsure.data.sheet import Sheet
from fairsure.decision.candidates import Scale
from fairsure.decision.policy import EVIDENCE
from fairsure.uncertainty.base import Outputs

Kind = Literal["logits", "probabilities", "confidence", "decisions"]
DECISION_NAMES = ("predicted", "pred", "y_pred", "predicted_label", "predicted_class", "decision")
UNREAD_DECISIONS = (
    "The most probable class is audited, and the column {0!r} is not read. If that holds the "
    "model's decisions, give --prediction {0}."
)
LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class OutputColumns:
    classes: list[str]  # sorted
    kind: Kind
    by_class: dict[str, str]  # in the file's order; of two classes, one may have no column
    prediction: str | None = None  # the model's own decisions
    confidence: str | None = None  # in those
    hidden: list[str] = field(default_factory=list)  # numbers, or one column of vectors
    scores: dict[str, str] = field(default_factory=dict)  # the user's own, by name
    spelt: dict[str, str] = field(default_factory=dict)  # the class of a prediction such as 1

    @property
    def wanted(self) -> list[str]:
        own = filter(None, [self.prediction, self.confidence])
        return [*self.by_class.values(), *own, *self.hidden, *self.scores.values()]

    @property
    def positive(self) -> str | None:
        """The class that a lone probability is of."""
        return next(iter(self.by_class)) if len(self.by_class) == 1 else None

    @property
    def scale(self) -> Scale | None:
        """The column that a policy's cut-offs are stated on."""
        if len(self.classes) != 2 or not self.by_class:
            return None
        *others, (name, column) = sorted(self.by_class.items())
        if self.kind == "logits" and others:
            column = f"{column} − {others[0][1]}"
        return Scale(column, self.classes.index(name), self.kind == "logits")

    def with_decimal_mark(self, sheet: Sheet) -> Sheet:
        shares = [*self.by_class.values(), *filter(None, [self.confidence])]
        return sheet if self.kind == "logits" else sheet.with_shares_in(shares)

    def outputs(self, sheet: Sheet) -> Outputs:
        decisions = self._decisions(sheet) if self.prediction else np.empty(0)
        logits = self._logits(sheet, decisions)
        return Outputs(logits=logits, hidden=self._hidden(sheet), decisions=decisions)

    def own_scores(self, sheet: Sheet) -> dict[str, np.ndarray]:
        return {name: finite(sheet, column) for name, column in self.scores.items()}

    def _decisions(self, sheet: Sheet) -> np.ndarray:
        assert self.prediction
        named = sheet.names(self.prediction, known=[*self.spelt, *self.classes])
        classes = pd.Series(named).astype("str").replace(self.spelt)
        codes = pd.Index(self.classes).get_indexer(classes)
        remedy = f"The classes are {listing(self.classes)}."
        sheet.refuse(self.prediction, codes < 0, "a prediction that is no class", remedy)
        return codes.astype(np.int64)

    def _logits(self, sheet: Sheet, decisions: np.ndarray) -> np.ndarray:
        shape = len(sheet), len(self.classes)
        if self.kind == "decisions":
            return np.zeros(shape)
        if self.kind == "logits":
            columns = (self.by_class.get(name) for name in self.classes)
            return np.column_stack([finite(sheet, c) if c else np.zeros(shape[0]) for c in columns])
        if self.confidence:
            chances = _spread(_shares(sheet, [self.confidence]), decisions, shape[1])
        elif len(self.by_class) == 1:
            ((positive, column),) = self.by_class.items()
            chances = _spread(_shares(sheet, [column]), self.classes.index(positive), shape[1])
        else:
            chances = _summing_to_one(sheet, [self.by_class[name] for name in self.classes])
        return np.log(chances.clip(LEAST_PROBABILITY))

    def _hidden(self, sheet: Sheet) -> np.ndarray:
        if not self.hidden:
            return np.empty(0)
        if pa.types.is_nested(sheet.column(self.hidden[0]).type):
            return sheet.vectors(self.hidden[0])
        hidden = np.empty((len(sheet), len(self.hidden)), np.float32)
        for place, column in enumerate(self.hidden):
            sheet.refuse_huge(column, values := finite(sheet, column))
            hidden[:, place] = values
        return hidden


def finite(sheet: Sheet, column: str) -> np.ndarray:
    values = sheet.numbers(column)
    sheet.refuse(column, ~np.isfinite(values), "NaN, an infinite value or none")
    return values


def _shares(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    values = np.column_stack([finite(sheet, column) for column in columns])
    for column, own in zip(columns, values.T, strict=True):
        remedy = "Divide percentages by 100; name any other score uncertainty_<name>."
        sheet.refuse(column, (own < 0) | (own > 1 + 1e-6), "a probability outside 0 to 1", remedy)
    return values


def _spread(chances: np.ndarray, whose: np.ndarray | int, classes: int) -> np.ndarray:
    """One class's probability in each row, with the rest shared among the others."""
    own = np.arange(classes) == np.reshape(whose, (-1, 1))
    return np.where(own, chances, (1 - chances).round(15) / (classes - 1))


def _summing_to_one(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    values = _shares(sheet, columns)
    digits = next((d for d in (1, 2, 3) if np.allclose(values, values.round(d), 0, 1e-6)), 4)
    slack = max(min(0.5 / 10**digits * len(columns), 0.5), min(0.005 * len(columns), 0.05))
    off = abs(values.sum(axis=1) - 1) > slack + 1e-6
    total = values[off.argmax()].sum()
    remedy = f"There {listing(columns)} sum to {total:.4g}. Is a class missing?"
    sheet.refuse(columns[0], off, "probabilities that do not sum to 1", remedy)
    return values


def prefixed(sheet: Sheet, prefix: str) -> dict[str, str]:
    """Columns named `prefix_<key>`, by key."""
    pattern = re.compile(rf"{prefix}[_ ](.+)", re.IGNORECASE | re.DOTALL)
    return {match[1].strip(): match[0] for match in map(pattern.fullmatch, sheet.columns) if match}


def as_labelled(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Classes in their labels' spelling: NOT_SURE is the label "not sure", and 1.0 is 1."""

    def loose(name: str) -> str:
        return meaning(fold(name)).replace("_", " ")

    spellings = {loose(label): label for label in labels}
    renamed = [name if name in labels else spellings.get(loose(name), name) for name in names]
    return renamed if len(set(renamed)) == len(names) else list(names)


def plain_counterparts(names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The label for each name, where both plainly say no and yes, as 0 and 1 do."""

    def as_pair(values: Sequence[str]) -> list[str]:
        pairs = (as_labelled(pair, values) for pair in PLAINLY_POSITIVE)
        return next((pair for pair in pairs if set(values) <= set(pair)), [])

    theirs, ours = as_pair(names), as_pair(labels)
    return dict(zip(theirs, ours, strict=True)) if theirs and ours and len(labels) == 2 else {}


def find_columns(sheet: Sheet, labels: list[str], audit: Audit) -> tuple[OutputColumns, list[str]]:
    """The columns that the audit names, or else those with the usual names; and any warnings."""
    kind, by_class = _class_columns(sheet, labels, audit)
    classes = sorted(by_class) if len(by_class) > 1 else labels
    prediction = audit.prediction or ("prediction" if "prediction" in sheet else None)
    confidence, notes, spelt = None, [], {}
    predicted = list(sheet.names(prediction, True, classes).categories) if prediction else []
    # Predictions of 0 and 1 for the labels 1 and 2 would share a name, and mean another by it.
    is_foreign = set(predicted) - set(classes) and set(classes) - set(predicted)
    if prediction and (is_foreign or not predicted):
        spelt = plain_counterparts(predicted, classes) if predicted else {}
        if not spelt:
            raise FairsureError(
                f"{sheet.source}, column {prediction!r} holds {listing(predicted) or 'nothing'}, "
                f"but the classes are {listing(classes)}. Spell them alike. If those are no "
                "decisions, rename the column; a probability goes in --probability."
            )
        pairs = listing(f"{name} as {label}" for name, label in spelt.items())
        predicted, notes = classes, [f"The column {prediction!r} is read so: {pairs}."]
    if by_class and not prediction:
        notes += [UNREAD_DECISIONS.format(name) for name in DECISION_NAMES if name in sheet]
    if not by_class and not prediction:
        raise FairsureError(
            f"{sheet.source} needs a prob_<class> or logit_<class> column for each class, or "
            f"--probability COLUMN, --prediction COLUMN or --model NAME. It has "
            f"{listing(sheet.columns, 12)}."
        )
    if not by_class:
        confidence = audit.confidence_column or ("confidence" if "confidence" in sheet else None)
        kind, classes = "confidence" if confidence else "decisions", sorted({*labels, *predicted})
        if len(classes) > 2 * len(labels) + 5:
            raise FairsureError(
                f"{sheet.source}, column {prediction!r} has {len(predicted):,} values for "
                f"{len(labels)} classes. A probability goes in --probability."
            )
    hidden = [column for key, column in prefixed(sheet, "hidden").items() if key.isdecimal()]
    if not hidden and "hidden" in sheet and pa.types.is_nested(sheet.column("hidden").type):
        hidden = ["hidden"]
    # These names stand for a predictor and a policy of our own in every table.
    scores = {
        key + " (given)" * (key in ("ensemble", EVIDENCE)): column
        for key, column in prefixed(sheet, "uncertainty").items()
    }
    return OutputColumns(
        classes, kind, by_class, prediction, confidence, hidden, scores, spelt
    ), notes


def _class_columns(sheet: Sheet, labels: list[str], audit: Audit) -> tuple[Kind, dict[str, str]]:
    logit, prob = prefixed(sheet, "logit"), prefixed(sheet, "prob")
    if audit.probability:
        named = [key for key, column in prob.items() if fold(column) == fold(audit.probability)]
        logit, prob = {}, {next(iter(named), ""): audit.probability}
    elif audit.confidence_column:
        return "confidence", {}
    kind: Kind = "logits" if len(logit) >= len(prob) else "probabilities"
    columns = logit if kind == "logits" else prob
    columns = dict(zip(as_labelled(list(columns), labels), columns.values(), strict=True))
    if len(columns) != 1:
        return kind, columns
    ((key, column),) = columns.items()
    is_named = audit.probability or audit.positive is not None or key in labels or key == "1"
    if not is_named and (audit.prediction or "prediction" in sheet):
        return kind, {}  # such as prob_max
    if len(labels) != 2:
        raise FairsureError(
            f"{sheet.source}: the one column {column!r} serves two classes, but there are "
            f"{len(labels)} ({listing(labels)}). Give a column for each class, or --prediction "
            "COLUMN with --confidence-column COLUMN."
        )
    return kind, {_positive(key, column, labels, audit): column}


def _positive(key: str, column: str, labels: list[str], audit: Audit) -> str:
    """The class whose probability a lone column gives."""
    if audit.positive is not None:
        if (named := as_labelled([audit.positive], labels)[0]) not in labels:
            raise FairsureError(f"--positive: {unknown('class', audit.positive, labels)}")
        if key in labels and key != named:
            raise FairsureError(f"--positive is {named!r}, but {column!r} is named for {key!r}.")
        return named
    if key in labels:
        return key
    for pair in PLAINLY_POSITIVE if audit.probability or key == "1" else []:
        if sorted(spelled := as_labelled(pair, labels)) == labels:
            return spelled[1]
    raise FairsureError(
        f"Whose probability is {column!r}? Give --positive {labels[0]!r} or {labels[1]!r}."
    )
