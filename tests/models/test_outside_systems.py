"""What fairsure assumes about chat templates, model configs, LightGBM and its requirements."""

import ctypes
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from packaging.requirements import Requirement
from small_classifiers import WORDS, texts
from support import ROOT, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.data.sheet import Sheet
from fairsure.learners.base import Examples
from fairsure.learners.trees import BoostedTrees
from fairsure.models import batches
from fairsure.models.classifier import classify
from fairsure.models.pretrained import load_checkpoint, load_pretrained, token_limit
from fairsure.models.prompted import answer
from fairsure.records import from_json, to_json
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study

pytestmark = pytest.mark.filterwarnings("ignore")
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT_SIZES = SIZES | {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8}
TEXT_SIZES |= {"vocab_size": 400, "max_position_embeddings": 1000}
IMAGE_SIZES = SIZES | {"intermediate_size": 16, "image_size": 8, "patch_size": 4}
NESTED = {"text_config": TEXT_SIZES, "vision_config": IMAGE_SIZES}
QWEN_LAYERS = {"layer_types": ["full_attention"]}
QWEN_IMAGES = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 16}
CONFIGS = {
    "gemma3": NESTED | {"mm_tokens_per_image": 4},
    "mistral3": {
        "text_config": TEXT_SIZES | {"model_type": "mistral"},
        "vision_config": IMAGE_SIZES | {"model_type": "pixtral"},
    },
    "qwen3_5": {"text_config": TEXT_SIZES | QWEN_LAYERS, "vision_config": QWEN_IMAGES},
    "bloom": {"hidden_size": 16, "n_layer": 1, "n_head": 2, "vocab_size": 400},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 400},
}


def save_tokenizer(folder, before_answer=""):
    """As in SentencePiece, a word after a space is another token than the word alone."""
    pieces = ["<unk>", "</s>", "Yes", "No", *(f"▁{word}" for word in ["Yes", "No", *WORDS])]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    special = {"unk_token": "<unk>", "eos_token": "</s>", "extra_special_tokens": ["[GO]"]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)
    tokenizer.chat_template = (
        "{{ messages[0].content }}[GO]"
        f"{{% if messages[1] %}}{before_answer}{{{{ messages[1].content }}}}</s>{{% endif %}}"
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_model(folder, kind, model_class=None):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    if model_class is None:
        reads_images = "vision_config" in CONFIGS[kind]
        name = "AutoModelForImageTextToText" if reads_images else "AutoModelForCausalLM"
        model_class = getattr(transformers, name)
    torch.manual_seed(0)
    model = model_class.from_config(config).eval()
    model.save_pretrained(folder)
    return model


def save_talker(folder, says):
    """A language model that gives nearly all its probability to these tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.PhiConfig(vocab_size=len(tokenizer), intermediate_size=16, **SIZES)
    ).eval()
    ids = tokenizer.convert_tokens_to_ids(says)
    usual = model(**tokenizer(f"{WORDS[0]}[GO]", return_tensors="pt")).logits[0, -1].detach()
    model.lm_head.bias.data[ids] += 20 - usual[ids]
    model.save_pretrained(folder)
    return model


def prompted_audit(folder):
    rows = pd.DataFrame({"text": texts(200), "label": ["Yes", "No"] * 100, "group": "a"})
    rows.loc[100:, "group"] = "b"
    options = {"review_budget": 0.5, "bootstrap": 0, "worse_than_chance": True}
    return fairsure.audit(rows, model=folder, prompt="{text}", **options)


@pytest.mark.parametrize(("space", "says"), [(" ", ["▁No", "▁Yes"]), ("", ["No", "Yes"])])
def test_the_answer_is_scored_as_the_chat_template_writes_it(tmp_path, space, says):
    tokenizer = save_tokenizer(tmp_path, space)
    model, text = save_talker(tmp_path, says), texts(1)[0]
    logits = model(**tokenizer(f"{text}[GO]", return_tensors="pt")).logits[0, -1].detach()
    expected = logits.log_softmax(0)[tokenizer.convert_tokens_to_ids(says)]
    source = prompted_audit(tmp_path)._policy.source
    sheet = Sheet.of(pd.DataFrame({"text": [text]}))
    np.testing.assert_allclose(source.outputs(sheet).logits[0], expected, atol=1e-4)
    # A policy that was saved with no such field goes on scoring what it was certified on.
    stored = {key: value for key, value in to_json(source).items() if key != "answer_start"}
    assert from_json(HuggingFaceModel, stored) == replace(source, answer_start="")


def test_a_model_that_begins_with_other_words_is_refused(tmp_path):
    save_tokenizer(tmp_path)
    save_talker(tmp_path, [f"▁{WORDS[0]}"])
    with pytest.raises(FairsureError, match="100.0% of its probability.*reasoning"):
        prompted_audit(tmp_path)


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_reads_as_many_tokens_as_it_can(tmp_path, kind):
    every_byte = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {piece: index for index, piece in enumerate(every_byte)}
    transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path)
    model, limit = save_model(tmp_path, kind), 2048 if kind in ("bloom", "mamba") else 1000
    architecture, weights = load_pretrained(tmp_path, "auto", None)
    assert (architecture.max_tokens, architecture.width(weights)) == (limit, 16)
    config = architecture.with_dropout(0.3).build(weights).model.config.get_text_config()
    assert kind == "mamba" or config.attention_dropout == 0.3
    text, tokenizer = "z" * 600, transformers.AutoTokenizer.from_pretrained(tmp_path)
    outputs = answer(tmp_path, "{text}\n", ["a", "b"], [text])
    ids = tokenizer(f"{text}\n", add_special_tokens=False, return_tensors="pt")["input_ids"]
    assert ids.numel() > 512
    expected = model(input_ids=ids).logits[0, -1].detach().log_softmax(0)
    words = tokenizer.convert_tokens_to_ids(["a", "b"])
    np.testing.assert_allclose(outputs.logits[0], expected[words], atol=1e-4)
    assert not outputs.unreadable.any()
    # A stored policy was certified with texts beyond 512 tokens in review.
    stored = HuggingFaceModel(name="", version="", text="", by_output=[])
    loaded, _ = load_checkpoint(tmp_path, transformers.AutoModel)
    assert token_limit(loaded, tmp_path, None, stored.assumed_limit) == 512


def test_a_classifier_with_a_nested_config_gives_its_own_logits(tmp_path, encoders):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders / "roberta")
    tokenizer.save_pretrained(tmp_path)
    model = save_model(tmp_path, "gemma3", transformers.AutoModelForSequenceClassification)
    outputs = classify(tmp_path, texts(5))
    expected = [model(**tokenizer(text, return_tensors="pt")).logits.detach() for text in texts(5)]
    np.testing.assert_allclose(outputs.logits, torch.cat(expected), atol=1e-5)
    np.testing.assert_allclose(outputs.hidden @ outputs.output_weights.T, outputs.logits, atol=1e-5)


def test_a_batch_is_made_smaller_when_memory_runs_out():
    lengths, failures = np.array([10] * 100 + [5] * 100), []

    def forward(rows, room=130):
        if lengths[rows].sum() > room:
            failures.append(len(rows))
            raise torch.OutOfMemoryError("CUDA out of memory")
        return {"logits": rows * 2.0}

    on_cpu = batches.Runtime("cpu")
    outputs = batches.run_in_batches(None, forward, lengths, on_cpu)
    assert outputs["logits"].tolist() == list(range(0, 400, 2)) and failures == [100, 50, 25]
    with pytest.raises(FairsureError, match="one text of 10 tokens.*--max-tokens"):
        batches.run_in_batches(None, lambda rows: forward(rows, room=9), lengths, on_cpu)


def test_a_missing_openmp_library_is_named_before_any_work(tmp_path, monkeypatch):
    def without_openmp(path):
        raise OSError("libgomp.so.1: cannot open shared object file: No such file or directory")

    monkeypatch.setattr(ctypes, "CDLL", without_openmp)
    with pytest.raises(FairsureError, match="OpenMP.*libgomp1.*--learners none"):
        plan_study(load_study(small_study(tmp_path, learners=["trees"])))
    assert plan_study(load_study(small_study(tmp_path, learners=[]))).jobs


def test_saved_trees_start_no_threads(tmp_path):
    """A process that has fitted trees keeps the fit's thread count, so a new one loads them."""
    values = np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
    rows = Examples(FeatureMatrix(values), (values[:, 0] > 0) * 1, np.ones(200), 2)
    np.savez(tmp_path / "trees", **BoostedTrees(rounds=5).fit(rows, rows, np.random.default_rng(0)))
    script = """if True:
        import os
        os.environ["OMP_NUM_THREADS"] = "4"
        import lightgbm
        import numpy as np
        from fairsure.data.features import FeatureMatrix
        from fairsure.learners.trees import BoostedTrees
        threads = len(os.listdir("/proc/self/task"))
        BoostedTrees().logits(np.load("trees.npz"), FeatureMatrix(np.zeros((9, 2), "float32")))
        print(len(os.listdir("/proc/self/task")) - threads)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed.strip() == "0"


@pytest.mark.parametrize(("name", "faulty"), [("pyarrow", "24.0.0"), ("transformers", "5.20.2")])
def test_versions_with_known_faults_cannot_be_installed(name, faulty):
    """pyarrow crashes on string views until 25, and Gemma 2 loses its softcapping until 5.21."""
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (versions,) = [each.specifier for each in map(Requirement, required) if each.name == name]
    assert faulty not in versions
