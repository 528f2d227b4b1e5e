from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from support import cells_with

from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.debiasing import Method, PostHoc
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance
from fairsure.models.head import Head
from fairsure.models.inputs import Features
from fairsure.models.logistic import Logistic
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam
from fairsure.training.checkpoint import Checkpoint
from fairsure.training.history import History, count_halvings
from fairsure.training.loop import Trainer, TrainingData, TrainingSettings
from fairsure.training.step import Stepper

TRAINED = [n for n, k in Method.known().items() if not issubclass(k, PostHoc)]


def trainer(method="standard", seed=1, splits=("imbalanced", "balanced"), epochs=6, patience=5):
    train, validation = cells_with([[40, 10, 0], [10, 40, 9]]), cells_with([[20, 8, 0], [8, 20, 4]])
    labels = np.r_[train.labels, validation.labels]
    values = (
        np.random.default_rng(0).normal(labels[:, None], 1.5, (len(labels), 6)).astype(np.float32)
    )
    masks = {
        "imbalanced": np.ones(len(validation), bool),
        "balanced": np.arange(len(validation)) % 3 > 0,
    }
    data = TrainingData(
        Features(FeatureMatrix(values), torch.device("cpu")),
        Attribute.from_cells(train),
        [Attribute.from_cells(validation)],
        {s: masks[s] for s in splits},
    )
    torch.manual_seed(seed)
    recipe = TrainingSettings(32, 1e-2, 0.0, 0.1, epochs, patience, "balanced_dto")
    return Trainer(
        Network(Head(6, 2, 0.1, n_groups=3 * (method == "joint"))),
        Method.named(method)() if isinstance(method, str) else method,
        data,
        recipe,
        seed,
    )


def fitted(*arguments, checkpoint=None, **options):
    made = trainer(*arguments, **options)
    made.fit(checkpoint)
    return made


class Fatal(Checkpoint):
    def save(self, state):
        super().save(state)
        if len(state["losses"]) == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize("method", TRAINED)
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(method, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        fitted(method, checkpoint=Fatal(tmp_path / "state", "key"))
    with caplog.at_level("INFO"):
        resumed = fitted(method, checkpoint=Checkpoint(tmp_path / "state", "key"))
    unbroken = fitted(method)
    assert "resuming after epoch 3" in caplog.text
    assert (resumed.validation_losses, resumed.histories) == (
        unbroken.validation_losses,
        unbroken.histories,
    )
    torch.testing.assert_close(
        resumed.weights_by_best_epoch, unbroken.weights_by_best_epoch, rtol=0, atol=0
    )


def test_a_foreign_or_damaged_checkpoint_is_not_used(tmp_path):
    path: Path = tmp_path / "state"
    fitted("btj", checkpoint=Checkpoint(path, "other settings"))
    assert (
        fitted(checkpoint=Checkpoint(path, "key")).validation_losses == fitted().validation_losses
    )
    path.write_bytes(path.read_bytes()[:5000])
    assert (
        fitted(checkpoint=Checkpoint(path, "key")).validation_losses == fitted().validation_losses
    )


def test_the_seed_decides_the_numbers():
    assert (
        fitted(seed=1).validation_losses
        == fitted(seed=1).validation_losses
        != fitted(seed=2).validation_losses
    )


def test_a_shared_run_chooses_for_the_imbalanced_split_as_its_own_run_would():
    shared, alone = (
        fitted(epochs=30, patience=2),
        fitted(splits=["imbalanced"], epochs=30, patience=2),
    )
    assert shared.histories["imbalanced"] == alone.histories["imbalanced"]
    assert all(len(h.epochs) == h.best + 2 for h in shared.histories.values())
    assert len(shared.validation_losses) == max(len(h.epochs) for h in shared.histories.values())


def test_a_nan_loss_stops_training_and_keeps_the_earlier_best():
    class Explodes(Method):
        steps: int = 0

        def loss(self, batch):
            self.steps += 1
            return super().loss(batch) * (float("nan") if self.steps > 8 else 1)

    made = fitted(Explodes())
    assert made.diverged and len(made.validation_losses) == 2
    assert all(
        t.isfinite().all()
        for weights in made.weights_by_best_epoch.values()
        for t in weights.values()
    )


def test_the_best_epoch_is_judged_by_the_maxima_so_far():
    history = History("balanced_dto", patience=2)
    bests = []
    for epoch in [
        (50, 100, True),
        (90, 80, False),
        (85, 95, False),
        (50, 100, True),
        (91, 70, False),
    ]:
        history.add(Performance(*epoch))
        bests.append(history.best)
    assert bests == [1, 2, 3, 3, 3] and history.stopped


def test_a_barely_trained_epoch_does_not_win_on_fairness():
    epochs = [Performance(8, 100, False, skill=4), Performance(70, 2, False, skill=66)]
    for min_skill, best in ((0, 1), (0.75, 2)):
        history = History("balanced_dto", 5, min_skill=min_skill)
        for epoch in epochs:
            history.add(epoch)
        assert history.best == best


@given(st.lists(st.sampled_from([0.5, 0.6, 0.59999, 0.4, 0.9]), max_size=20))
def test_the_schedule_agrees_with_reduce_lr_on_plateau(losses):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=2)
    for loss in losses:
        schedule.step(loss)
    assert 0.5 ** count_halvings(losses) == optimiser.param_groups[0]["lr"]


def test_adam_agrees_with_torch():
    layers = [torch.nn.Linear(3, 2) for _ in range(2)]
    layers[1].load_state_dict(layers[0].state_dict())
    ours, theirs = (
        Adam(layers[0], 0.1, 0.01),
        torch.optim.Adam(layers[1].parameters(), 0.1, weight_decay=0.01),
    )
    for rows in torch.randn(5, 4, 3):
        ours.minimise(layers[0](rows).square().sum())
        theirs.zero_grad()
        layers[1](rows).square().sum().backward()
        theirs.step()
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())


@pytest.mark.parametrize(("classes", "balanced"), [(2, False), (2, True), (4, False), (4, True)])
def test_logistic_regression_agrees_with_scikit_learn(classes, balanced):
    rng = np.random.default_rng(0)
    targets = rng.integers(classes, size=(2, 800)).min(axis=0)
    rows = np.tanh((rng.normal(size=(800, 6)) + np.eye(6)[targets]) @ rng.normal(size=(6, 20)) / 2)
    theirs = LogisticRegression(
        C=0.1, class_weight="balanced" if balanced else None, tol=1e-9, max_iter=2000
    )
    ours = Logistic(rows, targets, balanced).fit(np.eye(20), c=0.1)
    found = torch.tensor(ours.logits(rows)).softmax(1)
    np.testing.assert_allclose(found, theirs.fit(rows, targets).predict_proba(rows), atol=3e-3)


def test_the_first_model_of_jtt_makes_exactly_its_passes(monkeypatch):
    run, rows_seen = trainer("jtt", epochs=0), []
    run.settings = replace(run.settings, min_steps=25)
    monkeypatch.setattr(Stepper, "_step", lambda _, rows, shape: rows_seen.extend(rows.tolist()))
    run.fit()
    assert np.bincount(rows_seen).tolist() == [2] * 109
    assert run.method.why_unchanged() is None
    run.method.errors[:] = False
    assert "no training row wrong" in run.method.why_unchanged()


def test_a_loss_is_replayed_only_if_its_own_class_allows_that(monkeypatch):
    class Counting(Method.named("adv")):
        def loss(self, batch):
            self.steps = getattr(self, "steps", 0) + 1
            return super().loss(batch)

    class Vouched(Counting):
        replayable = True

    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    run = trainer()
    run.network.replayable = True
    methods = [Counting, Vouched, *map(Method.named, ("standard", "btj", "adv", "dadv"))]
    arguments = run.data.inputs, run.data.train
    replays = [Stepper(run.network, run.optimiser, kind(), *arguments).replays for kind in methods]
    assert replays == [False] + [True] * 5


def test_training_goes_on_step_by_step_if_a_graph_cannot_be_captured(monkeypatch):
    def failing_capture(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")

    for name in ("CUDAGraph", "current_stream", "set_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.cuda, "graph", failing_capture)
    plain, fast = trainer(epochs=2), trainer(epochs=2)
    fast.stepper.replays = True
    plain.fit()
    fast.fit()
    assert fast.validation_losses == plain.validation_losses
    assert fast.stepper.capture_fault == "CUDA out of memory." and not fast.stepper.replays


class ExtraHead(Method):
    """It also predicts the class with a head of its own."""

    def start(self, cells, device):
        self.head = torch.nn.Linear(300, cells.n_classes)

    def loss(self, batch):
        own_loss = torch.nn.functional.cross_entropy(self.head(batch.hidden), batch.labels)
        self.last_loss = own_loss.item()
        return super().loss(batch) + own_loss


class HandedOver(ExtraHead):
    def parameters(self):
        return self.head.parameters()


def test_a_methods_own_head_is_trained_with_the_network_and_survives_a_kill(tmp_path):
    whole = trainer(HandedOver(), epochs=4)
    at_first = whole.method.head.weight.detach().clone()
    whole.fit()
    assert not torch.equal(whole.method.head.weight, at_first)
    checkpoint = Checkpoint(tmp_path / "state", "key")
    fitted(HandedOver(), epochs=3, checkpoint=checkpoint)  # Its last save is after two epochs.
    resumed = fitted(HandedOver(), epochs=4, checkpoint=checkpoint)
    assert torch.equal(resumed.method.head.weight, whole.method.head.weight)


def test_a_module_that_nothing_trains_is_refused_unless_it_is_frozen():
    class Frozen(ExtraHead):
        def start(self, cells, device):
            self.head = torch.nn.Linear(300, cells.n_classes).requires_grad_(False)

    class WaitsForItsOwnOptimiser(ExtraHead):
        def start(self, cells, device):
            super().start(cells, device)
            self.optimiser = Adam(self.head, 0.1)

    with pytest.raises(FairsureError, match="Nothing trains `self.head`.*`parameters`"):
        fitted(ExtraHead(), epochs=1)
    for method in (Frozen(), WaitsForItsOwnOptimiser()):
        assert len(fitted(method, epochs=1).validation_losses) == 1


def test_an_untrained_module_is_found_in_a_list_beside_a_trained_one_and_with_one_batch():
    class InAList(HandedOver):
        def start(self, cells, device):
            super().start(cells, device)
            self.more = {"heads": [torch.nn.Linear(2, 2)]}

    class HalfHandedOver(ExtraHead):
        def start(self, cells, device):
            self.head = torch.nn.Sequential(torch.nn.Linear(300, 4), torch.nn.Linear(4, 2))

        def parameters(self):
            return self.head[1].parameters()

    one_batch = trainer(ExtraHead(), epochs=2)
    one_batch.settings = replace(one_batch.settings, batch_size=1000)
    for run in (trainer(InAList()), trainer(HalfHandedOver()), one_batch):
        with pytest.raises(FairsureError, match="Nothing trains"):
            run.fit()
