"""Prediction files as other tools write them: the right figure, or a refusal that settles it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from support import predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.results.gather import select

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = Path(__file__).parent / "inputs"
PYCARET = {"label": "truth", "prediction": "prediction_label"}

# The file, the options, and its accuracy, largest gap and calibration error, as far as known.
RIGHT = [
    ("own_decisions_ignored.csv", {"probability": "p1", "prediction": "predict"}, [78.5, 5.99]),
    ("data_column_named_model.csv", {"model_column": "none"}, [81.75, 5.99]),
    ("confidence_is_positive_probability.csv", {"probability": "confidence"}, [None, None, 5.22]),
    (
        "score_of_predicted_class.csv",
        PYCARET | {"confidence_column": "prediction_score"},
        [78, 7.22],
    ),
    ("column_names_the_other_class.csv", {"probability": ".pred_no"}, [75, 18.78]),
    ("probabilities_named_logit.csv", {"probability": "logit_{class}"}, [None, None, 6.81]),
    ("worse_than_chance.csv", {"worse_than_chance": True}, [20.5]),
    ("token_probabilities.csv", {"probability": "prob_yes", "renormalise": True}, [74, 8.24]),
    ("token_probabilities.csv", {"renormalise": True}, [74, 8.24]),
    ("age_in_years.csv", {"group": "age", "bands": "age=35,50"}, [78.38, 5.1]),
    ("threshold_or_scale.csv", {"probability": "risk", "threshold": 0.05}, [68, 14.22]),
    ("probability_named_prediction.csv", {"probability": "prediction"}, [81.25, 5.51]),
    ("minus_infinity_logprob.csv", {}, [76, 9.21]),
    ("nested_scores.parquet", {"probability": "probability"}, [79.5, 8.64]),
    (
        "other_class_column_names.csv",
        {"prediction": ".pred_class", "probability": ".pred_{class}"},
        [73.75, 13.67, 4.36],
    ),
    ("ending.pq", {}, [75.5, 9.52]),
    ("blank_labels.csv", {}, [74.42, 8.99]),
    ("no_group.csv", {"label": "truth"}, [73, np.nan, 6.71]),
]
REFUSED = [
    ("own_decisions_ignored.csv", {"probability": "p1"}, "other decisions.*prediction='predict'"),
    ("stacked_models.csv", {}, "several times.*model_column='model_id'"),
    ("data_column_named_model.csv", {}, "different test rows.*model_column='none'"),
    ("confidence_is_positive_probability.csv", {}, "not under 0.5.*probability='confidence'"),
    (
        "score_of_predicted_class.csv",
        {"label": "truth", "probability": "prediction_score"},
        "confidence_column='prediction_score'",
    ),
    ("probabilities_named_logit.csv", {}, "sum to 1.*probability='logit_{class}'"),
    ("worse_than_chance.csv", {}, "far below chance.*worse_than_chance=True"),
    (
        "token_probabilities.csv",
        {"probability": "prob_yes"},
        "not the complement.*renormalise=True",
    ),
    ("age_in_years.csv", {"group": "age"}, "measurement.*bands={'age': "),
    ("threshold_or_scale.csv", {"probability": "risk", "threshold": 5}, "own scale"),
    ("no_group.csv", {"label": "truth", "max_miss": 0.3}, "group='none'"),
]


def audit(rows, **options):
    return fairsure.audit(rows, bootstrap=0, stand_in=True, **options)


def values(result, metric, **where):
    where = {"eval_split": "imbalanced", "score": None, "group": None} | where
    return list(select(result.metrics, metric=metric, **where)["value"])


def figures(result):
    return [values(result, metric)[0] for metric in ("accuracy", "tpr_gap", "ece")]


@pytest.mark.parametrize(("name", "options", "expected"), RIGHT)
def test_a_file_gives_its_right_result(name, options, expected):
    result = audit(INPUTS / name, **options)
    for metric, right in zip(("accuracy", "tpr_gap", "ece"), expected, strict=False):
        if right is not None:
            assert values(result, metric) == pytest.approx([right], abs=0.0051, nan_ok=True)
    assert repr(result).split("\n\n")[1].startswith("Read “")


@pytest.mark.parametrize(("name", "options", "message"), REFUSED)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(name, options, message):
    with pytest.raises(FairsureError, match=message):
        audit(INPUTS / name, **options)


def test_stacked_models_are_found_however_they_are_stacked():
    rows = pd.read_csv(INPUTS / "stacked_models.csv")
    result = audit(rows, model_column="model_id")
    found = values(result, "accuracy") + values(result, "tpr_gap")
    assert found == pytest.approx([64.33, 61.33, 38.97, 58.09], abs=0.0051)
    bare = rows.assign(id=rows.groupby("model_id").cumcount()).drop(columns="model_id")
    side_by_side = bare.sort_values("id").drop(columns="id")
    shuffled = (own.sample(frac=1, random_state=0) for own in (rows, bare))
    for short, options in [
        (rows[:-1], {}),
        (bare[:-1], {}),
        (rows.assign(u=bare["id"]), {"unit": "u"}),
    ]:
        with pytest.raises(FairsureError, match="several times"):
            audit(short, **options)
    for stacked in (bare.drop(columns="id"), side_by_side, *shuffled):
        with pytest.raises(FairsureError, match="several times"):
            audit(stacked)
        pooled = audit(stacked, model_column="none", unit="none")
        assert values(pooled, "accuracy") == pytest.approx([62.83], abs=0.01)


@pytest.mark.parametrize("order", [["label", "group"], ["group"], ["logit_yes"]])
def test_sorted_and_balanced_rows_are_not_taken_for_stacked(order):
    rows = predictions(2000).groupby(["label", "group"]).head(100).sort_values(order)
    assert len(values(audit(rows), "accuracy")) == 1


def chances(size=600):
    rows = predictions(size)
    odds = np.exp(rows.pop("logit_yes") - rows.pop("logit_no"))
    return rows, (odds / (1 + odds)).round(4)


def records(p):
    pairs = sorted([(p, "yes"), (1 - p, "no")], reverse=True)
    return [{"label": name, "score": score} for score, name in pairs]


@pytest.mark.parametrize(
    ("shape", "suffix", "options"),
    [
        (records, "parquet", {}),
        (records, "jsonl", {}),
        (records, "csv", {}),
        (lambda p: [p, 1 - p], "feather", {"classes": "yes,no"}),
        (
            lambda p: {"type": 0, "size": 2, "indices": [1, 0], "values": [p, 1 - p]},
            "parquet",
            {"classes": "no,yes"},
        ),
    ],
)
def test_vectors_and_nested_fields_give_what_plain_columns_do(tmp_path, shape, suffix, options):
    rows, p = chances()
    plain = audit(rows.assign(prob_yes=p), review_budget=0.3)
    nested = rows.assign(
        out=p.map(shape), meta=[{"where": {"region": g}} for g in rows.pop("group")]
    )
    path = tmp_path / f"model.{suffix}"
    if suffix == "jsonl":
        nested.to_json(path, orient="records", lines=True)
    elif suffix == "csv":
        nested.assign(meta=nested["meta"].map(json.dumps)).to_csv(path, index=False)
    else:
        getattr(nested, f"to_{suffix}")(path)
    result = audit(path, probability="out", group="meta.where.region", review_budget=0.3, **options)
    assert figures(result) == pytest.approx(figures(plain))
    assert result.predict(nested)["abstain"].equals(
        plain.predict(rows.assign(prob_yes=p))["abstain"]
    )


def test_a_score_is_read_as_it_was_written():
    rows, p = chances()
    tenths = p.round(1)
    right = 100 * np.mean((tenths >= 0.7) == (rows["label"] == "yes"))
    found = audit(rows.assign(s=tenths.astype("float32")), probability="s", threshold=0.7)
    assert values(found, "accuracy") == pytest.approx([right])
    with pytest.raises(FairsureError, match="not a number"):
        audit(rows.assign(s=(1500 * p).map("{:,.0f}".format)), probability="s", threshold=750)


def test_the_checks_see_through_nesting_spelling_and_a_named_class():
    rows, p = chances()
    tokens = rows.assign(out=[{"yes": 0.6 * x, "no": 0.6 * (1 - x)} for x in p])
    decided = rows.assign(prob_yes=p, yPred=(1.0 * (p > 0.8)).mask(p.index == 3))
    for frame, options, message in [
        (tokens, {"probability": "out.yes"}, "renormalise=True"),
        (decided, {}, "prediction='yPred'"),
        (rows.assign(s=p), {"probability": "s", "positive": "no"}, "far below chance"),
    ]:
        with pytest.raises(FairsureError, match=message):
            audit(frame, **options)
    spark = rows.assign(out=[[x, 1 - x] for x in p], prediction=1.0 * (p < 0.5))
    found = audit(spark, probability="out", classes="yes,no")
    assert figures(found) == pytest.approx(figures(audit(rows.assign(prob_yes=p))))


def test_a_list_with_no_names_needs_them():
    rows, p = chances()
    with pytest.raises(FairsureError, match="in order: classes="):
        audit(rows.assign(out=p.map(lambda p: [1 - p, p])), probability="out")


def test_arrow_frames_and_streams_keep_their_column_names(tmp_path):
    rows = predictions(600)
    table = pa.table(rows)
    table = table.set_column(0, table.column_names[0], table[0].cast(pa.string_view()))
    with pa.ipc.new_stream(tmp_path / "model.arrow", table.schema) as stream:
        stream.write(table)
    plain = audit(rows, review_budget=0.3)
    for given in (table, {"model": table}, tmp_path / "model.arrow"):
        assert figures(audit(given)) == figures(plain)
    assert plain.predict(table).equals(plain.predict(rows))


def test_a_score_on_any_scale_gets_cutoffs_on_that_scale(tmp_path):
    rows, p = chances(4000)
    rows["points"], rows["age"] = 300 + 500 * p, np.resize(np.arange(20, 79), 4000)
    options = {"probability": "points", "threshold": 600, "by": "age", "bands": {"age": [50]}}
    audit(rows, max_miss=0.12, **options).save(tmp_path)
    result = fairsure.load(tmp_path)
    right = (rows["points"] >= 600) == (rows["label"] == "yes")
    assert values(result, "accuracy") == pytest.approx([100 * right.mean()])
    assert not values(result, "ece")
    decided, cutoffs = result.predict(rows), result.decision.cutoffs
    assert decided["abstain"].any() and not decided.filter(like="prob_").size
    assert decided["abstain"].equals(rows["points"].between(cutoffs.low, cutoffs.high or 599.999))
    assert {cell.group for cell in result.decision.test.cells} == {"under 50", "50 and over"}
    assert "as a score that decides “yes” from 600 up" in (tmp_path / "report.html").read_text()


def test_a_file_with_no_groups_gets_a_whole_report(tmp_path):
    audit(predictions(3000).drop(columns="group"), group="none", max_miss=0.15).save(tmp_path)
    result = fairsure.load(tmp_path)
    assert result.decision.is_certified and "fairness is not measured" in " ".join(
        repr(result).split()
    )


def test_a_study_takes_bands_and_refuses_a_measurement_without(tmp_path):
    rows = skewed_rows(600).assign(group=np.resize(np.arange(20, 79), 600))
    study = small_study(tmp_path, rows)
    with pytest.raises(FairsureError, match="--bands group="):
        run_here(study, only={"prepare"})
    study["data"]["bands"] = ["group=35,50"]
    _, out = run_here(study, only={"prepare"})
    (record,) = out.glob("cache/prepare/*/record.json")
    assert all(name in record.read_text() for name in ("under 35", "35 to under 50", "50 and over"))


def test_the_areas_are_those_of_scikit_learn(tmp_path):
    rows, p = chances(2000)
    member, yes = rows.pop("group") == "a", rows["label"] == "yes"
    score = (p + 0.1 * member).clip(0, 1).round(2)
    result = audit(rows.assign(x=member, prob_yes=score), identities="x")
    subsets = {"auc": member, "bpsn_auc": member != yes, "bnsp_auc": member == yes}
    expected = [100 * roc_auc_score(yes[own], score[own]) for own in subsets.values()]
    assert [values(result, name, group="x")[0] for name in subsets] == pytest.approx(expected)
    assert values(result, "auc") == pytest.approx([100 * roc_auc_score(yes, score)])
    for first, second in ("ab", "ba"):  # whichever is the rarer
        both = {f"prob_{first}": score, f"prob_{second}": 1 - score}
        named = pd.DataFrame({"label": np.where(yes, first, second), "x": member, **both})
        for positive, place in [(first, 1), (second, 2)]:
            found = values(audit(named, identities="x", positive=positive), "bpsn_auc", group="x")
            assert found == pytest.approx([expected[place]])
    result.save(tmp_path)
    table = pd.read_csv(tmp_path / "tables/auc.csv").set_index("Group")
    assert list(table.loc["x", ["AUC", "BPSN AUC", "BNSP AUC"]]) == pytest.approx(
        expected, abs=0.051
    )
    three = pd.read_csv(INPUTS / "other_class_column_names.csv")
    areas = [
        roc_auc_score(three["label"] == c, three[f".pred_{c}"]) for c in three["label"].unique()
    ]
    found = values(audit(three, probability=".pred_{class}"), "auc")
    assert found == pytest.approx([100 * np.mean(areas)], abs=0.01)
