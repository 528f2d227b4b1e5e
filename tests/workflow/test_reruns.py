"""What runs again after each kind of change."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from support import (
    ROOT,
    command,
    contents,
    jobs_in,
    metrics_of,
    needed,
    skewed_rows,
    small_study,
    snakemake,
    stages_of,
    stages_run,
)

from fairsure.decision import load_model
from fairsure.study.config.built_in import built_in_classes
from fairsure.study.plan.code import REVISIONS


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    settings = small_study(
        folder, out="my results", data={"file": "rows.csv"}, eval_splits=["imbalanced"]
    )
    snakemake(folder, settings)
    return folder, settings


@pytest.fixture
def study(finished, tmp_path):
    """A copy in another place, without Snakemake's records, as if from another machine."""
    shutil.copytree(finished[0], tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake"))
    folder, settings = tmp_path / "copy", finished[1]

    def would_run(*words, env=None, **changes):
        return jobs_in(snakemake(folder, settings | changes, *words, "--dry-run", env=env))

    return folder, settings, would_run


def test_running_again_does_nothing_and_a_deleted_table_alone_is_remade(study):
    folder, settings, would_run = study
    (folder / "rows.csv").touch()
    assert would_run() == {}
    (folder / "my results/tables/tpr_imbalanced.tex").unlink()
    assert jobs_in(snakemake(folder, settings)) == {"tables": 1}
    assert (folder / "my results/tables/tpr_imbalanced.tex").exists()


def test_a_new_seed_trains_only_itself_and_a_new_score_nothing(study, monkeypatch):
    folder, settings, _ = study
    monkeypatch.chdir(folder)
    assert stages_of(needed(settings | {"seeds": [1, 2]}))["train"] == 2
    jobs = stages_of(needed(settings | {"scores": ["sr", "md", "bald"]}))
    assert jobs["score"] == 2 and not {"train", "predict"} & set(jobs)


@pytest.mark.parametrize(
    ("raised", "trained", "scored"), [("btj", 1, 1), ("adv", 0, 0), ("md", 0, 2), ("train", 2, 2)]
)
def test_a_raised_revision_reruns_only_the_jobs_that_use_it(
    study, monkeypatch, raised, trained, scored
):
    folder, settings, _ = study
    monkeypatch.chdir(folder)
    if raised in REVISIONS:
        monkeypatch.setitem(REVISIONS, raised, 99)
    else:
        monkeypatch.setattr(built_in_classes()[raised], "revision", 99)
    jobs = stages_of(needed(settings))
    assert (jobs["train"], jobs["score"]) == (trained, scored)
    assert scored or not {"prepare", "encode", "predict"} & set(jobs)


@pytest.mark.slow
def test_a_study_keeps_the_default_that_it_began_with_and_says_so(study):
    folder, settings, _ = study
    path = folder / "my results/.fairsure/study.json"
    began = json.loads(path.read_text())
    began["defaults"]["bootstrap"], settings = settings["bootstrap"], dict(settings)
    del settings["bootstrap"]  # as if that had been the default then
    path.write_text(json.dumps(began))
    output = snakemake(folder, settings, "my results/metrics.csv")
    assert not {"train", "score"} & set(jobs_in(output)) and "keeps bootstrap: 50" in output
    provenance = json.loads((folder / "my results/provenance.json").read_text())
    assert any("keeps bootstrap: 50" in note["text"] for note in provenance["warnings"])
    assert "study keeps" not in snakemake(folder, settings | {"out": "new"}, "--dry-run")


def test_remaking_the_prepared_rows_loses_no_trained_model(study):
    folder, _, would_run = study
    shutil.rmtree(folder / "my results/cache/prepare")
    jobs = would_run(scores=["sr"])
    assert jobs["prepare"] == 1 and not {"train", "predict"} & set(jobs)


def test_trained_models_can_be_kept_across_an_upgrade(study, monkeypatch):
    folder, settings, _ = study
    (version,) = (path.stem for path in folder.glob("my results/cache/code/*"))
    monkeypatch.chdir(folder)
    monkeypatch.setitem(REVISIONS, "train", 99)
    assert "train" not in stages_of(needed(settings | {"trained_with": version}))


def test_changed_data_reruns_even_for_one_file_that_looks_newer(study):
    folder, _, would_run = study
    skewed_rows(seed=1).to_csv(folder / "rows.csv", index=False)
    os.utime(folder / "rows.csv", (0, 0))
    assert would_run()["train"] == 2
    assert would_run("my results/tables/selective_imbalanced.csv")["train"] == 2


@pytest.mark.slow
def test_going_back_to_earlier_settings_restores_their_results(study):
    folder, settings, _ = study
    out = folder / "my results"
    before = metrics_of(out)
    snakemake(folder, settings | {"methods": ["btj"], "bootstrap": 0}, "my results/metrics.csv")
    assert set(metrics_of(out)["debiasing"]) == {"btj"}
    assert not (out / "report.html").exists() and not list(out.glob("tables/*"))
    with pytest.warns(UserWarning) as notes:  # the model outlives the tables, and says what it is
        assert len(load_model(out).predict(skewed_rows(5))) == 5
    assert any("from earlier settings" in str(note.message) for note in notes)
    assert "train" not in jobs_in(snakemake(folder, settings, "my results/metrics.csv"))
    pd.testing.assert_frame_equal(metrics_of(out), before)


@pytest.mark.slow
def test_a_partial_report_shows_what_is_missing(study):
    folder, settings, _ = study
    assert jobs_in(
        snakemake(
            folder, settings | {"seeds": [1, 2], "methods": ["standard", "btj", "adv"]}, "partial"
        )
    ) == {"partial": 1}
    table = pd.read_csv(folder / "my results/partial/tables/selective_imbalanced.csv", index_col=0)
    assert table.loc["Accuracy", "BTJ, seeds"] == 1 and pd.isna(table.loc["Accuracy", "Adv"])
    assert "score generated_main-adv-2" in (folder / "my results/partial/report.html").read_text()


@pytest.mark.slow
def test_a_truncated_cache_file_is_named_and_the_advice_works(study):
    folder, settings, _ = study
    path = next(folder.glob("my results/cache/predict/*btj*/*/test.parquet"))
    path.write_bytes(path.read_bytes()[:999])
    settings = settings | {"scores": ["sr"]}
    output = snakemake(folder, settings, "my results/metrics.csv", ok=False)
    assert (
        f"{path.relative_to(folder)} is missing, truncated" in output and "Traceback" not in output
    )
    shutil.rmtree(path.parents[1])
    assert "train" not in jobs_in(snakemake(folder, settings, "my results/metrics.csv"))


@pytest.mark.slow
def test_a_search_runs_and_prune_removes_what_it_replaced(study):
    folder, settings, _ = study
    grid = {"training": {"learning_rate": [1e-3, 1e-2]}}
    settings = settings | {"search": True, "grid": grid, "methods": ["btj"]}
    jobs = jobs_in(snakemake(folder, settings, "my results/metrics.csv"))
    assert (jobs["train"], jobs["select"]) == (3, 1)
    assert len(list(folder.glob("my results/cache/train/*"))) == 5
    snakemake(folder, settings, "prune")
    assert len(list(folder.glob("my results/cache/train/*"))) == 3


@pytest.mark.slow
def test_forceall_remakes_a_finished_study(study):
    folder, settings, _ = study
    before = metrics_of(folder / "my results")
    jobs = jobs_in(snakemake(folder, settings, "--forceall"))
    assert (jobs["prepare"], jobs["train"], jobs["install"]) == (1, 2, 1)
    pd.testing.assert_frame_equal(metrics_of(folder / "my results"), before)
    assert load_model(folder / "my results").decision.score


def test_forcing_an_early_rule_reruns_all_that_follows(study):
    *_, would_run = study
    assert would_run("--forcerun", "prepare")["train"] == 2
    assert "train" not in would_run("--forcerun", "score")


def test_a_deleted_model_is_put_back_from_the_cache(study):
    folder, settings, _ = study
    before = contents(folder / "my results/model")
    (folder / "my results/model/network.safetensors").unlink()
    assert jobs_in(snakemake(folder, settings)) == {"install": 1}
    assert contents(folder / "my results/model") == before


def test_the_rule_graph_of_a_finished_study_is_whole_and_is_the_one_in_the_docs(study):
    folder, settings, _ = study
    shutil.rmtree(folder / "my results/cache/encode")
    graph = snakemake(folder, settings | {"baseline": True}, "--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    assert {("prepare", "train"), ("encode", "train"), ("train", "predict")} <= edges
    drawn = re.findall(
        r"^ +([\w &]+) --> (\w+)$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    assert {edge for edge in edges if not {"all", "start"} & {*edge}} == {
        (source, rule) for sources, rule in drawn for source in sources.split(" & ")
    }


def test_under_snakemakes_own_triggers_a_new_seed_trains_only_itself(finished):
    """In the original folder, where Snakemake has its records of each job's params and inputs."""
    folder, settings = finished
    words = ["--workflow-profile", "none", "--dry-run"]
    assert jobs_in(snakemake(folder, settings, *words)) == {}
    assert jobs_in(snakemake(folder, settings | {"seeds": [1, 2]}, *words))["train"] == 2


def test_under_those_triggers_remade_rows_retrain_nothing(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "copy")
    assert list(folder.glob(".snakemake/metadata/*"))
    shutil.rmtree(folder / "my results/cache/prepare")
    jobs = jobs_in(
        snakemake(folder, finished[1] | {"scores": ["sr"]}, "--workflow-profile", "none", "-n")
    )
    assert jobs["prepare"] == 1 and "train" not in jobs


@pytest.mark.slow
def test_snakemakes_report_holds_the_tables_and_figures_with_captions(finished, tmp_path):
    folder, settings = finished
    snakemake(folder, settings, "--report", tmp_path / "report.zip")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        names, page = archive.namelist(), archive.read("report/report.html").decode()
    for path in (*folder.glob("my results/tables/*.csv"), *folder.glob("my results/figures/*.png")):
        assert any(name.endswith(f"/{path.name}") for name in names)
    assert "Fairness against RC-AUC" in page and "Generated data" in page


HOST = """
module fairness:
    snakefile: {snakefile!r}
    config: config["study"]

use rule * from fairness as fairness_*

rule mine:
    input: "my results/metrics.csv"
    output: "elsewhere/metrics.csv"
    shell: "cp {{input:q}} {{output:q}}"
"""


@pytest.mark.slow
def test_another_workflow_can_import_this_one(study):
    folder, settings, _ = study
    (folder / "Snakefile").write_text(HOST.format(snakefile=str(ROOT / "Snakefile")))

    def run(seeds, *words):
        (folder / "host.json").write_text(
            json.dumps({"study": settings | {"methods": ["btj"], "seeds": seeds}})
        )
        start = [sys.executable, "-m", "snakemake", "mine", "-c2", "--configfile", "host.json"]
        done = subprocess.run([*start, *words], cwd=folder, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[-5000:]
        return jobs_in(done.stdout + done.stderr)

    assert run([1, 2])["fairness_train"] == 1
    assert set(pd.read_csv(folder / "elsewhere/metrics.csv")["seed"].dropna()) == {1, 2}
    assert run([1, 2], "--dry-run") == {}
    assert run([1, 2, 3], "--dry-run")["fairness_train"] == 1


@pytest.mark.slow
def test_a_partial_report_can_be_made_before_anything_has_run(tmp_path):
    snakemake(tmp_path, small_study(tmp_path), "partial")
    assert "runs are missing" in (tmp_path / "out/partial/report.html").read_text()


def test_an_unknown_column_is_refused_before_any_job(study):
    folder, settings, _ = study
    output = snakemake(folder, settings | {"data": settings["data"] | {"label": "lable"}}, ok=False)
    assert "Did you mean 'label'" in output and jobs_in(output) == {} and "Traceback" not in output


@pytest.mark.slow
def test_run_and_predict_with_both_example_plugins_in_an_awkward_folder(tmp_path):
    skewed_rows(1500).to_excel(tmp_path / "my {data}.xlsx", index=False)
    (tmp_path / "more.yaml").write_text("training: {max_epochs: 2}\nbootstrap: 20\n")
    plugins = [word for path in sorted(ROOT.glob("examples/*.py")) for word in ("--plugin", path)]
    options = [
        "--methods",
        "standard,downsample",
        "--scores",
        "margin",
        "--seeds",
        1,
        "--target-risk",
        0.3,
    ]
    words = [
        "run",
        "my {data}.xlsx",
        "--features",
        "x0,x1",
        *options,
        *plugins,
        "--config",
        "more.yaml",
        "--out",
        "a {b} $c",
    ]
    output = command(*words, cwd=tmp_path)
    assert "1,500 rows" in output and "so 4 runs" in output and "epoch" not in output
    assert "Errors stay within" in output and len(output.splitlines()) < 70
    assert "epoch 2 of at most 2" in next((tmp_path / "a {b} $c/logs/train").iterdir()).read_text()
    table = pd.read_csv(tmp_path / "a {b} $c/tables/selective_balanced.csv", index_col=0)
    assert float(table.loc["RC-AUC Margin", "Downsampling"]) > 0
    assert not stages_run(tmp_path / "a {b} $c", lambda: command(*words, cwd=tmp_path))
    skewed_rows(7).assign(note="=1+1").drop(columns="group").to_csv(
        tmp_path / "new.csv", index=False
    )
    command("predict", "a {b} $c", "new.csv", "--out", "decisions.csv", *plugins, cwd=tmp_path)
    decisions = pd.read_csv(tmp_path / "decisions.csv")
    assert (
        list(decisions)[-7:-4] == ["prediction", "uncertainty", "abstain"] and len(decisions) == 7
    )
    assert decisions["abstain"].dtype == bool and set(decisions["note"]) == {"'=1+1"}
