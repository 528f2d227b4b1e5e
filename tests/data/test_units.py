"""Rows that are not independent, from the split to the intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import predictions, skewed_rows

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data.copies import find_copies, find_copies_by_output
from fairsure.data.dataset import read_dataset
from fairsure.metrics.units import share_of_all
from fairsure.results.gather import select
from fairsure.study.config.schema import DataConfig, column_settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read(folder, rows, calibration=0.4, **data):
    rows.to_csv(folder / "rows.csv", index=False)
    settings = DataConfig(file=folder / "rows.csv", **{"features": ["*"]} | data)
    return read_dataset(settings.paths, column_settings(settings), 0, calibration)


def table(size=900):
    return skewed_rows(size).drop(columns=["split", "text"])


def test_a_unit_stays_in_one_split_and_is_no_feature(tmp_path):
    rows = table().assign(patient_id=np.arange(900) % 150)
    found = read(tmp_path, rows, unit="patient_id")
    assert found.rows.groupby(rows["patient_id"])["split"].nunique().max() == 1
    assert found.rows["split"].nunique() == 4 and found.counted_by == "patient_id"
    assert [column.name for column in found.input.features] == ["x0", "x1", "x2"]
    with pytest.raises(FairsureError, match="150 values of the unit 'patient_id' are in more than"):
        read(tmp_path, rows.assign(split=["train"] * 600 + ["test"] * 300), unit="patient_id")
    with pytest.raises(FairsureError, match="too few to split the rows by"):
        read(tmp_path, rows, unit="x2")


@pytest.mark.parametrize(
    ("name", "values", "is_ambiguous"),
    [
        ("patient_id", 150, True),
        ("Customer", 30, True),
        ("templateId", 150, True),
        ("patient_id", 900, False),
        ("region_id", 25, False),
        ("paid", 150, False),
    ],
)
def test_a_column_like_a_persons_id_makes_a_goal_ambiguous(name, values, is_ambiguous, tmp_path):
    rows = table().assign(**{name: np.arange(900) % values})
    read(tmp_path, rows, calibration=0)
    read(tmp_path, rows, unit="none")
    if is_ambiguous:
        with pytest.raises(FairsureError, match=f"--unit {name} or --unit none"):
            read(tmp_path, rows)
    else:
        assert read(tmp_path, rows).counted_by is None


def test_oversampled_rows_are_one_unit_and_a_calibration_copy_joins_its_original(tmp_path):
    rows = pd.concat([table(200)] * 4, ignore_index=True)
    found = read(tmp_path, rows)
    assert found.rows.groupby(rows.index % 200)["split"].nunique().max() == 1
    assert "600 of 800 rows are copies" in found.notes[0] and not found.repeated_calibration_rows
    given = pd.concat([table(400), table(400)[:100]]).assign(
        split=["train"] * 200 + ["test"] * 100 + ["calibration"] * 200
    )
    assert (read(tmp_path, given).rows["split"] == "calibration").sum() == 100


def test_tied_outputs_are_no_copies_beside_real_ones():
    frame = predictions(6000)
    outputs = frame.filter(like="logit").to_numpy(copy=True)
    outputs[::3] = 0  # a default
    assert find_copies_by_output(outputs, frame) is None
    assert find_copies_by_output(outputs.round(), frame) is None
    twice = np.r_[np.arange(6000), np.arange(1, 6000, 3)]
    assert len(set(find_copies_by_output(outputs[twice], frame.iloc[twice]))) == 6000


def test_oversampling_is_found_behind_many_plain_columns_and_beside_natural_twins():
    rng = np.random.default_rng(0)
    inputs = np.hstack([np.zeros((4000, 70)), rng.geometric(0.3, size=(4000, 7))])
    rows = pd.DataFrame({"label": rng.integers(2, size=4000)})
    assert find_copies(list(inputs.T), rows) is None
    drawn = np.r_[np.arange(4000), rng.choice(np.flatnonzero(rows["label"]), 3000)]
    assert len(set(find_copies(list(inputs[drawn].T), rows.iloc[drawn]))) == pytest.approx(
        4000, abs=100
    )


@pytest.mark.parametrize("kind", [dict, list])
def test_the_estimator_takes_records_and_token_lists(kind):
    rows = skewed_rows(1500)
    X = [kind(dict.fromkeys(text.split(), 1)) for text in rows["text"]]
    first = DictVectorizer() if kind is dict else CountVectorizer(analyzer=list)
    model = fairsure.SelectiveClassifier(make_pipeline(first, LogisticRegression()), max_miss=0.3)
    assert model.set_params(random_state=0).fit(X, rows.label, rows.group).decision_.is_certified


def test_a_group_of_few_units_is_too_small_to_certify():
    frame = predictions(4400).assign(patient=np.r_[np.arange(4000), 4000 + np.arange(400) // 50])
    frame.loc[4000:, "group"] = "c"
    decision = fairsure.audit(frame, max_miss=0.15, unit="patient", bootstrap=0).decision
    assert decision.state == "met" and "c" in decision.certificate.not_covered


def test_repeats_that_chance_explains_are_no_copies():
    rng, rows = np.random.default_rng(0), skewed_rows(3000).rename(columns={"group": "group:g"})
    assert find_copies([rows["text"].to_numpy()], rows) is None  # of a few common words
    assert find_copies(list(rng.integers(4, size=(5, 3000))), rows) is None
    leaves = rng.random(200)[rng.integers(200, size=3000)]  # fine numbers, with mixed labels
    assert find_copies([leaves], rows) is None
    for words in ([f"w{n} " for n in range(500)], [chr(0x4E00 + n) for n in range(500)]):
        texts = np.array(["".join(rng.choice(words, 6)) for _ in range(1000)], object)
        assert len(set(find_copies([np.tile(texts, 3)], rows))) == 1000


@pytest.mark.parametrize("written", ["%Y-%m-%d %H:%M", "%Y%m%d%H"])
def test_the_latest_rows_are_held_out(written, tmp_path):
    times = pd.Series(pd.date_range("2020-01-01", periods=900, freq="h")).sample(
        frac=1, random_state=0
    )
    rows = table().assign(seen=times.dt.strftime(written).to_numpy())
    found = read(tmp_path, rows, time="seen")
    ordered = found.rows["split"].to_numpy()[np.argsort(times.to_numpy())]
    assert list(ordered[np.r_[True, ordered[1:] != ordered[:-1]]]) == [
        "train",
        "validation",
        "calibration",
        "test",
    ]
    assert "seen" not in [column.name for column in found.input.features]
    with pytest.raises(FairsureError, match="with the year first"):
        read(tmp_path, rows.assign(seen="03/04/2024"), time="seen")


def test_time_shows_a_drift_that_a_random_split_hides():
    frame = predictions(8000).assign(day=np.arange(8000))
    frame["logit_yes"] -= 1.5 * (frame["day"] > 5500)
    assert fairsure.audit(frame, max_miss=0.05, bootstrap=0).decision.is_certified
    assert fairsure.audit(frame, max_miss=0.05, bootstrap=0, time="day").decision.is_refuted


def test_oversampling_does_not_fool_the_estimator():
    rows, later = skewed_rows(1500), skewed_rows(20_000, seed=1)
    rows = rows.sample(12_000, replace=True, random_state=0)

    def worst_miss(**units):
        forest = RandomForestClassifier(15, random_state=0)
        model = fairsure.SelectiveClassifier(forest, max_miss=0.15, random_state=0)
        decided = model.fit(rows[["x0", "x1"]], rows.label, rows.group, **units).decide(
            later[["x0", "x1"]]
        )
        missed = (decided.prediction != later.label) & ~decided.abstain
        return missed.groupby([later.label, later.group]).mean().max()

    assert worst_miss() < 0.15 and worst_miss(units="none") > 0.3


def test_the_estimator_asks_about_a_persons_id_and_takes_units():
    rows = skewed_rows(3000).assign(patient_id=np.arange(3000) // 3)
    model, X = (
        fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.3, random_state=0),
        rows[["x0", "patient_id"]],
    )
    with pytest.raises(FairsureError, match=r"units=X\['patient_id'\]"):
        model.fit(X, rows.label, rows.group)
    decision = model.fit(X, rows.label, rows.group, units=X["patient_id"]).decision_
    assert (decision.certificate.calibration_rows, decision.certificate.calibration_units) == (
        750,
        250,
    )


def test_copies_give_the_intervals_of_their_originals():
    frame = predictions(500)
    once, often = (fairsure.audit(pd.concat([frame] * n), bootstrap=300).metrics for n in (1, 9))
    for metric in ("accuracy", "tpr", "precision", "abstained_at_80", "fairness", "aurc"):
        widths = [
            select(found, metric=metric, eval_split="imbalanced").eval("high - low").dropna()
            for found in (once, often)
        ]
        assert len(widths[0]) and widths[1].to_numpy() == pytest.approx(
            widths[0].to_numpy(), rel=0.25
        )


def test_an_interval_over_units_covers_the_true_share():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        units = np.repeat(np.arange(80), rng.integers(1, 15, 80))
        hits = rng.random(len(units)) < rng.beta(0.4, 1.6, 80)[units]
        ends = (share_of_all(hits, given).interval() for given in (units, None))
        covered.append([low <= 20 <= high for low, high in ends])
    by_unit, by_row = np.mean(covered, axis=0)
    assert 0.92 < by_unit < 0.99 and by_row < 0.8
