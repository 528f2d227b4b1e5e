"""This module reads a model's outputs from the columns of a user's file of predictions.

It is the `Source` of outputs for an *audit*, which is the analysis of a model that fairsure did not
train. Whatever form the outputs have, they are checked and become logits, as rows × classes. The
same columns are later read from new rows for the audit's *policy*, which is the rule that sends
uncertain rows to a person for review. A class's *code* is its position among the sorted classes.

A `Sheet` is a user's table. `sheet.numbers(column)` reads floats, with NaN for a missing value.
`sheet.names(column, known)` reads texts, and spells each as the `known` name that means the same,
so 1.0 may become "1". `sheet.refuse(column, mask, problem, remedy)` raises an error if the mask is
true for any row, and names the first such row. `Outputs` is a record of a model's logits, hidden
states and predicted classes, in which an absent array is empty, and `Signals` wraps it for a
policy. `setting` writes a setting's name, and any value to suggest, for a message, as an option or
as a Python keyword, and `short_list` joins the first few items of a list for one. LEAST_PROBABILITY
is a tiny positive number that stands in for 0, so that its logarithm is finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from warnings import warn

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data.copies import find_copies, find_copies_by_output
from fairsure.data.sheet import Sheet
from fairsure.sources.base import LEAST_PROBABILITY, Kind, Scale, Signals, Source
from fairsure.sources.vectors import parts_of
from fairsure.uncertainty.base import Outputs

# The error that storing a probability in float32 may cause, with room to spare.
FLOAT_TOLERANCE = 1e-6
# If most rows, and at least so many, have a probability above 1, the file is in percent.
MIN_ROWS_IN_PERCENT = 10


@dataclass(frozen=True)
class OutputColumns(Source):
    """A description of which columns hold a model's outputs, and of how to read them."""

    key = "columns"  # the JSON key that it is saved under
    is_audited = True

    classes: list[str]  # sorted
    # What the model gives: "logits", "probabilities", a "score" on any scale with a `threshold`,
    # predicted classes with a "confidence" in each, or just those predicted classes ("decisions").
    kind: Kind
    # For each class, in the file's order, the column with its logit, probability or score. Of two
    # classes, one may have no column. With `vectors`, these are names of the vector's entries.
    by_class: dict[str, str]
    prediction: str | None = None  # the column with the class that the model predicts
    confidence: str | None = None  # the column with the probability of that predicted class
    # The columns with the hidden state: one for each dimension, or a single one that holds lists.
    hidden: list[str] = field(default_factory=list)
    # The column of each uncertainty score that the user supplies, by the score's name.
    scores: dict[str, str] = field(default_factory=dict)
    # The class for each prediction that is spelt unlike the labels, as in {"1": "yes"}.
    spelt: dict[str, str] = field(default_factory=dict)
    vectors: str | None = None  # a column in which each value holds all of a row's probabilities
    renormalise: bool = False  # whether to divide each row's probabilities by their sum
    threshold: float | None = None  # from this value up, a "score" predicts the class it is for
    spread: float = 1.0  # so much of that score counts as a logit of 1
    model_column: str = "model"  # the column that says which model a row is from; "" for none

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        """The names of all the columns that it reads."""
        class_columns = [self.vectors] if self.vectors else self.by_class.values()
        prediction_columns = [column for column in (self.prediction, self.confidence) if column]
        return [*class_columns, *prediction_columns, *self.hidden, *self.scores.values()]

    @property
    def positive(self) -> str | None:
        """The positive class: of two classes, the only one with a column. Otherwise None."""
        return next(iter(self.by_class)) if len(self.by_class) == 1 else None

    @property
    def scale(self) -> Scale | None:
        """The number in the user's file in which a policy's thresholds can be reported, if any.

        That takes exactly two classes, and a column that is used as it stands, so neither `vectors`
        nor `renormalise`. It is the column of the last class, in sorted order, that has one, or the
        difference between the columns if both classes have a logit. The `Scale` has the number's
        name, and as `positive` the code of the class that becomes likelier as it rises. With
        `is_logit` the number is origin + unit × log-odds, and otherwise it is a probability.
        """
        if len(self.classes) != 2 or not self.by_class or self.vectors or self.renormalise:
            return None
        rising_class = max(self.by_class)
        name = self.by_class[rising_class]
        if self.kind == "logits" and len(self.by_class) > 1:
            name = f"{name} − {self.by_class[min(self.by_class)]}"
        return Scale(
            name=name,
            positive=self.classes.index(rising_class),
            is_logit=self.kind in ("logits", "score"),  # Both are linear in the log-odds.
            origin=0 if self.threshold is None else self.threshold,
            unit=self.spread,
        )

    @property
    def supplied_score_names(self) -> list[str]:
        """The names of the uncertainty scores that the user supplies as columns."""
        return list(self.scores)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        """Read the outputs of new rows, and the user's uncertainty score if the policy uses one.

        A saved policy keeps in `scores` only the one that it uses. `reads` names the optional
        outputs that the policy needs, such as hidden states, and is ignored, since all the
        described columns are read.

        A row whose output is missing or impossible does not fail the others. It is marked in the
        result's `lacks_score`, and a usable row stands in for it in the other arrays.
        """
        sheet = self.with_decimal_mark(rows)
        try:
            return self._read_signals(sheet)
        except FairsureError:
            lacks_score = self._find_unusable_rows(sheet)
            if not lacks_score.any():
                raise
        if lacks_score.all():
            signals = Signals(Outputs(logits=np.zeros((len(sheet), len(self.classes)))))
        else:
            positions = np.where(lacks_score, lacks_score.argmin(), np.arange(len(sheet)))
            signals = self._read_signals(replace(sheet, table=sheet.table.take(positions)))
        return replace(signals, lacks_score=lacks_score)

    def _read_signals(self, sheet: Sheet) -> Signals:
        """Read the rows' outputs, and refuse them all if any is missing or impossible."""
        outputs = self.outputs(sheet)
        supplied_scores = list(self.own_scores(sheet).values())
        uncertainty = supplied_scores[0] if supplied_scores else None
        return Signals(outputs, uncertainty=uncertainty, inputs=self.inputs_from(outputs))

    def _find_unusable_rows(self, sheet: Sheet) -> np.ndarray:
        """Mark the rows that lack a value or have an impossible one, and warn of each such column.

        A column of probabilities that seems to be in percent is left unmarked, and so is refused:
        its values under 1 would be misread.
        """
        is_unusable = np.zeros(len(sheet), bool)
        probability_columns = [self.confidence]
        if self.kind == "probabilities":
            probability_columns += self.by_class.values()
        for column in self.wanted:
            if pa.types.is_nested(sheet.column(column).type):
                is_bad = sheet.column(column).is_null().to_numpy()
            elif column in (self.prediction, self.vectors):
                is_bad = sheet.strings(column).to_numpy() == ""
            else:
                values = sheet.numbers(column)
                is_bad = ~np.isfinite(values)
                if self.kind == "logits" and column in self.by_class.values():
                    is_bad &= ~np.isneginf(values)  # That is a probability of 0.
                if column in probability_columns:
                    is_above = values > 1 + FLOAT_TOLERANCE
                    is_in_percent = is_above.sum() >= max(MIN_ROWS_IN_PERCENT, len(sheet) / 2)
                    is_bad |= (values < 0) | (is_above & ~is_in_percent)
            if (is_bad & ~is_unusable).any():
                problem = sheet.describe(column, is_bad, "a missing or impossible value")
                warn(f"{problem} Such a row goes to review.", stacklevel=5)
            is_unusable |= is_bad
        return is_unusable

    def refuse_other_models(self, rows: Sheet, model: str, seed: int | None) -> None:
        """Raise an error if a column says that some rows are from another model or training seed.

        `model` and `seed` are those that the policy was made for. They are compared with the
        columns `model_column` and "seed", where the file has those.
        """
        expected_by_column = {
            column: value
            for column, value in {self.model_column: model, "seed": seed}.items()
            if column and value is not None
        }
        policy_model = short_list(f"{name} {value}" for name, value in expected_by_column.items())
        remedy = f"The policy is for {policy_model}: give its rows alone."
        for column, expected in expected_by_column.items():
            if column in rows:
                values = rows.names(column, known=[str(expected)])  # as text, with 1.0 read as "1"
                is_other = np.asarray(values != str(expected))
                rows.refuse(column, is_other, f"another {column}", remedy)

    def copies(self, sheet: Sheet, outputs: Outputs, rows: pd.DataFrame) -> np.ndarray | None:
        """Find the rows that are copies of each other, as after oversampling.

        Return an integer for each row, which copies share, or None if at most 0.1% of the rows are
        copies. The model's inputs are not in the file, so rows are compared by their hidden states,
        or else by their logits. `rows` has their labels and demographic groups, on which true
        copies agree. Neither `find_copies` function takes rows for copies if they may well be equal
        by chance.
        """
        if outputs.hidden.size:
            return find_copies(list(outputs.hidden.T), rows)  # It takes a list of columns.
        return find_copies_by_output(outputs.logits, rows)

    def with_decimal_mark(self, sheet: Sheet) -> Sheet:
        """Return the sheet, set to read decimal commas if its probabilities are written with them.

        Only a probability can show that: in a logit or a score, a comma might group thousands.
        `with_shares_in` switches the sheet to decimal commas if the named columns have a value such
        as "0,25", and otherwise returns it unchanged.
        """
        if self.kind in ("logits", "score") or self.vectors:
            return sheet
        probability_columns = list(self.by_class.values())
        if self.confidence:
            probability_columns.append(self.confidence)
        return sheet.with_shares_in(probability_columns)

    def outputs(self, sheet: Sheet) -> Outputs:
        """Read each row's logits, and its hidden state and predicted class where those are given.

        With a `threshold`, the predicted class follows from the side of it that the score is on.
        """
        predicted_codes = self._read_predictions(sheet) if self.prediction else np.empty(0)
        logits = self._read_as_logits(sheet, predicted_codes)
        if self.threshold is not None and self.positive:
            positive_code = self.classes.index(self.positive)
            reaches_threshold = logits[:, positive_code] >= 0
            predicted_codes = np.where(reaches_threshold, positive_code, 1 - positive_code)
        # `Outputs` calls the predicted classes' codes `decisions`.
        return Outputs(logits=logits, hidden=self._read_hidden(sheet), decisions=predicted_codes)

    def own_scores(self, sheet: Sheet) -> dict[str, np.ndarray]:
        """Read the user's own uncertainty scores, which are columns of the file, by score name."""
        return {name: finite_numbers(sheet, column) for name, column in self.scores.items()}

    def _read_predictions(self, sheet: Sheet) -> np.ndarray:
        """Read the column of predicted classes as codes. An unknown class is an error."""
        assert self.prediction
        predictions = sheet.names(self.prediction, known=[*self.spelt, *self.classes])
        predicted_classes = pd.Series(predictions).astype("str").replace(self.spelt)
        codes = pd.Index(self.classes).get_indexer(predicted_classes)
        remedy = f"The classes are {short_list(self.classes)}."
        sheet.refuse(self.prediction, codes < 0, "a prediction that is no class", remedy)
        return codes.astype(np.int64)

    @property
    def _column_of_each_class(self) -> list[str]:
        """The classes' columns in the order of `classes`, with "" for a class that has none."""
        return [self.by_class.get(name, "") for name in self.classes]

    def _read_as_logits(self, sheet: Sheet, predicted_codes: np.ndarray) -> np.ndarray:
        """Convert whatever the model gives into logits. With predicted classes alone, all are 0."""
        if self.kind == "decisions":
            return np.zeros((len(sheet), len(self.classes)))
        if self.kind == "logits":
            return _read_logit_columns(sheet, self._column_of_each_class)
        if self.threshold is not None:
            return self._read_score_as_logits(sheet, self.threshold)
        probabilities = self._read_all_probabilities(sheet, predicted_codes)
        return np.log(probabilities.clip(LEAST_PROBABILITY))

    def _read_score_as_logits(self, sheet: Sheet, threshold: float) -> np.ndarray:
        """Give the score's class the logit (score − threshold) / spread, and the other class 0.

        The score here is the model's own output, such as a credit score. If its column is float32,
        the threshold is rounded to that too (`as_stored`), so that a score equal to it gives 0.
        """
        (score_column,) = self.by_class.values()
        scores = finite_numbers(sheet, score_column)
        margins = (scores - sheet.as_stored(score_column, threshold)) / self.spread
        zeros = np.zeros(len(sheet))
        return np.column_stack(
            [margins if column else zeros for column in self._column_of_each_class]
        )

    def _read_all_probabilities(self, sheet: Sheet, predicted_codes: np.ndarray) -> np.ndarray:
        """Read or complete the probabilities of all classes, as rows × classes.

        The file may have only that of each row's predicted class, or only that of one class.
        """
        if self.vectors:
            sheet = self._split_vectors(sheet, self.vectors)
        if self.confidence:
            confidences = _read_probabilities(sheet, [self.confidence])
            return _complete_probabilities(confidences, predicted_codes, len(self.classes))
        if len(self.by_class) == 1:
            ((positive_class, column),) = self.by_class.items()
            probabilities = _read_probabilities(sheet, [column])
            positive_code = self.classes.index(positive_class)
            return _complete_probabilities(probabilities, positive_code, len(self.classes))
        columns = self._column_of_each_class
        probabilities = _read_probabilities(sheet, columns)
        if self.renormalise:
            sums = probabilities.sum(axis=1)
            sheet.refuse(columns[0], sums == 0, "no probability for any class")
            return probabilities / sums[:, None]
        _check_sums_to_one(sheet, columns, probabilities)
        return probabilities

    def _split_vectors(self, sheet: Sheet, column: str) -> Sheet:
        """Turn a column of probability vectors into a sheet with a column for each of its entries.

        `parts_of` gives an array for each entry, by its name. They must be the entries that the
        audited model had. The new sheet keeps the file's name (`source`) and row numbers (`lines`)
        for its errors.
        """
        entries = parts_of(sheet, column)
        if set(entries) != set(self.by_class.values()):
            raise FairsureError(
                f"{sheet.source}, column {column!r} has {short_list(entries)}, but the audited "
                f"model had {short_list(self.by_class.values())}."
            )
        return Sheet(f"{sheet.source}, in {column!r}", pa.table(entries), sheet.lines)

    def _read_hidden(self, sheet: Sheet) -> np.ndarray:
        """Read the hidden states as rows × dimensions, or give an empty array if there are none.

        They are kept in float32, so a value that is too large for that is an error (`refuse_huge`).
        `sheet.vectors` reads a single column of lists as such a matrix.
        """
        if not self.hidden:
            return np.empty(0)
        if pa.types.is_nested(sheet.column(self.hidden[0]).type):
            return sheet.vectors(self.hidden[0])
        hidden_states = np.empty((len(sheet), len(self.hidden)), np.float32)
        for dimension, column in enumerate(self.hidden):
            values = finite_numbers(sheet, column)
            sheet.refuse_huge(column, values)
            hidden_states[:, dimension] = values
        return hidden_states


def finite_numbers(sheet: Sheet, column: str) -> np.ndarray:
    """Read a column of numbers. A missing, NaN or infinite value is an error."""
    values = sheet.numbers(column)
    sheet.refuse(column, ~np.isfinite(values), "NaN, an infinite value or none")
    return values


def _read_logit_columns(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    """Read one column of logits for each class. A class whose column is "" has the logit 0.

    Minus infinity stands for a probability of 0. It becomes a finite logit so far below the row's
    highest that their odds are LEAST_PROBABILITY.
    """
    logits = np.column_stack(
        [sheet.numbers(column) if column else np.zeros(len(sheet)) for column in columns]
    )
    if np.isfinite(logits).all():
        return logits
    highest = logits.max(axis=1)
    for column, values in zip(columns, logits.T, strict=True):
        is_invalid = np.isnan(values) | np.isposinf(values)
        sheet.refuse(column, is_invalid, "NaN, an infinite value or none")
    sheet.refuse(columns[0], np.isinf(highest), "minus infinity for every class")
    return np.where(np.isinf(logits), highest[:, None] + np.log(LEAST_PROBABILITY), logits)


def _read_probabilities(sheet: Sheet, columns: Sequence[str]) -> np.ndarray:
    """Read probabilities as rows × columns. A value outside 0 to 1 is an error."""
    probabilities = np.column_stack([finite_numbers(sheet, column) for column in columns])
    remedy = (
        "Divide percentages by 100. To audit a score on any scale, give "
        f"{setting('probability', columns[0])} and {setting('threshold')}."
    )
    for column, values in zip(columns, probabilities.T, strict=True):
        is_outside = (values < 0) | (values > 1 + FLOAT_TOLERANCE)
        sheet.refuse(column, is_outside, "a probability outside 0 to 1", remedy)
    return probabilities


def _complete_probabilities(
    probabilities: np.ndarray, class_codes: np.ndarray | int, n_classes: int
) -> np.ndarray:
    """Expand one class's probability in each row to rows × classes, sharing the rest equally.

    `probabilities` is rows × 1. `class_codes` says which class that is, for each row or for all.
    """
    is_known_class = np.arange(n_classes) == np.reshape(class_codes, (-1, 1))
    remainders = (1 - probabilities).round(15)  # The rounding makes 1 − 0.9 exactly 0.1.
    return np.where(is_known_class, probabilities, remainders / (n_classes - 1))


def _check_sums_to_one(sheet: Sheet, columns: Sequence[str], probabilities: np.ndarray) -> None:
    """Raise an error if a row's probabilities miss a sum of 1 by more than rounding explains.

    The message suggests two settings: `classes`, to add a class to those that a pattern of column
    names, such as "p_{class}", is filled in with, and `renormalise`, to divide each row by its sum.
    """
    tolerance = _sum_tolerance(probabilities)
    is_off = abs(probabilities.sum(axis=1) - 1) > tolerance + FLOAT_TOLERANCE
    first_bad_sum = probabilities[is_off.argmax()].sum()
    remedy = (
        f"There {short_list(columns)} sum to {first_bad_sum:.4g}. Is a class missing? "
        f"{setting('classes')} adds one to a pattern. Otherwise, {setting('renormalise', True)} "
        "divides by the sum."
    )
    sheet.refuse(columns[0], is_off, "probabilities that do not sum to 1", remedy)


def _sum_tolerance(probabilities: np.ndarray) -> float:
    """Return how far from 1 a row's probabilities may sum, given the decimals that they have.

    Rounding moves each by up to half of its last decimal place, so the sum may be off by that times
    the number of classes, capped at 0.5. However many decimals there are, 0.005 times the number of
    classes is allowed, capped at 0.05.
    """
    n_classes = probabilities.shape[1]
    decimals = 4
    for places in (1, 2, 3):  # numbers of decimal places
        if np.allclose(probabilities, probabilities.round(places), rtol=0, atol=FLOAT_TOLERANCE):
            decimals = places
            break
    rounding_error = min(0.5 / 10**decimals * n_classes, 0.5)
    always_allowed = min(0.005 * n_classes, 0.05)
    return max(rounding_error, always_allowed)
