"""This module has the records that the stages of the pipeline return, for later stages to read.

Each is stored in the `record.json` of the job that returned it. These terms are used here:

- An *evaluation split* is a version of the validation and test rows: "imbalanced" is the rows as
  given, and "balanced" a subsample with equal-sized groups in each class.
- One training run can serve both, and each chooses its own best weights. A *variant* is one such
  set of weights, named after the splits that chose it, as in "balanced" or "imbalanced+balanced".
- A *policy* is a model's rule for sending rows to a person. It is *certified* if held-out rows, the
  calibration rows, prove that it meets the user's goals.
- The *goals* are limits that the user sets, such as on the error rate. A `Decision` records the
  chosen model and policy, and whether that is certified.
- A *group* is a demographic group. A `Performance` holds a model's accuracy, fairness and loss on
  some rows. Fairness is 100 if the groups have equal recall within each class, and lower otherwise.
- `Json` and `Options` are dictionaries of JSON values, the latter of hyperparameters by name.
"""

from dataclasses import dataclass, field
from typing import Literal

from fairsure.data.inputs.base import Input
from fairsure.decision.record import Decision
from fairsure.metrics.selection import Performance
from fairsure.store.files import Json
from fairsure.study.plan.settings import Options

# The stage `encode` stores the pretrained weights in this file, and a saved model has a copy.
ENCODER_FILE = "encoder.safetensors"


@dataclass(frozen=True)
class Downloaded:
    """What the stage `download` returns for a data set."""

    checksums: dict[str, str]  # the SHA-256 of each file, by its name


@dataclass(frozen=True)
class Prepared:
    """What the stage `prepare` returns about the labelled rows."""

    classes: list[str]  # the names, in the order of their integer codes
    groups: list[str]  # likewise
    repeated_calibration_rows: int  # the number of calibration rows that equal a training row
    input: Input  # which columns the model reads, and how
    objection: str | None = None  # a reason why no new policy may be certified on these rows
    # If some rows are not independent, such as one patient's, this names what ties them together.
    counted_by: str | None = None


@dataclass(frozen=True)
class Encoded:
    """What the stage `encode` returns about the model's input."""

    # "given": the rows came with features. "features": a frozen encoder has computed them.
    # "tokens": the texts are token ids, for an encoder that is trained as part of the network.
    kind: Literal["given", "features", "tokens"]
    architecture: Json | None = None  # of the encoder, if there is one

    @property
    def has_adapter(self) -> bool:
        """Whether the encoder is trained through a LoRA adapter, and so keeps its own weights."""
        return bool(self.architecture and self.architecture.get("lora"))


@dataclass(frozen=True)
class ChosenWeights:
    """The variants of a trained model's weights that the evaluation splits chose."""

    # For each variant, the number of the chosen candidate. In training that is the epoch. Where the
    # last layer was refitted, it counts the new layers from 1, and 0 means that none was usable.
    variants: dict[str, int]
    diverged: bool  # whether the training loss became NaN

    def variant_for(self, eval_split: str) -> str | None:
        """Return the name of the variant that this split chose, or None if it got no weights.

        A split gets none if, for example, the loss became NaN in the first epoch.
        """
        return next((name for name in self.variants if eval_split in name.split("+")), None)


@dataclass(frozen=True)
class Trained(ChosenWeights):
    """What a stage that fits weights returns."""

    classes: list[str]
    groups: list[str]
    # The validation results of each evaluation split's weights. A grid search chooses by these.
    validation: dict[str, Performance]
    # The settings that were used after any grid search, and the losses. It is for people to read.
    used: Json = field(default_factory=dict)


@dataclass(frozen=True)
class BestGridPoint:
    """The settings that one step of a grid search chose. Each step fills one of the fields."""

    training: Options = field(default_factory=dict)  # hyperparameters, such as the learning rate
    options: Options = field(default_factory=dict)  # those of a debiasing method


@dataclass(frozen=True)
class ScoredSplits:
    """What the stage `score` returns, once it has computed a model's uncertainty scores."""

    eval_splits: list[str]  # the evaluation splits that have results
    diverged: bool  # whether the model's training loss became NaN


@dataclass(frozen=True)
class Recommended:
    """What the stage `recommend` returns: the chosen model and policy, with the evidence."""

    decision: Decision
