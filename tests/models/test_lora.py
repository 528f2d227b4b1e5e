"""LoRA against peft's own model and loop, and through a whole study."""

import shutil
from dataclasses import dataclass

import numpy as np
import peft
import pytest
import torch
import transformers
from small_classifiers import saved, texts
from support import METHODS, cells_with, metrics_of, run_here, skewed_rows, small_study

import fairsure
from fairsure.debiasing import Method
from fairsure.decision import load_model
from fairsure.metrics.cells import Attribute
from fairsure.models.head import Head
from fairsure.models.inference import embed
from fairsure.models.inputs import Tokens
from fairsure.models.network import Network
from fairsure.models.pretrained import load_pretrained
from fairsure.models.weights import read_weights
from fairsure.study.config.load import load_study
from fairsure.training.checkpoint import Checkpoint
from fairsure.training.loop import Trainer, TrainingData
from fairsure.training.settings import TrainingSettings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZES = {
    "bert": {},
    "gpt2": {"bos_token_id": 1, "eos_token_id": 2},
    "llama": {"intermediate_size": 32},
    "mpnet": {"intermediate_size": 32},  # peft names no usual layers for this one.
}


@dataclass
class Pair:
    """Our encoder and peft's own model of one folder, with the same adapter, and some texts."""

    ours: torch.nn.Module
    theirs: torch.nn.Module
    tokens: Tokens
    padded: dict
    pooling: str

    def their_features(self, rows=slice(None)):
        batch = {name: self.padded[name][rows] for name in ("input_ids", "attention_mask")}
        states, mask = self.theirs(**batch).last_hidden_state, batch["attention_mask"]
        if self.pooling == "last":
            return states[torch.arange(len(mask)), mask.sum(1) - 1]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def paired(kind, folder, encoders, size=40):
    saved(folder, encoders, kind, **SIZES[kind], initializer_range=0.2)
    pooling = "last" if kind in ("gpt2", "llama") else "mean"
    architecture, weights = load_pretrained(folder, pooling, None, lora_rank=3)
    torch.manual_seed(0)
    ours = architecture.with_dropout(0.0).build(weights)
    config = peft.LoraConfig(
        r=3, lora_alpha=6, target_modules="all-linear" if kind == "mpnet" else None
    )
    theirs = peft.get_peft_model(transformers.AutoModel.from_pretrained(folder), config).eval()
    adapter = {name: tensor for name, tensor in theirs.state_dict().items() if "lora_" in name}
    for name, tensor in adapter.items():
        ours.get_parameter(name.removeprefix("base_model.")).data.copy_(tensor.normal_(0, 0.2))
    assert len(adapter) == sum(parameter.requires_grad for parameter in ours.parameters()) > 0
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    padded = tokenizer(texts(size), padding=True, return_tensors="pt")
    mask = padded["attention_mask"].bool()
    tokens = Tokens(padded["input_ids"][mask].numpy(), mask.sum(1).numpy(), torch.device("cpu"))
    return Pair(ours, theirs, tokens, padded, pooling)


@pytest.mark.parametrize("kind", SIZES)
def test_the_outputs_are_pefts(kind, tmp_path, encoders):
    pair = paired(kind, tmp_path, encoders)
    with torch.no_grad():
        expected = pair.their_features()
        with pair.theirs.disable_adapter():
            assert (pair.their_features() - expected).abs().max() > 0.05
    np.testing.assert_allclose(embed(pair.ours, pair.tokens), expected, atol=1e-5)


def test_mamba_gets_an_adapter_on_the_layers_that_peft_allows(tmp_path, encoders):
    saved(tmp_path, encoders)
    config = transformers.MambaConfig(vocab_size=500, hidden_size=16, num_hidden_layers=1)
    transformers.MambaModel(config).save_pretrained(tmp_path)
    architecture, weights = load_pretrained(tmp_path, "auto", None, lora_rank=2)
    adapted = [name for name in architecture.build(weights).state_dict() if "lora_" in name]
    assert any("in_proj" in name for name in adapted) and not any("out_proj" in n for n in adapted)


class InOrder(Method):
    def batches(self, epoch):
        return [np.arange(20), np.arange(20, 40)]


def trainer_for(pair, method, epochs, dropout=0.0):
    train, validation = cells_with([[10, 10], [10, 10]]), cells_with([[3, 3], [3, 3]])
    splits = {"imbalanced": np.ones(12, bool)}
    data = TrainingData(
        pair.tokens, Attribute.from_cells(train), [Attribute.from_cells(validation)], splits
    )
    settings = TrainingSettings(
        20, 1e-2, 0.3, dropout, epochs, 9, "loss", optimiser="adamw", warmup_steps=5
    )
    torch.manual_seed(1)
    return Trainer(Network(Head(16, 2, dropout), pair.ours), method, data, settings, seed=1)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_training_is_a_plain_peft_loop_with_adamw_and_warm_up(kind, tmp_path, encoders):
    pair = paired(kind, tmp_path, encoders, size=52)
    trainer = trainer_for(pair, InOrder(), epochs=3)
    head = Head(16, 2, 0.0)
    head.load_state_dict(trainer.network.head.state_dict())
    trainer.fit()
    trained = [
        each for each in (*pair.theirs.parameters(), *head.parameters()) if each.requires_grad
    ]
    optimiser = torch.optim.AdamW(trained, lr=1e-2, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 5, 1))
    labels = torch.tensor(trainer.data.train.cells.labels, dtype=torch.long)
    for rows in InOrder().batches(None) * 3:
        torch.nn.functional.cross_entropy(
            head(pair.their_features(rows)).logits, labels[rows]
        ).backward()
        optimiser.step(), schedule.step(), optimiser.zero_grad()
    with torch.no_grad():
        np.testing.assert_allclose(embed(pair.ours, pair.tokens), pair.their_features(), atol=2e-3)


class Killed(Checkpoint):
    def save(self, state):
        super().save(state)
        raise KeyboardInterrupt


def test_a_run_that_is_killed_in_its_warm_up_ends_as_an_unbroken_one(tmp_path, encoders):
    def fitted(checkpoint=None):
        pair = paired("gpt2", tmp_path / "model", encoders, size=52)
        trainer = trainer_for(pair, Method.named("adv")(), epochs=4, dropout=0.1)
        trainer.fit(checkpoint)
        return trainer.network.state_dict()

    with pytest.raises(KeyboardInterrupt):
        fitted(Killed(tmp_path / "state.pt", "key"))
    checkpoint = Checkpoint(tmp_path / "state.pt", "key")
    assert all("lora_" in name or name.startswith("head.") for name in checkpoint.load()["network"])
    torch.testing.assert_close(fitted(checkpoint), fitted(), rtol=0, atol=0)


def test_every_method_trains_an_adapter_that_is_sampled_stored_alone_and_deployed(
    tmp_path, encoders
):
    shutil.copytree(encoders / "bert", tmp_path / "bert")
    settings = small_study(tmp_path, skewed_rows(600), methods=METHODS, scores=["sr", "bald"])
    settings |= {"data": {"file": settings["data"]["file"]}, "eval_splits": ["imbalanced"]}
    settings |= {"model": {"encoder": str(tmp_path / "bert"), "lora": 2}, "bootstrap": 0}
    settings |= {
        "method_options": {"inlp": {"rounds": 2}, "afr": {"steps": 20}, "dfr": {"subsets": 2}}
    }
    settings["training"] |= {"max_epochs": 2, "learning_rate": 5e-3, "warmup_steps": 3}
    out = run_here(settings)[1]
    assert set(metrics_of(out).query("score == 'bald'")["debiasing"]) == set(METHODS)
    stored = list(out.glob("cache/train/*/*.safetensors"))
    assert len(stored) >= 10
    for weights in map(read_weights, stored):
        assert all("lora_" in name or name.startswith("head.") for name in weights)
        assert all(array.any() for name, array in weights.items() if "lora_B" in name)
    shutil.copytree(out / "model", tmp_path / "copy")
    shutil.rmtree(tmp_path / "bert")
    model = load_model(tmp_path / "copy")
    cached = fairsure.load(out).outputs(model.decision.debiasing, 1, "test")
    decided = model.predict(skewed_rows(600)["text"][cached["id"]])
    expected = torch.tensor(np.stack(cached["logits"])).softmax(dim=1)[:, 1]
    np.testing.assert_allclose(decided["prob_yes"], expected, atol=1e-4)


def test_lora_has_its_own_defaults_and_leaves_those_of_the_paper(tmp_path):
    settings = small_study(tmp_path) | {"data": {"file": "rows.csv"}, "training": {}}
    (setup,) = load_study(settings | {"model": {"lora": 8}}).setups.values()
    assert (setup.training.optimiser, setup.training.warmup_steps) == ("adamw", 50)
    for setup in load_study({"base": "paper", "out": str(tmp_path / "paper")}).setups.values():
        assert (setup.training.optimiser, setup.training.warmup_steps) == ("adam", 0)
