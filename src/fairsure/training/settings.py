"""How a network is trained. This module needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingSettings:
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float
    max_epochs: int
    patience: int
    criterion: str
    min_steps: int = 0
    min_skill: float = 0.0
