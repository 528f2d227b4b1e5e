import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from support import command, metrics_of, predictions, run_here, skewed_rows, small_study

from fairsure.auditing.run import read_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.decision.goals import Goals
from fairsure.decision.record import decision_of
from fairsure.metrics import fairness, rc_auc
from fairsure.store.files import read_meta, read_vectors
from fairsure.uncertainty import Mahalanobis


def audit(folder, frame, target=None):
    frame.to_csv(folder / "model.csv", index=False)
    settings = AuditSettings(
        [folder / "model.csv"], goals=Goals.of(target_risk=target), stand_in=True
    )
    return read_audit(settings).results()


def value(results, **where):
    return results.where("metrics", eval_split="imbalanced", **where)["value"].item()


def as_probabilities(frame):
    chances = softmax(frame.filter(like="logit_").to_numpy(), axis=1)
    return frame[["label", "group"]].assign(prob_yes=chances[:, 1], prob_no=chances[:, 0])


def notes(results):
    return " ".join(note.text for note in results.notes)


def test_logits_and_probabilities_give_the_librarys_numbers(tmp_path):
    frame = predictions()
    predicted = np.where(frame.logit_yes > frame.logit_no, "yes", "no")
    for given in (frame, as_probabilities(frame)):
        results = audit(
            tmp_path, given.assign(uncertainty_Mine=-abs(frame.logit_yes - frame.logit_no))
        )
        assert value(results, metric="fairness") == pytest.approx(
            fairness(frame.label, predicted, groups=frame.group)
        )
        area = rc_auc(predicted != frame.label, -abs(frame.logit_yes - frame.logit_no))
        assert value(results, metric="rc_auc", score="sr") == pytest.approx(area)
        assert value(results, metric="rc_auc", score="Mine") == pytest.approx(area)
    assert "needs logits, not probabilities: Energy" in notes(results)


def test_class_columns_match_their_labels_in_any_case(tmp_path):
    frame = predictions(classes=("not sure", "yes"))
    shouting = frame.rename(columns=lambda name: name.upper().replace(" ", "_"))
    pd.testing.assert_frame_equal(
        audit(tmp_path, shouting)["metrics"], audit(tmp_path, frame)["metrics"]
    )


def test_fitted_scores_need_separate_rows(tmp_path):
    frame = predictions().assign(hidden_0=lambda f: f.logit_no, hidden_1=lambda f: f.logit_yes)
    results = audit(tmp_path, frame)
    assert results.where("metrics", score=["md", "huq", "pnorm"]).empty
    assert "fitted on separate rows, and none has the split train: MD" in notes(results)
    frame["split"] = np.repeat(["train", "dev", "test", "ood_far"], 150)
    frame.loc[450:, ["label", "group", "hidden_0"]] = None, None, 50.0
    results, train, test = audit(tmp_path, frame), frame[:150], frame[300:450]
    distance = (
        Mahalanobis()
        .fit(train.filter(like="hidden"), train.label)
        .score(test.filter(like="hidden"))
    )
    errors = (test.logit_yes > test.logit_no) != (test.label == "yes")
    assert value(results, metric="rc_auc", score="md") == pytest.approx(rc_auc(errors, distance))
    assert value(results, metric="roc_auc", score="md", ood_set="far") == 100
    assert value(results, metric="rc_auc", score="huq") > 0


def test_models_are_paired_and_a_tie_is_a_tie(tmp_path):
    base = predictions()
    models = {"Standard": base, "same": base, "worse": base.assign(logit_yes=base.logit_yes - 2)}
    results = audit(tmp_path, pd.concat(frame.assign(model=name) for name, frame in models.items()))
    gaps = results.where(
        "metrics", metric="accuracy_vs_standard", eval_split="imbalanced"
    ).set_index("debiasing")
    assert -1 < gaps.loc["same", "low"] < 0 < gaps.loc["same", "high"] < 1  # unpaired, ±3
    assert gaps.loc["worse", "high"] < 0
    own = results.where(
        "metrics", metric="accuracy", debiasing="same", eval_split="imbalanced"
    ).iloc[0]
    assert own.high - own.low == pytest.approx(
        2 * 1.96 * np.sqrt(own.value * (100 - own.value) / 600), rel=0.15
    )
    shuffled = pd.concat([base.assign(model="Standard"), base[::-1].assign(model="other")])
    assert audit(tmp_path, shuffled).where("metrics", metric="accuracy_vs_standard").empty


def test_a_target_holds_rows_out_of_the_test_set(tmp_path):
    results = audit(tmp_path, predictions(6000), target=0.05)
    decision = json.loads(results["decisions"]["decision"].item())
    assert (
        decision["state"],
        decision["calibration_rows"],
        decision["test"]["groups"][0]["rows"],
    ) == (
        "met",
        2100,
        2400,
    )
    assert "held out at random" in notes(results)


def decision_in(results):
    return decision_of(results, "generated_audit")


def test_test_rows_that_refute_the_guarantee_are_said_to(tmp_path):
    frame = predictions(6000).assign(split=np.repeat(["dev", "calibration", "test"], 2000))
    assert not decision_in(audit(tmp_path, frame, target=0.05)).reasons_for_distrust()
    frame.loc[4000:, "label"] = np.resize(["no", "no", "yes"], 2000)
    assert (
        "Do not rely on the guarantee"
        in decision_in(audit(tmp_path, frame, target=0.05)).reasons_for_distrust()[0]
    )


def test_seeds_with_different_splits_form_no_ensemble_and_get_no_guarantee(tmp_path):
    folds = [["train", "test", "dev"], ["test", "train", "dev"]]
    frame = pd.concat(
        predictions(seed=s).assign(seed=s, split=np.resize(folds[s], 600)) for s in (0, 1)
    )
    assert audit(tmp_path, frame).where("metrics", score="ensemble").empty
    with pytest.raises(FairsureError, match="same splits"):
        audit(tmp_path, frame, target=0.1)


def test_rounded_probabilities_keep_their_ties(tmp_path):
    votes = np.random.default_rng(0).multinomial(10, [0.6, 0.2, 0.2], 600)
    frame = predictions(classes=list("abc"))[["label", "group"]]
    frame[["prob_a", "prob_b", "prob_c"]] = votes / 10
    errors = np.array(list("abc"))[votes.argmax(axis=1)] != frame.label
    assert value(audit(tmp_path, frame), metric="rc_auc", score="sr") == pytest.approx(
        rc_auc(errors, -votes.max(axis=1)), rel=1e-12
    )


def test_a_method_with_one_collapsed_seed_is_not_recommended(tmp_path):
    base = predictions().assign(split=np.resize(["dev", "dev", "test"], 600))
    perfect = base.assign(logit_yes=99.0 * (base.label == "yes") - 50)
    runs = [
        base.assign(model="plain", seed=0),
        perfect.assign(model="lucky", seed=0),
        base.assign(logit_yes=99.0, model="lucky", seed=1),
    ]
    assert decision_in(audit(tmp_path, pd.concat(runs))).debiasing == "plain"


def test_an_audit_of_a_studys_outputs_gives_the_studys_numbers(tmp_path):
    skewed_rows(80).assign(x0=9.0).to_csv(tmp_path / "far.csv")
    changes = {"methods": ["btj"], "seeds": [1, 2], "scores": ["sr", "md", "ensemble"]}
    _, out = run_here(
        small_study(
            tmp_path,
            **changes,
            eval_splits=["imbalanced"],
            data={"ood": [str(tmp_path / "far.csv")]},
        )
    )
    parts = []
    for path in sorted(out.glob("cache/predict/*/*/*.parquet")):
        logits, hidden = (read_vectors(path, name).astype(float) for name in ("logits", "hidden"))
        columns = {"logit_no": logits[:, 0], "logit_yes": logits[:, 1]}
        columns |= {f"hidden_{i}": column for i, column in enumerate(hidden.T)}
        part = pd.read_parquet(path).filter(["label", "group"]).join(pd.DataFrame(columns))
        seed = read_meta(path)["produced_by"]["seed"]
        parts.append(part.assign(split=path.stem.replace("ood", "ood_far"), seed=seed))
    keys = ["seed", "score", "ood_set", "group", "label", "metric"]
    audited = audit(tmp_path, pd.concat(parts)).where("metrics", eval_split="imbalanced")
    both = metrics_of(out).merge(audited, "left", on=keys)
    assert len(both.query("score == 'ensemble' and metric == 'roc_auc'")) == 2
    np.testing.assert_allclose(both["value_x"], both["value_y"], rtol=1e-6)


def test_a_stray_logit_column_is_questioned(tmp_path):
    assert "predicts margin, which is never a label" in notes(
        audit(tmp_path, predictions().assign(logit_margin=2.0))
    )


def spoiled(frame, column, value):
    frame = frame.astype(object)
    frame.loc[[3, 7], column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (spoiled(predictions(), "logit_no", np.nan), "'logit_no': NaN.* in 2 rows, such as row 5"),
        (
            spoiled(predictions(), "label", "maybe"),
            "'label': a label with no column in 2 rows, such as row 5",
        ),
        (
            spoiled(as_probabilities(predictions()), ["prob_no", "prob_yes"], 0.3),
            "do not sum to 1 in 2 rows, such as row 5",
        ),
        (spoiled(as_probabilities(predictions()), "prob_no", 55), "outside 0 to 1"),
        (predictions()[["label", "group"]], "needs a prob_<class> or logit_<class> column"),
        (predictions().assign(group=lambda f: f.label), "No class has rows of two groups"),
    ],
)
def test_bad_predictions_are_refused(frame, message, tmp_path):
    with pytest.raises(FairsureError, match=message):
        audit(tmp_path, frame)


def test_the_command_loads_no_torch_and_shows_no_traceback(tmp_path):
    pd.concat(predictions(seed=s).assign(seed=s) for s in (1, 2)).to_parquet(
        tmp_path / "my model.parquet"
    )
    output = command(
        "audit",
        "my model.parquet",
        "--out",
        "my audit",
        cwd=tmp_path,
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert " numpy\n" in output and " torch\n" not in output
    assert set(metrics_of(tmp_path / "my audit").query("score == 'ensemble'")["debiasing"]) == {
        "my model"
    }
    output = command(
        "audit", "my model.parquet", "--group", "grup", "--out", "x", cwd=tmp_path, ok=False
    )
    assert (
        "Did you mean 'group'" in output
        and "Traceback" not in output
        and not (tmp_path / "x").exists()
    )
