"""JTT, AFR and DFR, against their definitions."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import cells_with

from fairsure.debiasing import Epoch, Layer, Method, States
from fairsure.debiasing.afr import weight_hard_rows
from fairsure.debiasing.dfr import draw_balanced_subset


def states(sizes, seed=0):
    """The first units tell the class, and the last the group."""
    rng, cells = np.random.default_rng(seed), cells_with(sizes)
    hidden = rng.normal(size=(len(cells), 5)) + 2 * np.eye(5)[cells.labels]
    hidden[:, -1] += 3 * cells.groups
    layer = Layer(rng.normal(size=(cells.n_classes, 5)), rng.normal(size=cells.n_classes))
    return States(3 * hidden + 1, cells, layer=layer)


def test_jtt_repeats_the_errors_of_the_first_model():
    method, cells, asked = Method.named("jtt")(epochs=2, upweight=3), cells_with([[2], [2]]), []
    method.pilot(cells, lambda epochs: asked.append(epochs) or np.eye(2)[[0, 1, 1, 0]])
    batches = method.batches(Epoch(cells, np.arange(4), 3, np.random.default_rng(0), None))
    assert asked == [2] and np.bincount(np.concatenate(batches)).tolist() == [1, 3, 1, 3]


def test_afrs_weights_worked_out_on_paper():
    # With γ = 4 ln 2, chances of 1/4, 1/2 and 3/4 give 1/2, 1/4 and 1/8. Class 0 has two rows.
    logits = np.log([[0.25, 0.75], [0.5, 0.5], [0.25, 0.75]])
    found = weight_hard_rows(logits, np.array([0, 0, 1]), 4 * np.log(2))
    assert found == pytest.approx([0.5, 0.25, 0.25])


def test_afr_descends_as_torch_does_on_its_loss():
    train = states([[40, 5], [10, 30], [9, 9]])
    method = Method.named("afr")(gamma=3.0, penalty=0.2, steps=50, learning_rate=0.05)
    layers = method.layers(train, train, None)
    start = [torch.tensor(values) for values in (train.layer.weight, train.layer.bias)]
    weight, bias = parameters = [values.clone().requires_grad_() for values in start]
    hidden, labels = torch.tensor(train.hidden), torch.tensor(train.cells.labels)
    shares = torch.tensor(
        weight_hard_rows(train.layer.logits(train.hidden), train.cells.labels, 3.0)
    )
    optimiser = torch.optim.SGD(parameters, lr=0.05)
    for _ in range(50):
        losses = torch.nn.functional.cross_entropy(
            hidden @ weight.T + bias, labels, reduction="none"
        )
        moved = sum(
            (now - then).square().sum() for now, then in zip(parameters, start, strict=True)
        )
        optimiser.zero_grad()
        (shares @ losses + 0.2 * moved).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
    assert layers[0].weight is train.layer.weight and len(layers) == 26
    np.testing.assert_allclose(layers[-1].weight, weight.detach(), atol=1e-4)
    np.testing.assert_allclose(layers[-1].bias, bias.detach(), atol=1e-4)


def test_dfr_on_equal_cells_is_scikit_learns_sparse_regression():
    train = states([[50, 50], [50, 50]])
    (layer,) = Method.named("dfr")(c=0.1, subsets=2).layers(train, train, np.random.default_rng(0))
    scaled = StandardScaler().fit_transform(train.hidden)
    model = LogisticRegression(C=0.1, l1_ratio=1, solver="liblinear").fit(
        scaled, train.cells.labels
    )
    found = np.diff(layer.logits(train.hidden))[:, 0]
    np.testing.assert_allclose(found, model.decision_function(scaled), atol=0.01)


@pytest.mark.parametrize("sizes", [[[900, 60], [60, 900]], [[900, 60], [60, 900], [60, 60]]])
def test_dfr_drops_a_unit_that_only_tells_the_group(sizes):
    train = states(sizes)
    (layer,) = Method.named("dfr")(c=1.0).layers(train, train, np.random.default_rng(0))
    assert abs(layer.weight[:, -1]).max() < 0.15 * layer.weight.diagonal().min()


def test_a_tiny_or_empty_cell_does_not_set_the_size_of_dfrs_subsets():
    cells = cells_with([[40, 2, 0], [12, 30, 20]])
    rows = draw_balanced_subset(cells, np.random.default_rng(0))
    assert cells[rows].sizes.tolist() == [[12, 2, 0], [12, 12, 12]] and len(set(rows)) == 50


def test_dfr_has_no_layer_where_a_class_has_no_rows():
    train = states([[50, 50], [0, 0]])
    assert Method.named("dfr")().layers(train, train, np.random.default_rng(0)) == []
