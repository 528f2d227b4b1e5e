from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import cells_with
from torch.nn import functional as F

from fairsure.debiasing import Batch, Epoch, Method, States
from fairsure.debiasing.leace import fit_eraser
from fairsure.metrics.cells import Cells
from fairsure.models.discriminators import Discriminators, overlap

CPU = torch.device("cpu")
MOJI = cells_with([[40, 10], [10, 40]])


def started(name, cells, **options):
    method = Method.named(name)(**options)
    method.start(cells, CPU)
    return method


def batch_of(cells, seed=0):
    torch.manual_seed(seed)
    hidden = torch.randn(len(cells), 300, requires_grad=True)
    logits, labels = hidden[:, : cells.n_classes], torch.tensor(cells.labels)
    losses = F.cross_entropy(logits, labels, reduction="none")
    return Batch(
        hidden,
        logits,
        losses,
        torch.ones(len(cells)),
        labels,
        torch.tensor(cells.groups),
        cells.n_classes,
        cells.n_groups,
    )


@pytest.mark.parametrize("sizes", [[[40, 10], [10, 40]], [[7, 0, 3], [1, 5, 9]]])
def test_btj_weights_agree_with_fairlib(fairlib, sizes):
    cells = cells_with(sizes)
    theirs = fairlib.dataloaders.BT.get_weights("joint", cells.labels, cells.groups)
    np.testing.assert_allclose(started("btj", cells).weights(cells), theirs)


def test_bteo_weights_worked_out_on_paper():
    weights = started("bteo", MOJI, reweight=True).weights(MOJI)
    np.testing.assert_allclose(MOJI.totals(weights) / MOJI.sizes, [[0.625, 2.5], [2.5, 0.625]])


def test_bteo_resamples_the_cells_that_exist_to_their_mean():
    cells = cells_with([[30, 10, 0], [0, 0, 7]])
    rows = started("bteo", cells).rows(cells, np.random.default_rng(0))
    assert cells[rows].sizes.tolist() == [[20, 20, 0], [0, 0, 7]]


@pytest.mark.parametrize("sizes", [[[5, 3], [2, 6]], [[4, 0, 3], [0, 5, 0], [0, 0, 0]]])
def test_gddiff_and_its_gradient_agree_with_fairlib(fairlib, sizes):
    cells = cells_with(sizes)
    batch = batch_of(cells)
    arguments = SimpleNamespace(
        regression=False,
        DyBTObj="EO",
        DyBTalpha=0.5,
        num_classes=cells.n_classes,
        num_groups=cells.n_groups,
    )
    extra = fairlib.networks.DyBT.Group_Difference_Loss(arguments)(
        batch.logits, batch.labels, batch.groups
    )
    ours, theirs = started("gddiff", cells).loss(batch), batch.losses.mean() + extra
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, batch.hidden, retain_graph=True) for x in (ours, theirs))
    )


def test_each_discriminator_gets_the_gradient_of_fairlibs_diversity_loss(fairlib):
    torch.manual_seed(0)
    states = torch.rand(3, 8, 20, dtype=torch.float64, requires_grad=True)
    difference = fairlib.networks.adv.customized_loss.DiffLoss()
    (ours,) = torch.autograd.grad(overlap(states), states)
    owns = [sum(difference(states[i], states[j]) for j in range(3) if j != i) for i in range(3)]
    torch.testing.assert_close(overlap(states), sum(owns) / 2)
    for i, own in enumerate(owns):
        torch.testing.assert_close(ours[i], torch.autograd.grad(own, states)[0][i])


@pytest.mark.parametrize(("name", "count"), [("adv", 1), ("dadv", 3)])
def test_the_model_maximises_the_updated_discriminators_loss(name, count):
    method, batch = started(name, MOJI, strength=2.0), batch_of(MOJI)
    adversary: Discriminators = method.discriminators
    before = adversary.weights[0].detach().clone()
    loss = method.loss(batch)
    assert (adversary.weights[0] - before).abs().max().item() == pytest.approx(1e-3, rel=0.01)
    (w1, w2, w3), (b1, b2, b3) = adversary.weights, adversary.biases
    guesses = [
        ((batch.hidden @ w1[i] + b1[i]).relu() @ w2[i] + b2[i]).relu() @ w3[i] + b3[i]
        for i in range(count)
    ]
    expected = (
        batch.losses.mean() - 2 * sum(F.cross_entropy(g, batch.groups) for g in guesses) / count
    )
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("step", [0.05, 0.6])
@pytest.mark.parametrize("sizes", [[[40, 10], [10, 30]], [[9, 20, 5], [6, 7, 30]]])
def test_fairbatch_updates_agree_with_fairlib(fairlib, sizes, step):
    cells = cells_with(sizes)

    class Rows(list):
        X, y, protected_label = np.zeros((len(cells), 1)), cells.labels, cells.groups

    arguments = SimpleNamespace(
        base_seed=0,
        train_generator=SimpleNamespace(dataset=Rows()),
        test_batch_size=8,
        num_workers=0,
        DyBTalpha=step,
        DyBTObj="EO",
        batch_size=8,
    )
    theirs, ours = (
        fairlib.networks.DyBT.FairBatch(None, arguments),
        started("fairbatch", cells, step=step),
    )
    for losses in np.random.default_rng(0).random((4, len(cells))):
        theirs.epoch_loss = lambda losses=losses: torch.tensor(losses)
        theirs.adjust_lambda()
        ours.update_shares(cells, losses)
        np.testing.assert_allclose(ours.shares.ravel(), list(theirs.lb_dict.values()), atol=1e-12)


def test_fairbatch_carries_a_small_cell_over_between_batches():
    cells = cells_with([[790, 10], [400, 400], [160, 0]])
    epoch = Epoch(
        cells, np.arange(len(cells)), 16, np.random.default_rng(0), lambda: np.ones(len(cells))
    )
    batches = started("fairbatch", cells).batches(epoch)
    assert {len(batch) for batch in batches} == {16}
    assert abs(cells[np.concatenate(batches)].sizes - cells.sizes).max() <= 1
    assert max(abs(cells[b].sizes - 16 * cells.sizes / len(cells)).max() for b in batches) < 2


def test_group_dro_worked_out_on_paper():
    cells = cells_with([[2, 1], [1, 0]])
    batch = batch_of(cells)
    means = np.array(
        [batch.losses[:2].mean().item(), batch.losses[2].item(), batch.losses[3].item()]
    )
    weights = np.exp(0.5 * means) / np.exp(0.5 * means).sum()
    assert started("group_dro", cells, step=0.5).loss(batch).item() == pytest.approx(
        weights @ means, rel=1e-5
    )


def states(seed, groups=2, size=600):
    rng = np.random.default_rng(seed)
    cells = Cells(rng.integers(2, size=size), rng.integers(groups, size=size), 2, groups)
    hidden = (
        rng.normal(size=(size, 8)) + 3 * np.eye(8)[cells.labels] + 3 * np.eye(8)[2 + cells.groups]
    )
    return States(hidden.astype(np.float32), cells)


@pytest.mark.parametrize(("groups", "reweight"), [(2, False), (3, True)])
def test_inlp_agrees_with_projecting_and_refitting_in_scikit_learn(groups, reweight):
    train, validation = states(0, groups), states(1, groups)
    first, *_ = Method.named("inlp")(reweight=reweight).layers(
        train, validation, np.random.default_rng(0)
    )
    exact = {"tol": 1e-9, "max_iter": 1000}
    probe = LogisticRegression(C=0.1, class_weight="balanced" if reweight else None, **exact)
    found = probe.fit(train.hidden.astype(float), train.cells.groups).coef_
    projection = np.eye(8) - np.linalg.pinv(found, rcond=1e-6) @ found
    head = LogisticRegression(**exact).fit(train.hidden @ projection, train.cells.labels)
    logits = first.logits(validation.hidden)
    np.testing.assert_allclose(
        logits[:, 1] - logits[:, 0],
        head.decision_function(validation.hidden @ projection),
        atol=0.05,
    )


def test_inlp_skips_a_discriminator_below_chance():
    train = states(0)
    flipped = States(train.hidden, Cells(train.cells.labels, 1 - train.cells.groups, 2, 2))
    assert Method.named("inlp")().layers(train, flipped, np.random.default_rng(0)) == []


def test_inlp_stops_when_no_dimension_remains():
    train = states(0)
    assert (
        0
        < len(Method.named("inlp")(by_class=True).layers(train, train, np.random.default_rng(0)))
        < 8
    )


def test_leace_gives_every_group_the_same_mean():
    train = states(0, groups=3)
    erased = fit_eraser(train).logits(train.hidden)
    assert np.ptp([erased[train.cells.groups == g].mean(0) for g in range(3)], axis=0).max() < 1e-4
    (layer,) = Method.named("leace")().layers(train, train, None)
    assert np.mean(layer.logits(train.hidden).argmax(1) == train.cells.labels) > 0.95
