"""This module makes training tasks of realistic size, with random weights and generated rows.

The GPU checks and the benchmarks run them. The network is a *head*, a small multilayer perceptron,
on a BERT text encoder or on *fixed features*, which are vectors that are given for each row and
that training does not change. A `Stepper` takes its training steps. `Cells` holds each row's class
and demographic group. A debiasing `Method` changes training so that the model treats those groups
more equally.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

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

# These sizes are those of the models in the paper that fairsure reproduces.
VOCABULARY_SIZE = 28996
MAX_TOKENS = 128  # in one text
FEATURES = 2304  # the length of a row of fixed features

MIN_TOKENS = 4
N_GROUPS = 2
LEARNING_RATE = 1e-5


class GeneratedRows(NamedTuple):
    """Random rows to train on."""

    values: np.ndarray  # rows × features, or rows × MAX_TOKENS token ids that are padded with 0
    lengths: np.ndarray  # each text's number of tokens; empty for fixed features
    cells: Cells


@dataclass(frozen=True)
class Workload:
    """The description of a training task, from which its rows and its network are made."""

    method: str  # the name of a debiasing method
    batch_size: int
    classes: int  # the number of classes
    mean_tokens: int = 0  # the mean length of a text, or 0 for fixed features
    vocabulary: int = VOCABULARY_SIZE  # the number of token ids

    def rows(self, size: int) -> GeneratedRows:
        """Generate `size` random rows, which are the same at every call."""
        rng = np.random.default_rng(0)
        labels = rng.integers(self.classes, size=size)
        groups = rng.integers(N_GROUPS, size=size)
        cells = Cells(labels, groups, n_classes=self.classes, n_groups=N_GROUPS)
        if not self.mean_tokens:
            features = rng.standard_normal((size, FEATURES), np.float32)
            return GeneratedRows(values=features, lengths=np.empty(0), cells=cells)
        lengths = rng.gamma(7, 1, size)
        for _ in range(20):  # clipping moves the mean, so rescale and clip until it settles
            lengths = (lengths * self.mean_tokens / lengths.mean()).clip(MIN_TOKENS, MAX_TOKENS)
        lengths = lengths.round().astype(int)
        token_ids = rng.integers(1, self.vocabulary, (size, MAX_TOKENS))
        token_ids[np.arange(MAX_TOKENS) >= lengths[:, None]] = 0
        return GeneratedRows(values=token_ids, lengths=lengths, cells=cells)

    def bert(self, **config_changes: Any) -> Any:
        """Build a Hugging Face BERT-base with seeded random weights and these config changes.

        `config_changes` are keywords of its `BertConfig`.
        """
        import transformers  # this takes seconds, and fixed features do not need it

        torch.manual_seed(0)
        return transformers.BertModel(
            transformers.BertConfig(vocab_size=self.vocabulary, **config_changes)
        )

    def stepper(
        self,
        size: int,
        device: torch.device,
        fast: bool = True,
        dropout: float = 0.1,
        **bert_changes: Any,
    ) -> Stepper:
        """Set up training on `size` generated rows, from the same initial weights at every call.

        With `fast`, the network uses bfloat16 and CUDA graphs where the device allows them.
        `dropout` is the rate in both the head and BERT, and `bert_changes` go to `bert`. `Tokens`
        and `Features` are the two types of `Inputs`, which hold all the rows on the device. `Adam`
        is our own wrapper of that optimiser, whose step can run in a CUDA graph.
        """
        values, lengths, cells = self.rows(size)
        inputs: Inputs
        if self.mean_tokens:
            from fairsure.models.pretrained import convert

            inputs = Tokens(values[values > 0], lengths, device)  # without the padding
            # `convert` gives the configuration and weights for our own implementation of BERT, and
            # `build` makes a torch module of them. With "pooler", that module's output for a text
            # is BERT's `pooler_output` vector, whose length `width` returns.
            architecture, weights = convert(self.bert(**bert_changes), "pooler", MAX_TOKENS)
            encoder = architecture.with_dropout(dropout).build(weights)
            n_head_inputs = architecture.width(weights)
        else:
            inputs = Features(FeatureMatrix(values), device)
            encoder = None
            n_head_inputs = FEATURES
        torch.manual_seed(0)
        method = Method.named(self.method)()  # with its default options
        # Some methods have the head predict each pair of a class and a group, and only they return
        # `cell_weights`, with which a class's pairs are summed. With 0, it predicts just classes.
        n_output_groups = cells.n_groups if method.cell_weights(cells) else 0
        head = Head(n_head_inputs, self.classes, dropout, n_output_groups)
        network = Network(head, encoder).place(device, fast)  # this moves it to the device
        method.start(cells, device)  # this creates any state that the method keeps in training
        # An `Attribute` is the cells, with a mark on the groups that are known and large enough to
        # debias by. Here all are.
        grouping = Attribute.from_cells(cells)
        return Stepper(network, Adam(network, LEARNING_RATE), method, inputs, grouping)

    def batches(self, size: int) -> list[np.ndarray]:
        """Split the positions of `size` rows into consecutive batches. The last may be short."""
        return np.split(np.arange(size), range(self.batch_size, size, self.batch_size))
