"""Heads that share their dropout masks give what each would give alone."""

import numpy as np
import torch

from fairsure.data.features import FeatureMatrix
from fairsure.models.head import Head
from fairsure.models.inference import mc_dropout_logits, mc_dropout_logits_by_head
from fairsure.models.inputs import Features
from fairsure.models.network import Network


def test_each_head_gets_its_own_passes_on_its_own_rows():
    rng, rows = np.random.default_rng(0), np.arange(20, 90)
    inputs = Features(FeatureMatrix(rng.normal(size=(100, 5)).astype("f")), torch.device("cpu"))
    heads = [(Head(5, 3, 0.0), np.ones(100, bool)), (Head(5, 3, 0.0, 2), rng.random(100) < 0.3)]
    torch.manual_seed(1)
    together = mc_dropout_logits_by_head(heads, inputs, rows, 4, 0.2)
    for (head, own), found in zip(heads, together, strict=True):
        torch.manual_seed(1)
        alone = mc_dropout_logits(Network(head), inputs, rows, 4, 0.2)
        np.testing.assert_allclose(found, alone[own[rows]], atol=1e-5)
