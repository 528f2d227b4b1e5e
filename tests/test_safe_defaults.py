"""Under the defaults, nothing is wrong, lost or leaked."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import command, contents, predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.auditing.run import run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.data.columns import ColumnSettings
from fairsure.data.dataset import read_dataset
from fairsure.data.inputs.unfit import identifies_rows
from fairsure.data.sheet import Sheet
from fairsure.decision import load_model
from fairsure.decision.deployed.certificate_status import reasons_for_no_certificate
from fairsure.decision.deployed.files import decide_file
from fairsure.results.gather import select
from fairsure.store.migrations.records import upgrade_records
from fairsure.store.scratch import scratch_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXT = {"data": {"features": []}, "methods": ["standard"], "scores": ["sr"]}


def value(result, metric):
    found = select(result.metrics, metric=metric, eval_split="imbalanced", attribute=None)
    return found["value"].item()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_predict_replaces_only_a_file_that_is_as_it_wrote_it(ending, tmp_path):
    policy = fairsure.audit(predictions(3000), max_miss=0.2, bootstrap=0)._policy
    new, out = tmp_path / "new.csv", tmp_path / f"decisions.{ending}"
    predictions(200).assign(note="").to_csv(new, index=False)
    for _ in range(2):
        decide_file(policy, new, out)
    edited = getattr(pd, f"read_{ending}")(out).assign(note="checked")
    getattr(edited, f"to_{ending}")(out, index=False)
    before = out.read_bytes()
    with pytest.raises(FairsureError, match="is in the way.*--force"):
        decide_file(policy, new, out)
    assert out.read_bytes() == before
    decide_file(policy, new, out, force=True)
    assert out.read_bytes() != before


@pytest.mark.parametrize("goal", [0.0001, None])
def test_a_certified_model_is_never_replaced_by_an_uncertified_one(goal, tmp_path):
    study = small_study(tmp_path, skewed_rows(3000), methods=["btj"], max_miss=0.3)
    _, out = run_here(study)
    before = contents(out / "model")
    assert load_model(out).decision.is_certified and not list(reasons_for_no_certificate(out))
    run_here(study | {"max_miss": goal})
    assert (
        contents(out / "model") == before
        and "stays in use" in list(reasons_for_no_certificate(out))[-1]
    )
    run_here(study | {"max_miss": 0.35})
    assert load_model(out).decision.max_miss == {"*": 0.35} and not list(
        reasons_for_no_certificate(out)
    )


@pytest.mark.slow
def test_unmet_goals_end_in_a_report_with_status_3_and_every_row_abstains(tmp_path):
    predictions(3000).to_csv(tmp_path / "model.csv", index=False)
    skewed_rows().to_csv(tmp_path / "rows.csv", index=False)
    audit = ["audit", "model.csv", "--bootstrap", 0, "--out", "audit", "--max-miss"]
    command(*audit, 0.2, cwd=tmp_path)
    certified = (tmp_path / "audit/policy.json").read_bytes()
    assert "stays in use" in command(*audit, 0.0001, cwd=tmp_path, status=3)
    assert (tmp_path / "audit/policy.json").read_bytes() == certified
    assert "cannot be guaranteed" in (tmp_path / "audit/report.html").read_text()
    run = [
        "run",
        "rows.csv",
        "--features",
        "x*",
        "--methods",
        "btj",
        "--scores",
        "sr",
        "--seeds",
        1,
    ]
    command(*run, "--max-miss", 0.0001, "--out", "study", cwd=tmp_path, status=3)
    assert (tmp_path / "study/report.html").exists()
    command("predict", "study", "rows.csv", "--out", "decisions.csv", cwd=tmp_path, status=3)
    decided = pd.read_csv(tmp_path / "decisions.csv")
    assert decided["abstain"].dtype == bool and decided["abstain"].all()
    assert set(decided["reason"]) == {"uncertified"}


def test_an_audit_keeps_its_certified_policy(tmp_path):
    fairsure.audit(predictions(3000), max_miss=0.2, bootstrap=0).save(tmp_path)
    unmet = fairsure.audit(predictions(3000), max_miss=0.0001, bootstrap=0)
    unmet.save(tmp_path)
    assert (
        load_model(tmp_path).decision.is_certified
        and len(list(reasons_for_no_certificate(tmp_path))) == 2
    )
    assert unmet.predict(predictions(9))["abstain"].tolist() == [True] * 9


def test_a_policy_that_the_test_rows_refute_decides_nothing():
    rows = predictions(6000).assign(split=["dev", "calibration", "test"] * 2000)
    rows["label"] = rows["label"].mask((rows["split"] == "test") & (rows.index % 2 == 0), "no")
    result = fairsure.audit(rows, max_miss=0.1, bootstrap=0)
    assert result.decision.state == "met" and result.decision.test.contradicts
    assert set(result.predict(rows)["reason"]) == {"uncertified"}


@pytest.mark.parametrize(
    "cases",
    [
        np.arange(900),
        np.sort(np.random.default_rng(0).choice(10**8, 900, replace=False)),
        [f"C-{number}" for number in range(900)],
    ],
)
def test_a_pattern_never_takes_in_a_column_that_identifies_rows(cases, tmp_path):
    rows = skewed_rows().drop(columns="text").sort_values("label").assign(case=cases)
    rows.assign(age=np.arange(900) % 70).sample(frac=1, random_state=0).to_csv(
        tmp_path / "a.csv", index=False
    )

    def read(*features):
        columns = ColumnSettings("label", ["group"], None, list(features), [], None, "utf-8", ".")
        found = read_dataset({"all": tmp_path / "a.csv"}, columns, 0, 0)
        return [column.name for column in found.input.features], " ".join(found.notes)

    names, notes = read("*")
    assert names == ["x0", "x1", "x2", "age"] and "Left out of the features: case" in notes
    if not isinstance(cases, list):
        assert "case" in read("*", "case")[0]


def test_decisions_written_as_numbers_are_mapped_where_that_is_plain_and_else_refused():
    rows = predictions(2000).assign(prob_yes=lambda f: 1 / (1 + np.exp(f.logit_no - f.logit_yes)))
    rows = rows.filter(["label", "group", "prob_yes"])
    says_yes = rows["prob_yes"] > np.where(rows["group"] == "a", 0.5, 0.97)
    named = fairsure.audit(rows.assign(prediction=np.where(says_yes, "yes", "no")), bootstrap=0)
    numbered = fairsure.audit(rows.assign(prediction=1 * says_yes), bootstrap=0)
    assert value(numbered, "fairness") == value(named, "fairness") < 70
    for labels in (["cat", "dog"], [1, 2]):
        other = rows[["group"]].assign(
            label=np.array(labels)[1 * says_yes], prediction=1 * says_yes
        )
        for frame in (other, other.assign(**{f"prob_{labels[1]}": rows["prob_yes"]})):
            with pytest.raises(FairsureError, match="Spell them alike"):
                fairsure.audit(frame)


def test_a_probability_that_is_lower_in_its_own_class_is_refused():
    rows = predictions().assign(score=lambda f: 1 / (1 + np.exp(f.logit_yes - f.logit_no)))
    with pytest.raises(FairsureError, match="positive='CLASS'"):
        fairsure.audit(rows, probability="score")
    assert (
        value(fairsure.audit(rows, probability="score", positive="no", bootstrap=0), "accuracy")
        > 85
    )


def as_r_writes(rows):
    def field(item):
        return (
            "NA"
            if pd.isna(item)
            else '"' + item.replace('"', '""') + '"'
            if isinstance(item, str)
            else str(item)
        )

    lines = [list(rows), *rows.to_numpy().tolist()]
    return "".join(",".join(map(field, line)) + "\n" for line in lines)


def test_na_is_missing_where_the_file_shows_it_and_else_the_user_must_say(tmp_path):
    rows = predictions(1200, groups=("EU", "NA")).assign(remark='a "b",\nNA,c')
    gaps = rows.assign(
        label=rows.label.mask(rows.index % 10 == 3), group=rows.group.mask(rows.index % 7 == 0)
    )
    expected = fairsure.audit(gaps.dropna(subset="label"), missing="", bootstrap=0)

    def assert_as_expected(text, **options):
        (tmp_path / "model.csv").write_text(text)
        found = fairsure.audit(tmp_path / "model.csv", bootstrap=0, **options)
        assert set(found.metrics["group"].dropna()) == {"EU", "NA"}
        assert all(value(found, m) == value(expected, m) for m in ("accuracy", "fairness"))
        assert any("no label in 120 rows" in text for text in found.warnings)

    assert_as_expected(as_r_writes(gaps))
    assert_as_expected(gaps.to_csv(na_rep="?"), missing="?")
    assert_as_expected(gaps.to_csv(), missing="")
    for text in (
        gaps.to_csv(na_rep="?"),
        gaps.to_csv(na_rep="NA"),
        rows.to_csv(),
        as_r_writes(rows),
    ):
        with pytest.raises(FairsureError, match="If it means missing, give missing="):
            assert_as_expected(text)


def test_na_among_numbers_is_missing_and_unlabelled_rows_keep_the_others_ids(tmp_path):
    rows = skewed_rows().assign(label=lambda f: (1 * (f.label == "yes")).astype(object))
    rows.loc[::10, "label"] = "NA"
    _, out = run_here(small_study(tmp_path, rows), only=["prepare"])
    prepared = pd.read_parquet(next(out.glob("cache/prepare/*/rows.parquet")))
    assert len(prepared) == 810 and list(prepared["label"]) == list(
        rows["label"][prepared["id"]].astype(str)
    )


@pytest.mark.parametrize(
    ("model", "moves", "reason"),
    [({}, True, ""), ({"max_tokens": 128}, False, ""), ({"fine_tune": True}, False, "too long")],
)
def test_a_long_text_is_read_whole_or_reviewed_unless_it_is_cut_on_purpose(
    model, moves, reason, tmp_path, encoders
):
    rows = skewed_rows(1500)
    rows.loc[::31, "text"] += " word1" * 140
    model = model | {"encoder": str(encoders / "bert")}
    study = small_study(
        tmp_path, rows, model=model, training={"learning_rate": 2e-3}, review_budget=0.5, **TEXT
    )
    deployed, opening = load_model(run_here(study)[1]), "he topic0" + " word1" * 140
    decided = deployed.predict([opening, opening + " she topic1" * 200])
    assert (np.ptp(decided["prob_yes"]) > 1e-3) == moves
    assert ("too long" in set(decided["reason"])) == bool(reason)
    test = deployed.predict(rows[rows.split == "test"])
    assert (~test["abstain"]).sum() == deployed.decision.test.overall.accepted


def test_no_output_that_is_meant_for_sharing_holds_a_row(tmp_path, encoders):
    rows = skewed_rows().assign(text=lambda f: "Jo Private " + f.text)
    rows.loc[4, ["x2", "text"]] = "Jo Private", rows.text[0]
    for name, changes in {
        "table": {},
        "text": TEXT | {"model": {"encoder": str(encoders / "bert")}},
    }.items():
        _, out = run_here(small_study(tmp_path / name, rows, **changes), views=name == "text")
        shared = {
            file: text for file, text in contents(out).items() if not file.startswith("cache")
        }
        assert b"row 6" in shared["provenance.json"] or b"such as row" in shared["provenance.json"]
        assert [file for file, text in shared.items() if b"Jo Private" in text] == []


def test_a_grid_search_certifies_for_the_groups_or_is_refused():
    rows = skewed_rows(3000)
    X, inner = rows[["x0", "x1"]], make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(
        fairsure.SelectiveClassifier(inner, max_miss=0.3, random_state=0),
        {"estimator__logisticregression__C": [1]},
        cv=2,
    )
    with pytest.raises(ValueError, match="A goal needs groups"):
        search.fit(X, rows["label"], groups=rows["group"])
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, rows["label"], groups=rows["group"])
    assert {bound.group for bound in search.best_estimator_.decision_.certificate.bounds} == {
        "a",
        "b",
    }
    alone = search.estimator.set_params(no_groups=True).fit(X, rows["label"])
    assert alone.decision_.is_certified


def test_what_a_killed_process_leaves_the_next_removes(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    code = (
        "import os, pathlib; from fairsure.store.scratch import atomic, scratch_folder\n"
        "with scratch_folder() as folder, atomic(pathlib.Path('other.csv')) as draft:\n"
        "    (folder / 'rows').write_text('private'), draft.write_text('private')\n"
        "    print(flush=True), input()"
    )
    env, pipes = os.environ | {"TMPDIR": str(tmp_path / "temporary")}, {"stdin": -1, "stdout": -1}
    monkeypatch.setattr("tempfile.tempdir", env["TMPDIR"])
    result = fairsure.audit(predictions(3000), max_miss=0.2, bootstrap=0)
    predictions(9).to_csv(tmp_path / "new.csv")
    (tmp_path / ".2024.decisions.csv").write_text("mine")

    def private_files():
        decide_file(result._policy, tmp_path / "new.csv", tmp_path / "decisions.csv")
        with scratch_folder():
            return sum(text == b"private" for text in contents(tmp_path).values())

    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env, **pipes) as other:
        other.stdout.readline()
        assert private_files() == 2
        other.kill()
    assert private_files() == 0 and (tmp_path / ".2024.decisions.csv").exists()


def test_an_audit_finds_an_unwritable_folder_before_it_reads_anything(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FairsureError, match="Nothing can be written in"):
        run_audit(AuditSettings([tmp_path / "no such file.csv"]), tmp_path / "file/out")


@pytest.mark.slow
def test_ctrl_c_in_a_run_is_one_line(tmp_path):
    skewed_rows(20_000).to_csv(tmp_path / "rows.csv")
    words = [
        sys.executable,
        "-m",
        "fairsure",
        "run",
        "rows.csv",
        "--features",
        "x*",
        "--out",
        "out",
    ]
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while not list(tmp_path.glob("out/cache/checkpoints/*/*/state.pt")):
            assert run.poll() is None
            time.sleep(0.1)
        os.killpg(run.pid, signal.SIGINT)
        said = run.communicate(timeout=120)[1].splitlines()
    said = [line for line in said if not line.startswith(("Using workflow", "Running: "))]
    assert (run.returncode, said) == (130, ["Interrupted. Run the same command again to carry on."])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("record", 2024 + np.arange(600) / 1e5),
        ("entry", np.where(np.arange(600) % 33, np.arange(600), 0)),
        ("caseid", np.random.default_rng(0).permutation(600) // 2),
    ],
)
def test_more_kinds_of_case_number_identify_rows(name, values):
    sheet = Sheet.of(pd.DataFrame({name: values, "x": np.random.default_rng(0).normal(size=600)}))
    assert identifies_rows(sheet, name) and not identifies_rows(sheet, "x")


def test_the_dot_of_sas_is_no_class(tmp_path):
    rows = predictions(2000, classes=("0", "1"))
    rows.assign(label=rows["label"].mask(rows.index < 200, ".")).to_csv(
        tmp_path / "m.csv", index=False
    )
    found, clean = (
        fairsure.audit(given, bootstrap=0) for given in (tmp_path / "m.csv", rows[200:])
    )
    assert value(found, "accuracy") == value(clean, "accuracy")


@pytest.mark.parametrize("group", [None, "a"])
def test_an_estimator_refuses_a_goal_whose_groups_say_nothing(group):
    rows = skewed_rows(1000)
    model = fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.3)
    with pytest.raises(FairsureError, match="no_groups"):
        model.fit(rows[["x0"]], rows["label"], groups=[group] * len(rows))


def test_a_stored_study_that_was_trained_on_a_case_number_certifies_nothing_new(tmp_path):
    study = small_study(tmp_path, skewed_rows(3000), methods=["btj"], max_miss=0.3)
    _, out = run_here(study, only={"prepare"})
    (path,) = out.glob("cache/prepare/*/record.json")
    record = json.loads(path.read_text()) | {"format_version": 2}
    warning = "The feature 'x1' looks like an id, which can leak the label."
    record["lineage"][record["job"]]["notes"] = [{"kind": "data", "text": warning}]
    path.write_text(json.dumps(record))
    upgrade_records(out)
    run_here(study, views=True)
    assert "trained on x1, which identifies" in " ".join((out / "summary.txt").read_text().split())
    assert list(reasons_for_no_certificate(out))
