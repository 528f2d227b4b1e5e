"""Random weights and generated rows in the shapes of the paper's setups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fairsure.data.features import FeatureMatrix
from fairsure.debiasing.base import Method
from fairsure.metrics.cells import Attribute, Cells
from fairsure.models.head import Head
from fairsure.models.inputs import Features, Inputs, Tokens
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam
from fairsure.training.step import Stepper

VOCABULARY, MAX_TOKENS, FEATURES = 28996, 128, 2304


@dataclass(frozen=True)
class Workload:
    method: str
    batch_size: int
    classes: int
    mean_tokens: int = 0  # 0 for fixed features
    vocabulary: int = VOCABULARY

    def rows(self, size: int) -> tuple[np.ndarray, np.ndarray, Cells]:
        """Features or padded token ids, the texts' lengths, and the cells."""
        rng = np.random.default_rng(0)
        cells = Cells(
            rng.integers(self.classes, size=size), rng.integers(2, size=size), self.classes, 2
        )
        if not self.mean_tokens:
            return rng.standard_normal((size, FEATURES), np.float32), np.empty(0), cells
        lengths = rng.gamma(7, 1, size)
        for _ in range(20):  # the mean is to hold after the cut at 128 tokens
            lengths = (lengths * self.mean_tokens / lengths.mean()).clip(4, MAX_TOKENS)
        lengths = lengths.round().astype(int)
        ids = rng.integers(1, self.vocabulary, (size, MAX_TOKENS))
        return ids * (np.arange(MAX_TOKENS) < lengths[:, None]), lengths, cells

    def bert(self, **changes: Any) -> Any:
        import transformers  # it takes seconds, and fixed features do without

        torch.manual_seed(0)
        return transformers.BertModel(
            transformers.BertConfig(vocab_size=self.vocabulary, **changes)
        )

    def stepper(
        self, size: int, device: torch.device, fast: bool = True, dropout: float = 0.1, **bert: Any
    ) -> Stepper:
        values, lengths, cells = self.rows(size)
        inputs: Inputs = (
            Tokens(values[values > 0], lengths, device)
            if self.mean_tokens
            else Features(FeatureMatrix(values), device)
        )
        encoder, width = None, FEATURES
        if self.mean_tokens:
            from fairsure.models.pretrained import convert

            architecture, weights = convert(self.bert(**bert), "pooler", MAX_TOKENS)
            encoder = architecture.with_dropout(dropout).build(weights)
            width = architecture.width(weights)
        torch.manual_seed(0)
        method = Method.named(self.method)()
        n_groups = cells.n_groups * bool(method.cell_weights(cells))
        network = Network(Head(width, self.classes, dropout, n_groups), encoder).place(device, fast)
        method.start(cells, device)
        return Stepper(network, Adam(network, 1e-5), method, inputs, Attribute.from_cells(cells))

    def batches(self, size: int) -> list[np.ndarray]:
        return np.split(np.arange(size), range(self.batch_size, size, self.batch_size))
