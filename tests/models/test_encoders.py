"""Other people's encoders give the features that their makers meant."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support import run_here, small_study

from fairsure.common.errors import FairsureError
from fairsure.data.hub import verify
from fairsure.models.inference import embed
from fairsure.models.inputs import Tokens
from fairsure.models.pretrained import load_pretrained
from fairsure.models.reading import read_texts
from fairsure.models.tokenizer import copy_tokenizer, load_tokenizer
from fairsure.paper.synthetic import FILLER, TOPICS
from fairsure.store.files import checksum
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study

WORDS = [*TOPICS, *FILLER]
TEXTS = [" ".join([WORDS[0], *WORDS[start : 2 * start]]) for start in range(1, 7)]


def features(folder, pooling="auto", **options):
    architecture, weights = load_pretrained(folder, pooling, 32, **options)
    reading = read_texts(architecture, load_tokenizer(folder), TEXTS)
    found = embed(
        architecture.build(weights), Tokens(reading.ids, reading.lengths, torch.device("cpu"))
    )
    assert found.shape[1] == architecture.width(weights)
    return found


@pytest.fixture(scope="module")
def causal(tmp_path_factory, encoders):
    folder, tokenizer = tmp_path_factory.mktemp("gpt2"), load_tokenizer(encoders / "bert")
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def sentence_encoder(source, folder, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    layers = [modules.Transformer(str(source)), modules.Pooling(32, pooling)]
    layers += [modules.Dense(32, 12), modules.Normalize(), modules.Dense(12, 8, False, None)]
    prompts = {"prompts": {"query": f"{WORDS[-1]} "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=layers, device="cpu", **prompts)
    model.save(str(folder), create_model_card=False)
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "pooling", ["cls", "mean", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens"]
)
def test_features_are_those_of_sentence_transformers(tmp_path, encoders, causal, pooling):
    for source in [encoders / "bert", *[causal] * (pooling != "cls")]:
        theirs = sentence_encoder(source, tmp_path / source.name, pooling).encode(TEXTS)
        np.testing.assert_allclose(features(tmp_path / source.name), theirs, atol=1e-5)
    if pooling == "mean":  # as MiniLM is read
        plain = features(encoders / "bert", "mean")
        np.testing.assert_array_equal(features(tmp_path / "bert", as_declared=False), plain)


@pytest.mark.filterwarnings("ignore")
def test_a_declared_width_is_followed_and_a_chat_template_refused(tmp_path, encoders, causal):
    model = sentence_encoder(encoders / "bert", tmp_path / "short", "mean")
    model.truncate_dim = 5
    model.save(str(tmp_path / "short"), create_model_card=False)
    np.testing.assert_allclose(features(tmp_path / "short"), model.encode(TEXTS), atol=1e-5)
    chatty = shutil.copytree(causal, tmp_path / "chatty")
    (chatty / "chat_template.jinja").write_text("word1 {{ messages[-1]['content'] }}")
    sentence_encoder(chatty, tmp_path / "chat", "lasttoken")
    with pytest.raises(FairsureError, match="declares a chat template"):
        features(tmp_path / "chat")


@pytest.mark.parametrize(("kind", "room"), [("bert", 34), ("roberta", 32), ("mpnet", 32)])
def test_a_model_takes_as_many_tokens_as_it_has_positions_for(kind, room, tmp_path, encoders):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 200}
    config = transformers.AutoConfig.for_model(
        kind, max_position_embeddings=34, pad_token_id=1, **sizes
    )
    (model := transformers.AutoModel.from_config(config)).save_pretrained(tmp_path)
    load_tokenizer(encoders / "bert").save_pretrained(tmp_path)
    assert load_pretrained(tmp_path, "auto", None)[0].max_tokens == room
    model(torch.full((1, room), 7))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, room + 1), 7))
    with pytest.raises(FairsureError, match=f"the model takes {room}"):
        load_pretrained(tmp_path, "auto", room + 1)


def test_each_window_is_a_text_of_its_own_with_the_prompt(encoders):
    architecture, _ = load_pretrained(encoders / "bert", "mean", 8, prompt="she ")
    tokenizer, words = load_tokenizer(encoders / "bert"), WORDS[:12]
    reading = read_texts(
        replace(architecture, overflow="windows"), tokenizer, ["he", " ".join(words)]
    )
    pieces = ["he", *(" ".join(words[start : start + 4]) for start in (0, 4, 8))]
    assert [list(w) for w in reading.windows] == tokenizer([f"she {p}" for p in pieces])[
        "input_ids"
    ]
    assert reading.average_by_text(np.array([[1.0], [2], [3], [7]]), architecture).tolist() == [
        [1],
        [4],
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fine_tune", [False, True])
def test_such_an_encoder_is_trained_on_and_deployed(tmp_path, encoders, fine_tune):
    sentence_encoder(encoders / "bert", tmp_path / "net", "max")
    model = {"encoder": str(tmp_path / "net"), "fine_tune": fine_tune}
    study = small_study(tmp_path, data={"features": []}, model=model, methods=["standard"])
    rows = pd.read_csv(tmp_path / "rows.csv")
    rows["text"] = [
        f"{WORDS[label == 'yes']} {WORDS[2 + i % 9]}" for i, label in enumerate(rows.label)
    ]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    study["training"] |= {"learning_rate": 0.001, "max_epochs": 6}
    assert (run_here(study)[1] / "model/network.safetensors").exists()
    if not fine_tune:  # the proof fails for a folder that tokenises otherwise
        (kept,) = (tmp_path / "out").glob("cache/encode/*/tokenizer/tokenizer.json")
        saved = json.loads(kept.read_text())
        vocabulary = saved["model"]["vocab"]
        vocabulary[WORDS[0]], vocabulary[WORDS[1]] = vocabulary[WORDS[1]], vocabulary[WORDS[0]]
        kept.write_text(json.dumps(saved))
        shutil.rmtree(tmp_path / "out/cache/deploy")
        with pytest.raises(FairsureError, match="does not reproduce the study"):
            run_here(study)


def test_a_causal_model_is_pooled_at_its_last_token(causal):
    model, tokenizer = transformers.AutoModel.from_pretrained(causal), load_tokenizer(causal)
    states = (model(torch.tensor([tokenizer(text)["input_ids"]]))[0] for text in TEXTS)
    np.testing.assert_allclose(features(causal), [s[0, -1].detach() for s in states], atol=1e-5)
    with pytest.raises(FairsureError, match="texts that start alike"):
        features(causal, "first")


def test_minilm_stays_plain_and_e5_gets_its_prompt(tmp_path):
    def planned(**model):
        plan = plan_study(load_study(small_study(tmp_path, data={"features": []}, model=model)))
        return next(job.settings.model for job in plan.jobs.values() if job.stage == "encode")

    assert not planned().as_declared
    assert planned(encoder="intfloat/e5-small-v2").prompt == "query: "
    assert planned(encoder="intfloat/e5-small-v2", prompt="").prompt == ""


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_kernel_named_in_the_config_is_not_loaded(tmp_path, causal, key):
    shutil.copytree(causal, tmp_path / "net")
    config = json.loads((causal / "config.json").read_text()) | {key: "nobody/no-such-kernel"}
    (tmp_path / "net/config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(features(tmp_path / "net"), features(causal))


def test_bertweet_tokenises_alike_however_it_was_kept(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "vocab.txt").write_text("hi 9\nyo 9\nh@@ 1\ni 1\ny@@ 1\no 1\n")
    (source / "bpe.codes").write_text("h i</w> 9\ny o</w> 8\n")
    config = transformers.RobertaConfig(tokenizer_class="BertweetTokenizer")
    config.save_pretrained(source)
    tokenizer = load_tokenizer(source)
    copy_tokenizer(tokenizer, source, tmp_path / "copied")
    tokenizer.save_pretrained(tmp_path / "saved")  # as format 1 kept it
    for name in ("source", "copied", "saved"):
        assert load_tokenizer(tmp_path / name)("hi yo")["input_ids"] == [0, 4, 5, 2]


def test_a_blob_that_links_into_a_shared_store_is_still_checked(tmp_path):
    for name in ("blobs/ab", "snapshots/main"):
        (tmp_path / name).mkdir(parents=True)
    (stored := tmp_path / "blobs/ab" / ("ab" * 32)).write_text("weights")
    (tmp_path / "blobs" / checksum(stored)).symlink_to(stored)
    (file := tmp_path / "snapshots/main/model.safetensors").symlink_to(
        f"../../blobs/{checksum(stored)}"
    )
    verify(file)
    stored.write_text("weigh")
    with pytest.raises(FairsureError, match="truncated or altered"):
        verify(file)


def test_a_gated_model_is_called_gated(monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    from fairsure.data import hub

    def refuse(*_):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(hub, "snapshot", refuse)
    with pytest.raises(FairsureError, match="is gated"):
        hub.fetch_model("some/model", None)
