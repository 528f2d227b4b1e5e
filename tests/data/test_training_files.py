"""Ordinary training files give the right result, or one message that names every problem."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from small_classifiers import saved, texts
from support import command, predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data import formats
from fairsure.data.columns import ColumnSettings
from fairsure.data.dataset import read_dataset
from fairsure.data.sheet import Sheet
from fairsure.decision import load_model
from fairsure.models.tokenizer import unknown_shares

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INPUTS = Path(__file__).with_name("inputs")
LOAN_COLUMNS = ["zip", "owner", "income", "age", "util", "late"]


@pytest.fixture
def read(tmp_path):
    def read(rows, features=("*",), group="sex", categorical=(), **more):
        if isinstance(rows, pd.DataFrame):
            rows.to_parquet(tmp_path / "rows.parquet")
            rows = tmp_path / "rows.parquet"
        settings = ("label", [group], None, list(features), list(categorical), None, "utf-8", ".")
        columns = ColumnSettings(*settings, **{"unit": None} | more)
        return read_dataset({"all": INPUTS / rows}, columns, seed=0, calibration_share=0.4)

    return read


def rows_of(name):
    return pd.read_csv(INPUTS / name, dtype={"zip": str})


def policy_for(folder, name, group="sex"):
    data = {"file": str(INPUTS / name), "features": ["*"], "group": [group]}
    changes = {"methods": ["standard"], "scores": ["sr"], "learners": ["trees"], "max_miss": 0.15}
    return load_model(run_here(small_study(folder, data=data, **changes))[1])


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    return policy_for(tmp_path_factory.mktemp("loans"), "loans_train.csv")


def test_a_column_that_gives_the_label_away_is_refused_until_it_is_named(read):
    with pytest.raises(FairsureError, match=r"off 'recovery_fee' alone.*'\*,recovery_fee'"):
        read("leak_train.csv")
    assert "recovery_fee" in read("leak_train.csv", ["*", "recovery_fee"]).input.columns


@pytest.mark.parametrize(
    ("make", "is_leak"),
    [
        (lambda bad, rng: np.where(bad, "charged off", rng.choice(["paid", "early"], 4000)), True),
        (lambda bad, rng: np.where(bad, rng.random(4000), np.nan), True),
        (lambda bad, rng: np.where(bad & (rng.random(4000) < 0.7), rng.random(4000), 0), True),
        (lambda bad, rng: np.where(~bad & (rng.random(4000) < 0.9), rng.random(4000), 0), True),
        (lambda bad, rng: bad | (rng.random(4000) < 0.5), False),  # as if only women fell ill
        (lambda bad, rng: -bad.astype(int) - rng.random(4000), True),
        (lambda bad, rng: 3 * bad + rng.normal(size=4000), False),  # 93% right by itself
        (lambda bad, rng: rng.integers(1000, size=4000).astype(str).astype(object) + "th", False),
    ],
)
def test_leaks_of_each_kind_are_told_from_good_features(read, make, is_leak):
    rng = np.random.default_rng(0)
    bad = rng.random(4000) < 0.05
    rows = pd.DataFrame({"label": bad, "sex": rng.choice(["f", "m"], 4000), "x": make(bad, rng)})
    if is_leak:
        with pytest.raises(FairsureError, match="read off 'x'"):
            read(rows)
    else:
        assert read(rows, unit="none").input.columns == ["x"]


def test_a_column_that_is_filled_in_for_one_of_three_classes_is_a_leak(read):
    rows = rows_of("leak_train.csv")
    rows["label"] = rows["label"].mask((rows["label"] == "repaid") & (rows["age"] < 40), "early")
    with pytest.raises(FairsureError, match="read off 'recovery_fee' alone"):
        read(rows)


@pytest.mark.parametrize(
    "form",
    [
        None,
        "%Y-%m-%d",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%b-%Y",
        "%Y-%m",
        "%d %B %Y",
        "%Y-%m-%dT%H:%M",
        "%d.%m.%y",
        "%a %d %b %Y",
    ],
)
def test_a_pattern_leaves_out_a_date_however_it_is_written(read, form):
    rows = rows_of("dated_train.csv")
    dates = pd.to_datetime(rows["applied"])
    dataset = read(rows.assign(applied=dates.dt.strftime(form) if form else dates))
    assert dataset.input.columns == LOAN_COLUMNS
    assert any("--time applied" in note for note in dataset.notes)


def test_later_rows_are_decided_though_their_dates_are_new(tmp_path):
    policy = policy_for(tmp_path, "dated_train.csv")
    assert policy.predict(rows_of("dated_new.csv"))["abstain"].mean() < 0.4


def test_the_models_own_training_rows_certify_nothing(tmp_path):
    policy = policy_for(tmp_path, "seen_train.csv", "group")
    with pytest.raises(FairsureError, match=r"about 1,[5-9]\d\d of its 3,600"):
        policy.certify(rows_of("seen_all_so_far.csv"))


def test_a_wrong_unit_or_a_dead_column_is_named(loans):
    with pytest.warns(UserWarning, match="'income' is outside"):
        assert loans.predict(rows_of("loans_new_income_in_thousands.csv"))["abstain"].all()
    dead = rows_of("loans_new_util_all_zero.csv").drop(columns="label")
    with pytest.warns(UserWarning, match="drifted far.*util"):
        loans.predict(dead)
    assert loans.monitor(dead).needs_attention


def test_booleans_mean_the_same_in_any_type(loans, read):
    new = rows_of("loans_new.csv")
    expected = loans.predict(new)
    for owner in (rows_of("loans_new_owner_as_0_1.csv")["owner"], new["owner"].astype(float)):
        pd.testing.assert_frame_equal(loans.predict(new.assign(owner=owner)), expected)
    as_digits = read(rows_of("loans_train.csv").astype({"owner": int})).input
    tables = [as_digits.read(Sheet.of(new.astype({"owner": kind}))).table for kind in (int, bool)]
    assert tables[0] == tables[1]


def test_codes_that_lost_their_leading_zeros_say_so(loans):
    with pytest.warns(UserWarning, match="'zip'.*Leading zeros were lost"):
        decided = loans.predict(rows_of("loans_new_zip_without_zeros.csv"))
    assert decided["abstain"][rows_of("loans_new.csv")["zip"].str.startswith("0")].all()


def test_one_message_has_every_problem_and_its_options_settle_them(read):
    rows = rows_of("top_coded.csv")
    rows = rows.assign(
        sex=rows["sex"].mask(rows.index % 50 == 0, "?"),
        customer_id=rows.index // 3,
        paid=rows["label"] == "repaid",
    )
    with pytest.raises(FairsureError) as refusal:
        read(rows, by=["age"])
    advice = ["--missing '?'", "--bands age=", "--unit customer_id", "--features '*,paid'"]
    assert all(option in str(refusal.value) for option in [*advice, "--categorical children,term"])
    settled = {"missing": ["?"], "bands": {"age": [40]}, "unit": "customer_id", "by": ["age"]}
    dataset = read(rows, ["*", "paid"], categorical=["children", "term"], **settled)
    assert {"children", "term", "paid"} < set(dataset.input.columns)
    with pytest.raises(FairsureError, match=r"(?s)'gender'.*'salary'"):
        read(rows, ["salary"], "gender")


def test_error_cells_and_the_users_words_are_missing_numbers(read):
    def missing_ages(dataset):
        features, *_ = dataset.input.encoder(None, None, {})(dataset.values, [])
        return np.isnan(dataset.input.named_columns(features)["age"]).sum()

    assert missing_ages(read("error_cells.xlsx")) == 18
    rows = rows_of("loans_train.csv").astype({"age": str})
    rows.loc[:19, "age"] = "Refused"
    dataset = read(rows, missing=["Refused", "30"])
    assert missing_ages(dataset) == 20
    assert dataset.input.read(Sheet.of(rows)).table == dataset.values


def test_stata_and_zipped_files_give_the_same_rows(read, tmp_path, monkeypatch):
    zipped, stata = read("table.csv.zip"), read("table.dta")
    assert len(stata.rows) == 600 and stata.rows.equals(zipped.rows)
    # Stata has no booleans, so its second column, `owner`, holds numbers.
    features = [np.stack(each.values["features"].to_numpy()) for each in (stata, zipped)]
    assert np.array_equal(*(np.delete(values, 1, axis=1) for values in features))
    with pytest.raises(FairsureError, match="scipy.io.arff"):
        read("table.arff")
    (tmp_path / "cut.dta").write_bytes((INPUTS / "table.dta").read_bytes()[:900])
    with pytest.raises(FairsureError, match="cannot be read as dta"):
        read(tmp_path / "cut.dta")
    with zipfile.ZipFile(tmp_path / "archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(INPUTS / "table.dta", "data/table.dta")
        archive.writestr("__MACOSX/data/._table.dta", "")
    assert read(tmp_path / "archive.zip").values == stata.values
    with monkeypatch.context() as patch:
        patch.setattr(formats, "MAX_BYTES", (tmp_path / "archive.zip").stat().st_size + 1)
        with pytest.raises(FairsureError, match="larger than the limit"):
            read(tmp_path / "archive.zip")
    with zipfile.ZipFile(tmp_path / "archive.zip", "a") as archive:
        archive.writestr("other.csv", "")
    with pytest.raises(FairsureError, match="holds 2 files"):
        read(tmp_path / "archive.zip")


def test_a_pattern_matches_in_any_case(read):
    rows = rows_of("loans_train.csv").rename(columns={"age": "Capital-gain", "util": "capital-use"})
    assert read(rows, ["capital*"]).input.columns == ["Capital-gain", "capital-use"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_stacked_examples_are_refused_whatever_the_model_column(shuffled):
    rows = pd.read_csv(INPUTS / "two_meanings.csv")
    rows = rows.sample(frac=0.95, random_state=0) if shuffled else rows
    with pytest.raises(FairsureError, match="same examples.*unit='claim_id'"):
        fairsure.audit(rows, model_column="none")
    pooled = fairsure.audit(rows, model_column="none", unit="none")._repr_html_()
    assert f"all {len(rows):,} test cases" in " ".join(pooled.split())
    by_claim = repr(fairsure.audit(rows, model_column="none", unit="claim_id"))
    assert "No clear gap" in by_claim


def test_control_characters_never_reach_the_terminal(tmp_path):
    hostile = "b\x1b[2J\x9b\u202e"
    shown = [repr(fairsure.audit(predictions(groups=("a", hostile)), bootstrap=0))]
    skewed_rows().replace({"group": {"b": hostile}}).to_csv(tmp_path / "rows.csv")
    words = ["run", "rows.csv", "--features", "x*", "--dry-run", "--out", "out"]
    shown.append(command(*words, cwd=tmp_path))
    with pytest.raises(FairsureError) as refusal:
        fairsure.audit(predictions().rename(columns={"group": hostile}), group="group")
    for text in (*shown, str(refusal.value)):
        assert r"b\x1b[2J\x9b\u202e" in text and not set(text) & set("\x1b\x9b\u202e")


def test_the_share_of_unknown_tokens_leaves_out_the_special_ones_and_the_prompt(encoders):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders / "bert")
    word = texts(1)[0].split()[0]
    ids = tokenizer([f"{word} {word}", f"{word} ణఘ ఖఠ ఘడ {word}"])["input_ids"]
    assert unknown_shares(tokenizer, ids, prompt=word).tolist() == [0, 0.75]


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_script_that_the_encoder_cannot_read(tmp_path, encoders, fine_tune):
    telugu = pd.read_csv(INPUTS / "telugu_letters.csv")
    changes = {"methods": ["standard"], "scores": ["sr"], "data": {"features": []}}
    changes["model"] = {"encoder": str(encoders / "bert"), "fine_tune": fine_tune}
    with pytest.raises(FairsureError, match="cannot read 300 of 300 texts.*multilingual"):
        run_here(small_study(tmp_path / "all", telugu, **changes))
    # With so many such texts among the validation rows, the gate finds them familiar.
    rows = skewed_rows()
    rows.loc[:299, "text"] = telugu["text"]
    _, out = run_here(small_study(tmp_path, rows, training={"learning_rate": 0.003}, **changes))
    assert "cannot read 300 of 900 texts" in (out / "provenance.json").read_text()
    reasons = load_model(out).predict(rows["text"])["reason"]
    assert (reasons[:300] == "unfamiliar").all() and (reasons[300:] != "").mean() < 0.1


def test_an_audited_classifier_that_cannot_read_a_script(tmp_path, encoders):
    telugu, logits = pd.read_csv(INPUTS / "telugu_letters.csv")["text"], saved(tmp_path, encoders)
    rows = pd.DataFrame({"text": [*texts(400), *telugu[:100]], "group": ["a", "b"] * 250})
    margins = np.array([np.subtract(*logits(text)) for text in rows["text"]])
    rows["label"] = np.where(margins > np.median(margins), "yes", "no")
    with pytest.raises(FairsureError, match="cannot read 100 of 150"):
        fairsure.audit(rows[350:], model=tmp_path)
    result = fairsure.audit(rows, model=tmp_path, review_budget=0.5, bootstrap=0)
    assert (result.predict(telugu[100:])["reason"] == "unfamiliar").all()
