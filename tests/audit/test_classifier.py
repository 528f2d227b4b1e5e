"""`audit --model`, against transformers' own forward pass."""

import shutil

import numpy as np
import pytest
from small_classifiers import WORDS, saved, texts
from support import run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.models.classifier import classify
from fairsure.results.gather import select


# The tokenizer ends each text with token 2, which some causal models also pad with.
@pytest.mark.parametrize(
    ("kind", "padding"), [("bert", 1), ("distilbert", 1), ("gpt2", None), ("gpt2", 2)]
)
def test_logits_are_the_models_and_hidden_states_feed_its_last_layer(
    tmp_path, encoders, kind, padding
):
    expected, some = (
        saved(tmp_path, encoders, kind, pad_token_id=padding),
        [*texts(20), " ".join(WORDS * 30)],
    )
    found = classify(tmp_path, some)
    logits, hidden, weights = found.logits, found.hidden, found.output_weights
    assert list(found.unreadable) == [False] * 20 + [True]
    np.testing.assert_allclose(logits, [expected(text) for text in some], atol=1e-4)
    np.testing.assert_allclose(hidden @ weights.T, logits, atol=1e-4)  # a new bias is 0


@pytest.mark.filterwarnings("ignore")
def test_a_classifier_is_audited_and_its_policy_reads_texts(tmp_path, encoders):
    expected = saved(tmp_path / "net", encoders)
    rows = skewed_rows(600).assign(text=texts(600))
    margins = np.array([np.subtract(*expected(text)) for text in rows.text])
    rows["label"] = np.where(margins > np.quantile(margins, 0.5), "yes", "no")
    result = fairsure.audit(rows, model=tmp_path / "net", review_budget=0.3, bootstrap=0)
    right = ((margins > 0) == (rows.label == "yes"))[rows.split == "test"]
    found = select(result.metrics, eval_split="imbalanced", metric="accuracy")["value"].item()
    assert found == pytest.approx(100 * right.mean())
    assert {"md", "ddu", "huq", "deepfool"} <= set(result.metrics["score"])
    decided = result.predict(rows.text[rows.split == "test"])
    assert (~decided.abstain).sum() == result.decision.test.overall.accepted
    with pytest.raises(FairsureError, match="classes="):
        fairsure.audit(rows.replace({"yes": "good"}), model=tmp_path / "net")
    shutil.copytree(encoders / "bert", tmp_path / "bare")
    with pytest.raises(FairsureError, match="no trained classifier"):
        fairsure.audit(rows, model=tmp_path / "bare", classes="no,yes")


def test_run_says_that_it_discards_a_head(tmp_path, encoders):
    saved(tmp_path / "net", encoders)
    study = small_study(tmp_path, data={"features": []}, model={"encoder": str(tmp_path / "net")})
    _, out = run_here(study, only=["prepare", "encode"])
    assert "head is discarded" in next(out.glob("cache/encode/*/record.json")).read_text()


@pytest.mark.filterwarnings("ignore")
def test_a_text_beyond_the_classifiers_limit_goes_to_review_inside_the_certificate(
    tmp_path, encoders
):
    expected = saved(tmp_path / "net", encoders)
    rows = skewed_rows(1000).assign(text=texts(1000))
    rows["label"] = np.where([np.subtract(*expected(text)) > 0 for text in rows.text], "yes", "no")
    rows.loc[::7, "text"] = " ".join(WORDS * 3)
    result = fairsure.audit(rows, model=tmp_path / "net", review_budget=0.4, bootstrap=0)
    test = rows[rows.split == "test"]
    decided = result.predict(test)
    assert list(decided["reason"] == "too long") == list(test.index % 7 == 0)
    assert (~decided.abstain).sum() == result.decision.test.overall.accepted
    tight = fairsure.audit(
        rows, model=tmp_path / "net", review_budget=0.1, unit="none", bootstrap=0
    )
    assert tight.decision.state == "unmet"
    cut = fairsure.audit(
        rows, model=tmp_path / "net", review_budget=0.1, max_tokens=64, bootstrap=0
    )
    assert cut.decision.state == "met" and "too long" not in set(cut.predict(test)["reason"])


@pytest.mark.filterwarnings("ignore")
def test_named_classes_are_matched_to_numbers_by_meaning_or_not_at_all(tmp_path, encoders):
    expected = saved(tmp_path / "net", encoders)  # its first output is YES
    rows = skewed_rows(300).assign(text=texts(300)).drop(columns="split")
    rows["label"] = [int(np.subtract(*expected(text)) > 0) for text in rows.text]
    metrics = fairsure.audit(rows, model=tmp_path / "net", bootstrap=0).metrics
    assert set(select(metrics, metric="accuracy")["value"]) == {100}
    config = tmp_path / "net/config.json"
    config.write_text(config.read_text().replace("YES", "cat").replace("NO", "dog"))
    with pytest.raises(FairsureError, match="classes="):
        fairsure.audit(rows, model=tmp_path / "net")
