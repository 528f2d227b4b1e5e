import numpy as np
import pytest
import torch
import transformers

from fairsure.common.errors import FairsureError
from fairsure.models.attack import boundary_distance
from fairsure.models.head import Head
from fairsure.models.inference import embed, mc_dropout_logits, predict_outputs
from fairsure.models.inputs import Tokens
from fairsure.models.network import Network
from fairsure.models.pretrained import convert, load_pretrained
from fairsure.models.tokenizer import load_tokenizer

CPU = torch.device("cpu")
TEXTS = [np.random.default_rng(n).integers(2, 50, n) for n in (5, 1, 17, 9, 17, 2)]
TOKENS = Tokens(np.concatenate(TEXTS), np.array([len(text) for text in TEXTS]), CPU)
EVERY = np.arange(len(TEXTS))


def tiny(kind, **changes):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=50, initializer_range=0.3, **sizes, **changes
    )
    return transformers.AutoModel.from_config(config).eval()


def one_at_a_time(model, pooling):
    outputs = [model(torch.tensor(text)[None]) for text in TEXTS]
    if pooling == "pooler":
        return torch.cat([o.pooler_output for o in outputs])
    return torch.cat(
        [
            o.last_hidden_state.mean(1) if pooling == "mean" else o.last_hidden_state[:, 0]
            for o in outputs
        ]
    )


@pytest.mark.parametrize(
    ("kind", "pooling"),
    [(kind, pooling) for kind in ("bert", "roberta") for pooling in ("pooler", "first", "mean")]
    + [("xlm-roberta", "first"), ("distilbert", "first"), ("albert", "pooler"), ("mpnet", "mean")],
)
def test_batches_agree_with_one_text_at_a_time(kind, pooling):
    model = tiny(kind)
    architecture, weights = convert(model, pooling, 32)
    found = embed(architecture.build(weights), TOKENS)
    np.testing.assert_allclose(found, one_at_a_time(model, pooling).detach(), atol=2e-5)


def test_packed_gradients_agree_with_transformers():
    model = tiny("bert")
    architecture, weights = convert(model, "pooler", 32)
    packed = architecture.build(weights).eval()
    packed(TOKENS.pack(torch.tensor(EVERY), TOKENS.shape(EVERY))).sum().backward()
    one_at_a_time(model, "pooler").sum().backward()
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(
        packed.tensors["words"].grad, model.embeddings.word_embeddings.weight.grad, **close
    )
    torch.testing.assert_close(
        packed.tensors["qkv_weight"].grad[1, :16],
        model.encoder.layer[1].attention.self.query.weight.grad,
        **close,
    )


def test_a_filler_text_rounds_the_tokens_up():
    batch = TOKENS.pack(torch.tensor([2, 0]), TOKENS.shape(np.array([2, 0]), fixed=True))
    assert batch.offsets.tolist() == [0, 17, 22, 64]
    assert batch.ids[:22].tolist() == [*TEXTS[2], *TEXTS[0]]


@pytest.mark.parametrize(
    ("kind", "none", "hidden"),
    [
        (
            "bert",
            {"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0},
            "hidden_dropout_prob",
        ),
        ("distilbert", {"attention_dropout": 0, "dropout": 0}, "dropout"),
    ],
)
def test_mc_passes_reach_attention_in_a_model_trained_without_dropout(kind, none, hidden):
    architecture, weights = convert(tiny(kind, **none), "first", 32)
    noisy = architecture.with_dropout(0.1)
    noisy.config[hidden] = 0.0  # only attention is left to differ
    network = Network(Head(16, 2, 0.0), noisy.build(weights))
    before = predict_outputs(network, TOKENS, EVERY, attack=False)["logits"]
    passes = mc_dropout_logits(network, TOKENS, EVERY, 4, dropout=0.0)
    assert passes[2].std(axis=0).min() > 0
    assert not network.training
    np.testing.assert_array_equal(
        predict_outputs(network, TOKENS, EVERY, attack=False)["logits"], before
    )


def test_deepfool_on_the_head_agrees_with_autograd():
    torch.manual_seed(0)
    head, rows = Head(12, 4, 0.0).double().eval(), 3 * torch.randn(10, 12).double()

    def slow(row):
        top, change = head(row)[1].argmax(), torch.zeros_like(row)
        for _ in range(50):
            logits = head(row + change)[1].detach()
            if logits.argmax() != top:
                break
            slopes = torch.autograd.functional.jacobian(lambda x: head(x)[1], row + change)
            options = [
                ((logits[top] - logits[k]) / (slopes[k] - slopes[top]).norm(), k)
                for k in range(4)
                if k != top
            ]
            distance, k = min(options)
            change += (
                (distance + 1e-4) * (slopes[k] - slopes[top]) / (slopes[k] - slopes[top]).norm()
            )
        return change.norm()

    torch.testing.assert_close(
        boundary_distance(head, head.first(rows)), torch.stack([slow(r) for r in rows])
    )


def test_pooling_follows_the_checkpoint(tmp_path):
    model = tiny("bert")
    model.save_pretrained(tmp_path / "whole")
    transformers.BertForMaskedLM(model.config).save_pretrained(tmp_path / "bare")
    assert load_pretrained(tmp_path / "whole", "auto", 32)[0].pooling == "pooler"
    assert load_pretrained(tmp_path / "bare", "auto", 32)[0].pooling == "first"
    (tmp_path / "whole/1_Pooling").mkdir()
    (tmp_path / "whole/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    assert load_pretrained(tmp_path / "whole", "auto", 32)[0].pooling == "mean"
    with pytest.raises(FairsureError, match="vocabulary|tokenizer"):
        load_tokenizer(tmp_path / "whole")


def test_more_tokens_than_positions_is_refused(encoders):
    with pytest.raises(FairsureError, match="takes 128"):
        load_pretrained(encoders / "roberta", "auto", 129)
