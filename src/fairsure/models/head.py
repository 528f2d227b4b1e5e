"""The classifier on top of the features. It always runs in float32."""

from torch import Tensor, nn
from torch.nn import functional as F

WIDTH = 300


class Head(nn.Module):
    """Two blocks of Linear, Dropout, Tanh, then a Linear layer."""

    def __init__(self, n_features: int, n_classes: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(n_features, WIDTH)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, n_classes)
        self.dropout = dropout

    def start_linear(self) -> None:
        """Start as nearly a linear model, which on few rows generalises far better.

        Orthogonal layers pass every direction alike, and a small first one adds little noise.
        """
        for layer, gain in ((self.first, 0.1), (self.second, 1.0), (self.output, 2.0)):
            nn.init.orthogonal_(layer.weight, gain)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden state and the logits."""
        return self.rest(self.first(features), self.dropout if self.training else 0.0)

    def rest(self, first: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """Everything after the first product, which dropout does not touch."""
        hidden = F.dropout(self.second(F.dropout(first, dropout).tanh()), dropout).tanh()
        return hidden, self.output(hidden)
