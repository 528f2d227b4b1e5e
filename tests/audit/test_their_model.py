"""Predictions as people publish them, and an audit's policy on new rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from support import command, predictions

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.deployed.files import decide_file
from fairsure.metrics import rc_auc
from fairsure.results.gather import select


def scored(size=600, seed=0, classes=("no", "yes")):
    frame = predictions(size, seed, classes)
    return frame[["label", "group"]].assign(p=softmax(frame.iloc[:, 2:], axis=1)[:, 1].round(4))


def audit(rows, **options):
    return fairsure.audit(rows, **{"bootstrap": 0} | options)


def value(result, metric, score=None, **where):
    rows = select(result.metrics, eval_split="imbalanced", metric=metric, score=score, **where)
    return rows["value"].item()


def said(result):
    return " ".join(result.warnings)


def test_one_probability_gives_what_two_do():
    frame = scored()
    both = audit(frame.assign(prob_no=1 - frame.p, prob_yes=frame.p)).metrics
    for rows, options in [
        (frame.rename(columns={"p": "prob_yes"}), {}),
        (frame.assign(prob_no=1 - frame.p), {}),
        (frame, {"probability": "p"}),
        (frame.assign(q=1 - frame.p), {"probability": "q", "positive": "NO"}),
    ]:
        metrics = audit(rows, **options).metrics
        # The calibration bias is that of the positive class.
        is_compared = (both.metric != "calibration_bias") | ("positive" not in options)
        pd.testing.assert_frame_equal(metrics[is_compared], both[is_compared])


def test_a_probability_that_could_be_either_classs_is_not_guessed():
    frame = scored(classes=("cat", "dog"))
    with pytest.raises(FairsureError, match="positive='cat' or positive='dog'"):
        audit(frame, probability="p")
    assert "is lower in rows of that class" in said(
        audit(frame, probability="p", positive="cat", worse_than_chance=True)
    )
    with pytest.raises(FairsureError, match="serves two classes, but there are 3"):
        audit(scored(classes=("a", "b", "c")), probability="p")


def test_bare_predictions_give_the_confusion_rates_and_say_what_is_left_out(tmp_path):
    counts = {("a", 0, 0.0): 30, ("a", 0, 1.0): 10, ("a", 1, 0.0): 15, ("a", 1, 1.0): 45}
    counts |= {("b", 0, 0.0): 45, ("b", 0, 1.0): 5, ("b", 1, 0.0): 20, ("b", 1, 1.0): 30}
    rows = [key for key, count in counts.items() for _ in range(count)]
    pd.DataFrame(rows, columns=["race", "y", "score"]).to_csv(tmp_path / "tool.csv", index=False)
    words = "audit tool.csv --label y --prediction score --by race --max-miss 0.2 --out out"
    assert "needs a probability" in command(*words.split(), cwd=tmp_path, status=3)
    result = fairsure.load(tmp_path / "out")
    assert [value(result, "fpr", group=g, label="1") for g in "ab"] == [25, 10]
    assert [value(result, "tpr", group=g, label="1") for g in "ab"] == [75, 60]
    assert "needs a probability or a confidence" in said(result)
    assert not {"ece", "rc_auc"} & set(result.metrics["metric"])
    with pytest.raises(FairsureError, match="no policy: abstaining needs"):
        result.predict(pd.DataFrame({"score": [1]}))


def test_a_confidence_ranks_hard_predictions():
    frame = predictions(classes=("x", "y", "z"))
    chances = softmax(frame.iloc[:, 2:], axis=1)
    hard = frame[["label", "group"]].assign(
        prediction=np.array(["x", "y", "z"])[chances.argmax(axis=1)], sure=chances.max(axis=1) / 3
    )
    result, errors = audit(hard, confidence_column="sure"), hard.prediction != hard.label
    assert value(result, "accuracy") == pytest.approx(100 - 100 * errors.mean())
    assert value(result, "rc_auc", "sr") == pytest.approx(rc_auc(errors, -hard.sure))
    assert set(result.metrics["score"].dropna()) == {"sr"}


def test_a_files_own_predictions_decide():
    frame = scored().rename(columns={"p": "prob_yes"})
    frame["prediction"] = np.where(frame.prob_yes > 0.97, "yes", "no")
    result, errors = audit(frame), frame.prediction != frame.label
    assert value(result, "accuracy") == pytest.approx(100 - 100 * errors.mean())
    doubt = np.where(frame.prediction == "yes", 1 - frame.prob_yes, frame.prob_yes).round(9)
    assert value(result, "rc_auc", "sr") == pytest.approx(rc_auc(errors, doubt))
    assert "The column 'prediction' decides" in said(result)
    with pytest.raises(FairsureError, match="holds 7, but the classes are no, yes"):
        audit(frame.assign(prediction=7))


@pytest.mark.parametrize("seeds", [1, 2])
def test_class_names_do_not_settle_ties(seeds):
    frame, found = scored(), []
    frame["p"] = frame.p.round(1)
    if seeds == 2:  # only their mean is tied
        frame = pd.concat(
            frame.assign(seed=s, p=frame.p.where(frame.p != 0.5, p))
            for s, p in enumerate((0.3, 0.7))
        )
    for low, high in (("a", "z"), ("z", "a")):
        named = frame.assign(label=frame.label.map({"no": low, "yes": high}))
        result = audit(named, probability="p", positive=high)
        found.append(
            value(result, "fpr", "ensemble" if seeds == 2 else None, group="a", label=high)
        )
    assert found[0] == found[1]
    assert seeds == 2 or f"{(frame.p == 0.5).sum()} of 600 rows are tied" in said(result)


def test_seeds_are_paired_by_id():
    frame = predictions().assign(id=lambda f: "row" + f.index.astype(str))
    # Shuffled within each cell, so that labels and groups cannot give the disorder away.
    order = frame.groupby(["label", "group"])["id"].transform(lambda ids: ids.to_numpy()[::-1])
    shuffled = frame.set_index("id").loc[order].reset_index()
    result = audit(pd.concat([frame.assign(seed=1), shuffled.assign(seed=2)]))
    assert value(result, "accuracy", "ensemble") == value(result, "accuracy", seed=1)
    for ids in (["new", *shuffled.id[1:]], shuffled.id + "b"):
        others = shuffled.assign(seed=2, id=ids)
        assert "not paired" in said(audit(pd.concat([frame.assign(seed=1), others])))
    with pytest.raises(FairsureError, match="unit='id' or unit='none'"):
        audit(pd.concat([frame] * 3), max_miss=0.2)


def test_no_calibration_or_test_row_changes_which_policies_are_tried():
    frame = scored(3000).assign(split=np.resize(["dev", "calibration", "test"], 3000))
    frame = frame.assign(prob_1=frame.p**3, prediction=np.where(frame.p**3 > 0.5, "yes", "no"))
    plain = audit(frame, max_miss=0.1).decision
    frame.loc[frame.drop_duplicates("split").query("split != 'dev'").index, "prob_1"] = 0.5
    assert audit(frame, max_miss=0.1).decision.comparison.estimates == plain.estimates
    assert plain.estimates and not plain.pooled


def test_bands_and_equal_columns_of_a_frame_are_read():
    frame = scored().assign(group=pd.cut(np.arange(600), 2))[["label", "group", "p", "label"]]
    assert audit(frame, probability="p").metrics["group"].nunique() == 2


def test_every_format_and_spelling_gives_one_result(tmp_path):
    frame = scored(classes=(0, 1)).rename(columns={"p": "prob_1"}).assign(group=[1, 2] * 300)
    expected = audit({"m": frame}).metrics
    floats = frame.astype({"label": float})
    mixed = frame.assign(group=["1", "2", "1.0", "2"] * 150, label=floats.label)
    writers = {
        "m.csv": lambda p: floats.to_csv(p, index=False),
        "m.parquet": floats.to_parquet,
        "m.data": lambda p: mixed.to_csv(p, index=False),
        "m.tsv": lambda p: floats.to_csv(p, index=False, sep=";", decimal=","),
        "m.json": lambda p: floats.to_json(p, orient="records"),
        "m.dat": lambda p: frame[["label", "group", "prob_1", "group"]].to_csv(p, index=False),
    }
    for name, write in writers.items():
        write(tmp_path / name)
        pd.testing.assert_frame_equal(audit(tmp_path / name).metrics, expected, obj=name)


def test_many_rounded_probabilities_are_read_but_a_missing_class_is_not():
    rng = np.random.default_rng(0)
    chances = pd.DataFrame(rng.dirichlet(np.ones(28), 2000).round(2)).add_prefix("prob_")
    chances.iloc[0] = [0.04] * 28  # 1/28, rounded
    frame = chances.assign(label=rng.integers(27, size=2000), group=["a", "b"] * 1000)
    assert value(audit(frame), "accuracy") < 10
    with pytest.raises(FairsureError, match="Is a class missing"):
        audit(frame.drop(columns="prob_27"))


def test_a_huge_hidden_value_is_named():
    with pytest.raises(FairsureError, match=r"'hidden_0'.*beyond"):
        audit(predictions().assign(hidden_0=1e39))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["probability", "own predictions", "own score"])
def test_an_audits_policy_gives_new_rows_what_it_reported(tmp_path, kind):
    frame = scored(4000).assign(
        split=np.resize(["dev", "calibration", "test", "calib", "test"], 4000)
    )
    frame["p"], options = frame.p.round(2) ** 2, {"probability": "p"}
    frame["prediction"] = np.where(frame.p > (0.5 if kind == "probability" else 0.3), "yes", "no")
    if kind == "own score":
        frame, options = frame.assign(uncertainty_mine=-abs(frame.p - 0.3)), {}
    result = audit(frame, max_miss=0.08, **options)
    assert result.decision.state == "met" and not list(tmp_path.iterdir())
    result.save(tmp_path / "audit")
    test = frame[frame.split == "test"]
    test.to_csv(tmp_path / "new.csv", index=False)
    policy = load_model(tmp_path / "audit")
    decide_file(policy, tmp_path / "new.csv", tmp_path / "out.csv")
    written, overall = pd.read_csv(tmp_path / "out.csv"), result.decision.test.overall
    assert (~written.abstain).sum() == overall.accepted < len(test)
    assert (
        ~written.abstain & (written.prediction != written.label)
    ).sum() == overall.accepted_errors
    assert written.model_prediction.tolist() == test.prediction.tolist()
    assert result.predict(test).abstain.tolist() == written.abstain.tolist()
    assert not policy.monitor(tmp_path / "new.csv").broken
    test.assign(label=test.label[::-1].to_numpy()).to_csv(tmp_path / "new.csv", index=False)
    assert policy.monitor(tmp_path / "new.csv").broken
    with pytest.raises(FairsureError, match="another model"):
        result.predict(test.assign(model="other"))


@pytest.mark.filterwarnings("ignore")
def test_predict_passes_columns_on_unchanged(tmp_path):
    audit(scored(2000), probability="p", review_budget=0.2).save(tmp_path / "audit")
    policy, long = load_model(tmp_path / "audit"), list(range(2000))
    rows = [{"p": 0.1, "n": 2**60 + 1, "list": long}, {"p": 0.9, "n": None, "list": []}]
    (tmp_path / "new.json").write_text(json.dumps(rows))
    decide_file(policy, tmp_path / "new.json", tmp_path / "a.csv")
    written = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False)
    assert written.n.tolist() == [str(2**60 + 1), ""] and json.loads(written.list[0]) == long
    (tmp_path / "new.csv").write_text("p,code,\n0.10,007,kept\n")
    decide_file(policy, tmp_path / "new.csv", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text().splitlines()[1].startswith("0.10,007,kept,no,")
