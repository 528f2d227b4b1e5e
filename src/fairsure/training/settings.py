"""This module holds the hyperparameters of training. It can be imported without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingSettings:
    """The hyperparameters with which a neural classifier is trained."""

    batch_size: int
    learning_rate: float  # at the start; it is halved whenever the validation loss stalls
    weight_decay: float
    dropout: float
    max_epochs: int
    patience: int  # training stops after this many epochs without a new best one
    # What the best epoch has on the validation rows: the least "loss", the most "accuracy", or the
    # least "balanced_dto", the distance to the optimum of the best accuracy and the best fairness.
    # Fairness is highest when the demographic groups have equal recall within each class.
    # "worst_group" is the most accuracy in the worst pair of a class and a group.
    criterion: str
    min_steps: int = 0  # an epoch repeats its batches until it has at least this many
    # Skill is balanced accuracy above chance. A barely trained model looks fair, so under
    # "balanced_dto" an epoch can be the best only with this share of the highest skill so far.
    min_skill: float = 0.0
    optimiser: str = "adam"  # or "adamw", whose weight decay is no part of the gradient
    warmup_steps: int = 0  # the learning rate rises linearly over this many first steps

    @property
    def fairness_criterion(self) -> str:
        """What chooses among a debiasing method's dials, last layers and options.

        Those trade accuracy for fairness, so the loss or the accuracy alone would undo the method.
        """
        return "worst_group" if self.criterion == "worst_group" else "balanced_dto"
