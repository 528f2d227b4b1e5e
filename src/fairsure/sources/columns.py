"""Reading a model's outputs from the columns that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.copies import find_copies, find_copies_by_output
from fairsure.data.sheet import Sheet
from fairsure.sources.base import LEAST_PROBABILITY, Kind, Scale, Signals, Source
from fairsure.sources.vectors import parts_of
from fairsure.uncertainty.base import Outputs


@dataclass(frozen=True)
class OutputColumns(Source):
    key = "columns"
    is_audited = True

    classes: list[str]  # sorted
    kind: Kind
    by_class: dict[str, str]  # in the file's order; of two classes, one may have no column
    prediction: str | None = None  # the model's own decisions
    confidence: str | None = None  # in those
    hidden: list[str] = field(default_factory=list)  # numbers, or one column of vectors
    scores: dict[str, str] = field(default_factory=dict)  # the user's own, by name
    spelt: dict[str, str] = field(default_factory=dict)  # the class of a prediction such as 1
    vectors: str | None = None  # one column with all the probabilities; `by_class` names its parts
    renormalise: bool = False
    threshold: float | None = None  # from which a score decides its class
    spread: float = 1.0  # of that score: so much of it counts as a logit of 1
    model_column: str = "model"  # empty for none

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        own = filter(None, [self.prediction, self.confidence])
        outputs = [self.vectors] if self.vectors else self.by_class.values()
        return [*outputs, *own, *self.hidden, *self.scores.values()]

    @property
    def positive(self) -> str | None:
        """The class that a lone probability is of."""
        return next(iter(self.by_class)) if len(self.by_class) == 1 else None

    @property
    def scale(self) -> Scale | None:
        """The column that a policy's cut-offs are stated on."""
        if len(self.classes) != 2 or not self.by_class or self.vectors or self.renormalise:
            return None
        *others, (name, column) = sorted(self.by_class.items())
        if self.kind == "logits" and others:
            column = f"{column} − {others[0][1]}"
        is_linear = self.kind in ("logits", "score")
        return Scale(column, self.classes.index(name), is_linear, self.threshold or 0, self.spread)

    @property
    def own_score_names(self) -> list[str]:
        return list(self.scores)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        """A policy's columns name one score of the user's at most."""
        sheet = self.with_decimal_mark(rows)
        return Signals(self.outputs(sheet), next(iter(self.own_scores(sheet).values()), None))

    def refuse_other_models(self, rows: Sheet, model: str, seed: int | None) -> None:
        chosen = {self.model_column: model, "seed": seed}
        chosen = {name: value for name, value in chosen.items() if name and value is not None}
        policy = short_list(f"{name} {value}" for name, value in chosen.items())
        for name, value in chosen.items():
            if name in rows:
                others = np.asarray(rows.names(name, known=[str(value)]) != str(value))
                remedy = f"The policy is for {policy}: give its rows alone."
                rows.refuse(name, others, f"another {name}", remedy)

    def copies(self, sheet: Sheet, outputs: Outputs, rows: pd.DataFrame) -> np.ndarray | None:
        if outputs.hidden.size:
            return find_copies(list(outputs.hidden.T), rows)
        return find_copies_by_output(outputs.logits, rows)

    def with_decimal_mark(self, sheet: Sheet) -> Sheet:
        if self.kind in ("logits", "score") or self.vectors:
            return sheet
        return sheet.with_shares_in([*self.by_class.values(), *filter(None, [self.confidence])])

    def outputs(self, sheet: Sheet) -> Outputs:
        decisions = self._decisions(sheet) if self.prediction else np.empty(0)
        logits = self._logits(sheet, decisions)
        if self.threshold is not None and self.positive:
            code = self.classes.index(self.positive)
            decisions = np.where(logits[:, code] >= 0, code, 1 - code)
        return Outputs(logits=logits, hidden=self._hidden(sheet), decisions=decisions)

    def own_scores(self, sheet: Sheet) -> dict[str, np.ndarray]:
        return {name: finite_numbers(sheet, column) for name, column in self.scores.items()}

    def _decisions(self, sheet: Sheet) -> np.ndarray:
        assert self.prediction
        named = sheet.names(self.prediction, known=[*self.spelt, *self.classes])
        classes = pd.Series(named).astype("str").replace(self.spelt)
        codes = pd.Index(self.classes).get_indexer(classes)
        remedy = f"The classes are {short_list(self.classes)}."
        sheet.refuse(self.prediction, codes < 0, "a prediction that is no class", remedy)
        return codes.astype(np.int64)

    def _logits(self, sheet: Sheet, decisions: np.ndarray) -> np.ndarray:
        shape = len(sheet), len(self.classes)
        if self.kind == "decisions":
            return np.zeros(shape)
        columns = [self.by_class.get(name, "") for name in self.classes]
        if self.kind == "logits":
            return _logits(sheet, columns)
        if self.threshold is not None:
            (score,) = self.by_class.values()
            beyond = (
                finite_numbers(sheet, score) - sheet.as_stored(score, self.threshold)
            ) / self.spread
            return np.column_stack([beyond if column else np.zeros(shape[0]) for column in columns])
        if self.vectors:
            sheet = self._parts(sheet, self.vectors)
        if self.confidence:
            chances = _spread(_shares(sheet, [self.confidence]), decisions, shape[1])
        elif len(self.by_class) == 1:
            ((positive, column),) = self.by_class.items()
            chances = _spread(_shares(sheet, [column]), self.classes.index(positive), shape[1])
        elif self.renormalise:
            sums = (chances := _shares(sheet, columns)).sum(axis=1)
            sheet.refuse(columns[0], sums == 0, "no probability for any class")
            chances = chances / sums[:, None]
        else:
            chances = _summing_to_one(sheet, columns)
        return np.log(chances.clip(LEAST_PROBABILITY))

    def _parts(self, sheet: Sheet, column: str) -> Sheet:
        parts = parts_of(sheet, column)
        if set(parts) != set(self.by_class.values()):
            raise FairsureError(
                f"{sheet.source}, column {column!r} has {short_list(parts)}, but the audited model "
                f"had {short_list(self.by_class.values())}."
            )
        return Sheet(f"{sheet.source}, in {column!r}", pa.table(parts), sheet.lines)

    def _hidden(self, sheet: Sheet) -> np.ndarray:
        if not self.hidden:
            return np.empty(0)
        if pa.types.is_nested(sheet.column(self.hidden[0]).type):
            return sheet.vectors(self.hidden[0])
        hidden = np.empty((len(sheet), len(self.hidden)), np.float32)
        for place, column in enumerate(self.hidden):
            sheet.refuse_huge(column, values := finite_numbers(sheet, column))
            hidden[:, place] = values
        return hidden


def finite_numbers(sheet: Sheet, column: str) -> np.ndarray:
    values = sheet.numbers(column)
    sheet.refuse(column, ~np.isfinite(values), "NaN, an infinite value or none")
    return values


def _logits(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    """A class with no column has the logit 0. Minus infinity is a probability of 0."""
    logits = np.column_stack([sheet.numbers(c) if c else np.zeros(len(sheet)) for c in columns])
    if np.isfinite(logits).all():
        return logits
    top = logits.max(axis=1)
    for column, own in zip(columns, logits.T, strict=True):
        sheet.refuse(column, ~(own < np.inf), "NaN, an infinite value or none")
    sheet.refuse(columns[0], np.isinf(top), "minus infinity for every class")
    return np.where(np.isinf(logits), top[:, None] + np.log(LEAST_PROBABILITY), logits)


def _shares(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    values = np.column_stack([finite_numbers(sheet, column) for column in columns])
    for column, own in zip(columns, values.T, strict=True):
        remedy = "Divide percentages by 100. For a score on any scale, give --threshold VALUE."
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
    remedy = f"There {short_list(columns)} sum to {total:.4g}. Is a class missing? "
    remedy += "--classes adds one to a pattern. Otherwise, --renormalise divides by the sum."
    sheet.refuse(columns[0], off, "probabilities that do not sum to 1", remedy)
    return values
