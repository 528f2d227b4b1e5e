"""This module defines a source of a model's outputs, and the signals that a policy reads.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review. Its *signals* are the arrays that it decides by. A *source* supplies them for new rows, by
running a model or by reading its outputs from columns. An *audit* is the analysis of a model that
fairsure did not train, and a *manifest* is the JSON file that describes a saved policy.

An *attribute*, such as sex, divides the rows into *groups*. A class's *code* is its position among
the classes. `Outputs` is a record of a model's logits, hidden states and the like, in which an
absent array is empty. A `Sheet` is a user's table. An *uncertainty score* says how unsure the model
is of each row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from fairsure.data.copies import columns_for_copies, find_copies
from fairsure.data.features import FeatureMatrix
from fairsure.data.sheet import Sheet
from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.probabilities import log_softmax

# What a model gives for each row.
Kind = Literal[
    "logits",
    "probabilities",
    "score",  # one number on any scale, which a threshold turns into one of two classes
    "confidence",  # a predicted class, and the probability of that class alone
    "decisions",  # a predicted class and nothing else
]
# A weight for each class in each group, as classes × the groups of all attributes side by side.
Weights = tuple[tuple[float, ...], ...]
# Probabilities are clipped to this from below, so that their logarithms are finite.
LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Scale:
    """The scale of the one number that a model of two classes gives for each row.

    A policy's thresholds are also reported on this scale, so that users can apply them directly.
    """

    name: str  # what reports call the number, such as the name of its column
    positive: int = 1  # the code of the class that becomes likelier as the number rises
    is_logit: bool = False  # True if it is origin + unit × log-odds, and False for a probability
    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def for_logits(cls, own: "Scale | None", classes: Sequence[str], logits: np.ndarray) -> "Scale":
        """Return a model's own scale, or with none the probability of the second class.

        If the user's two probabilities do not quite sum to 1, the name says that they are divided.
        """
        if own is None:
            return cls(name=f"prob_{classes[1]}")
        if own.is_logit or np.allclose(logsumexp(logits, axis=1), 0, atol=1e-6):
            return own
        return replace(own, name=f"{own.name} divided by the sum of both probabilities")

    def score_from(self, logits: np.ndarray) -> np.ndarray:
        """Return each row's number on this scale, from its two classes' logits."""
        log_odds = (logits[:, self.positive] - logits[:, 1 - self.positive]).astype(float)
        return self.origin + self.unit * log_odds if self.is_logit else expit(log_odds)


@dataclass(frozen=True)
class Signals:
    """A model's outputs on some rows, and the other arrays that a policy reads about them."""

    outputs: Outputs
    # For each row, the uncertainty score that the policy compares with its threshold.
    uncertainty: np.ndarray | None = None
    # For each row, its out-of-distribution score, which is higher the less it is like training.
    novelty: np.ndarray | None = None
    # The estimated p(group | row, class), as rows × classes × groups.
    groups: np.ndarray | None = None
    # The model's input features, as rows × columns with categories as integers. They are None if
    # its text encoder was fine-tuned with it.
    features: FeatureMatrix | None = None
    # The encoded input, as rows × dimensions. The out-of-distribution score uses it only if it is
    # from a frozen text encoder.
    embeddings: np.ndarray | None = None

    # The model's input columns by name: numbers as floats in the user's units, and categories as
    # integer codes. For a file of predictions it is the model's score, if that has no fixed range.
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    # A mask of the rows that came with no usable output of the model. The other arrays have
    # placeholders there. It is None if there are no such rows.
    lacks_score: np.ndarray | None = None

    @property
    def has_no_scores(self) -> bool:
        """Whether not a single row came with a usable output of the model."""
        return self.lacks_score is not None and bool(self.lacks_score.all())

    @property
    def log_probabilities(self) -> np.ndarray:
        """The model's own log-probabilities, as rows × classes, before any adjustment.

        A debiasing method may adjust the logits by a weight for each pair of a class and a group.
        It then keeps the unadjusted ones as `plain_logits`, which is otherwise empty.
        """
        original_logits = self.outputs.plain_logits
        return log_softmax(original_logits if original_logits.size else self.outputs.logits)

    def log_weight(self, weights: Weights) -> np.ndarray:
        """Return the log of each row's expected weight under each class, as rows × classes.

        A policy multiplies each class's probability by such a weight before it decides. `weights`
        has one for each class and group. A row's group is not known, so the groups' weights are
        multiplied by p(group | row, class) and summed, over the groups of all attributes. With one
        weight for each class no group matters, and the result is a vector over classes.
        """
        weight_table = np.array(weights)
        if weight_table.shape[1] == 1:
            return np.log(weight_table[:, 0])
        assert self.groups is not None
        return np.log(np.einsum("ncg,cg->nc", self.groups, weight_table))


class Source:
    """The base class of the objects that turn new rows into a model's outputs."""

    key: ClassVar[str]  # the JSON key under which a manifest stores this type of source
    # Whether the model was audited, so that its rows may come with a column of its predictions.
    is_audited: ClassVar[bool] = False
    classes: Any  # the classes' names, in the order of the logits
    wanted: list[str]  # the names of the columns that it reads
    kind: Kind

    @property
    def has_logits(self) -> bool:
        """Whether the model's outputs give every class a logit, directly or by conversion."""
        return self.kind in ("logits", "probabilities", "score")

    @property
    def scale(self) -> Scale | None:
        """The model's one number for each row, in which a policy's thresholds are also reported.

        None, the default, stands for the probability of the second of two classes.
        """
        return None

    @property
    def supplied_score_names(self) -> list[str]:
        """The names of the uncertainty scores that are read from columns, and not computed."""
        return []

    def open(self, folder: Path, parts: dict[str, State]) -> None:
        """Load what this source needs from a saved policy. By default that is nothing.

        `parts` has the arrays that were read from the policy's folder: for each fitted component,
        such as the network, a `State`, which is a mapping from names to arrays.
        """

    def signals(self, rows: Any, reads: set[str]) -> Signals:
        """Compute the model's outputs on these rows, a `Sheet` or a scikit-learn model's `X`.

        `reads` names the fields of `Outputs` that the policy needs. An optional field that is
        costly to compute may be left empty unless it is named there.
        """
        raise NotImplementedError

    def inputs_from(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Return, by its name, the model's score if that is on a scale with no fixed range."""
        scale = self.scale
        return {scale.name: scale.score_from(outputs.logits)} if scale and scale.is_logit else {}

    def row_keys(self, sheet: Sheet, outputs: Outputs) -> pd.Series | None:
        """Return a key for each row that equal rows share, or None if equal rows are common.

        `sheet` has the rows as they were given. By default only the model's outputs are compared.
        """
        return keys_of_outputs(outputs)

    def refuse_other_models(self, rows: Any, model: str, seed: int | None) -> None:
        """Raise an error if the rows are marked as the outputs of another model or training seed.

        A file of outputs may have columns that say which model and seed each row is from. They must
        match `model`, the name of the policy's model, and its `seed`. By default there is nothing
        to check, since the source computes the outputs itself.
        """

    def copies(self, sheet: Sheet, outputs: Outputs, rows: pd.DataFrame) -> np.ndarray | None:
        """Find the rows that are copies of each other, as after oversampling.

        `sheet`, the model's `outputs` and the frame `rows` are about the same rows. Return an
        integer for each row, which copies share, or None if at most 0.1% of the rows are copies. By
        default rows are compared by their input columns in `sheet`, which `columns_for_copies`
        reads as arrays. `find_copies` takes equal rows for copies only if they are too unlikely to
        be equal by chance. Unless they are texts, they must also agree on their label and groups in
        `rows`.
        """
        return find_copies(columns_for_copies(sheet, self.wanted), rows)


def keys_of_outputs(outputs: Outputs) -> pd.Series:
    """Hash each row's logits, which are rounded so that a file's format makes no difference."""
    logits = pd.DataFrame(outputs.logits.astype(np.float32).round(5))
    return pd.util.hash_pandas_object(logits, index=False)
