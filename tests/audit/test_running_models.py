"""Multi-label and prompted models, against a plain loop over one text at a time."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from small_classifiers import saved, texts

import fairsure
from fairsure.auditing.classes import match_answer_words
from fairsure.auditing.run import RESUME_FOLDER, run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.models import batches
from fairsure.models.classifier import classify
from fairsure.models.prompted import answer, build_frame
from fairsure.paper.synthetic import FILLER

pytestmark = pytest.mark.filterwarnings("ignore")
A, B, C, ASK = FILLER[:4]
TEMPLATE = f"{A} {{{{ messages[0].content }}}}{{% if add_generation_prompt %}} {B} {{% endif %}}"


def language_model(folder, encoders, template=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders / "bert")
    tokenizer.chat_template, tokenizer.bos_token = template, None
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 40, "initializer_range": 0.5}
    torch.manual_seed(1)
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(tokenizer), **sizes)
    )
    model.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def chance(prompt, word):
        ids, product = tokenizer.encode(prompt, add_special_tokens=False), 1.0
        for token in tokenizer.encode(word, add_special_tokens=False):
            product *= model(torch.tensor([ids])).logits[0, -1].softmax(0)[token].item()
            ids.append(token)
        return product

    return chance


def labelled(some, margins):
    label = np.where(margins > 0, "yes", "no")
    return pd.DataFrame({"text": some, "label": label, "group": np.resize(["a", "b"], len(some))})


@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_answers_of_several_tokens_get_their_probabilities(tmp_path, encoders, template):
    chance, some = language_model(tmp_path, encoders, template), texts(8)
    words = [A, f"{A} {B}", f"{B} {C} {A}", C]
    found = answer(tmp_path, build_frame(tmp_path, f"{{text}} {ASK}"), words, some)
    prompts = [f"{A} {text} {ASK} {B}" if template else f"{text} {ASK}" for text in some]
    expected = np.array([[chance(prompt, word) for word in words] for prompt in prompts])
    expected[:, 0] -= expected[:, 1]
    np.testing.assert_allclose(np.exp(found.logits), expected, rtol=1e-3)
    assert found.hidden.shape == (8, 16) and not found.output_weights.size


def test_a_long_text_is_cut_and_the_question_stays(tmp_path, encoders):
    chance = language_model(tmp_path, encoders)
    found = answer(tmp_path, f"{{text}} {ASK}", [A, B], [f"{C} " * 99, C])
    assert list(found.unreadable) == [True, False]
    assert np.exp(found.logits[0, 0]) == pytest.approx(chance(f"{C} " * 39 + ASK, A), rel=1e-3)
    logits = found.hidden @ found.output_weights.T
    np.testing.assert_allclose(np.diff(logits), np.diff(found.logits), atol=1e-4)


def test_a_prompted_audit_reports_what_fell_outside_and_its_policy_reads_texts(
    tmp_path, encoders, monkeypatch
):
    # The random weights give the two words under 1% of the probability.
    monkeypatch.setattr("fairsure.auditing.reading.MAX_OTHER_ANSWERS", 0.999)
    chance, some = language_model(tmp_path / "net", encoders), texts(300)
    no, yes = np.array([[chance(f"{text} {ASK}", word) for text in some] for word in (A, B)])
    rows = labelled(some, yes - no)
    options = {"prompt": f"{{text}} {ASK}", "classes": {"yes": B, "no": A}, "review_budget": 0.5}
    result = fairsure.audit(rows, model=tmp_path / "net", bootstrap=0, **options)
    assert f"{100 * (1 - np.mean(no + yes)):.1f}% of the" in " ".join(repr(result).split())
    np.testing.assert_allclose(result.predict(some)["prob_yes"], yes / (no + yes), atol=1e-4)
    with pytest.raises(FairsureError, match="Give prompt="):
        fairsure.audit(rows, model=tmp_path / "net")


def test_words_go_with_the_labels_that_they_plainly_mean():
    assert match_answer_words(["0", "1"], ["Yes", "No"]) == ({"1": "Yes", "0": "No"}, [])
    assert match_answer_words(["a", "b"], ["b=bee"]) == ({"a": "a", "b": "bee"}, [])
    assert "a=Yes" in match_answer_words(["a", "b"], ["Yes", "No"])[1][0]


def test_one_output_of_a_multi_label_model_is_its_sigmoid(tmp_path, encoders):
    logits = saved(tmp_path, encoders, problem_type="multi_label_classification")
    some = texts(300)
    own = np.array([logits(text)[1] for text in some])
    rows = labelled(some, own - np.median(own))
    with pytest.raises(FairsureError, match="`output` with one of YES"):
        fairsure.audit(rows, model=tmp_path)
    with pytest.raises(FairsureError, match="`max_tokens` must be at least 4"):
        fairsure.audit(rows, model=tmp_path, output="NO", max_tokens=-1)
    options = {"output": "NO", "positive": "yes", "review_budget": 0.5, "bootstrap": 0}
    found = fairsure.audit(rows, model=tmp_path, **options).predict(some)["prob_yes"]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-own)), atol=1e-4)
    outputs = classify(tmp_path, some, output="NO")
    np.testing.assert_allclose(outputs.hidden @ outputs.output_weights.T, outputs.logits, atol=1e-4)


def test_a_killed_audit_goes_on_where_it_was(tmp_path, encoders, monkeypatch):
    logits, some, out = saved(tmp_path / "net", encoders), texts(200), tmp_path / "out"
    margins = np.array([np.subtract(*logits(text)) for text in some])
    labelled(some, margins - np.median(margins)).to_csv(tmp_path / "rows.csv")
    audit, run = (
        AuditSettings([tmp_path / "rows.csv"], model=str(tmp_path / "net"), bootstrap=0),
        [],
    )

    def interrupted(items, _):
        for rows in items:
            if len(run) == 3 and len(items) > 4:
                raise KeyboardInterrupt
            run.append(rows)
            yield rows

    monkeypatch.setattr(batches, "with_progress", interrupted)
    monkeypatch.setattr(batches, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_audit(audit, out, 1)
    run_audit(audit, out, 1)
    assert sorted(np.concatenate(run)) == list(range(200)) and not (out / RESUME_FOLDER).exists()
    accuracy = fairsure.load(out).metrics.query("metric == 'accuracy'")["value"].iloc[0]
    assert accuracy == pytest.approx(100 * np.mean((margins > 0) == (margins > np.median(margins))))


@pytest.mark.parametrize(("error", "used"), [(0, "cuda"), (0.1, "cpu"), (np.nan, "cpu")])
def test_a_card_is_used_only_if_it_agrees_with_the_cpu(monkeypatch, error, used):
    class Model:
        def to(self, device):
            self.device = device

    def forward(rows):
        return {"logits": 1.0 + rows + (error if model.device == "cuda" else 0)}

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(batches, "full_float32", lambda _: torch.no_grad())
    model, lengths = Model(), np.array([3, 1, 2, 1])
    found = batches.run_in_batches(model, forward, lengths, batches.DEFAULT_RUNTIME)
    assert model.device == used and list(found["logits"]) == [1, 2, 3, 4]
    if used == "cpu":
        with pytest.raises(FairsureError, match="differ from the CPU"):
            batches.run_in_batches(model, forward, lengths, batches.Runtime("cuda"))
