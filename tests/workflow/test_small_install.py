"""The distribution fairsure-skinny, and the example of a web service."""

import json
import shutil
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request

import pandas as pd
import pytest
from support import ROOT, predictions, run_here, skewed_rows, small_study

import fairsure

USES_THE_LIBRARY = """
import importlib.util, fairsure, pandas
from sklearn.linear_model import LogisticRegression
for package in ("torch", "transformers", "snakemake"):
    assert not importlib.util.find_spec(package)
rows = pandas.read_csv("later.csv")
model = fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.2, random_state=0)
model.fit(rows[["x0", "x1"]], rows.label, groups=rows.group)
assert not model.decide(rows[["x0", "x1"]]).abstain.all() and "20%" in model.summary_
assert "accuracy" in set(fairsure.load("trees/out").metrics.metric)
assert repr(fairsure.load("trees/out"))
"""


def test_the_small_distribution_needs_only_what_the_full_one_does():
    small, full = (
        set(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])
        for folder in (ROOT / "skinny", ROOT)
    )
    assert small < full


def test_the_example_service_answers_as_the_policy_does(tmp_path):
    rows = predictions(3000)
    result = fairsure.audit(rows, max_miss=0.1, bootstrap=0)
    result.save(tmp_path / "out")
    start = [sys.executable, ROOT / "examples/service.py", tmp_path / "out", "0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            answer = json.load(opener.open(address, rows[:50].to_json(orient="records").encode()))
            columns = ["prediction", "abstain"]
            assert pd.DataFrame(answer["decisions"])[columns].equals(
                result.predict(rows[:50])[columns]
            )
            for bad_request, cause in {
                b'[{"x": 1}]': "logit_",
                b"{}": "list",
                b"[": "Expect",
            }.items():
                with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                    opener.open(address, bad_request)
                assert cause in json.load(refusal.value)["error"]
        finally:
            server.kill()


@pytest.mark.slow
def test_the_small_install_audits_and_serves_in_a_clean_environment(tmp_path):
    def run(*words, status=0):
        done = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout + done.stderr

    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/fairsure"
    pip = sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT / "skinny")
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(*pip, "--constraint", ROOT / "envs/requirements.lock", *tmp_path.glob("*.whl"))

    predictions(3000).to_csv(tmp_path / "scores.csv", index=False)
    audit = "audit", "scores.csv", "--max-miss", 0.1, "--favourable", "yes", "--out", "audit"
    assert "pip install matplotlib" in run(command, *audit)
    assert (tmp_path / "audit/tables/impact.csv").exists()
    later = skewed_rows(4000, seed=1).drop(columns="split")
    later.to_csv(tmp_path / "later.csv", index=False)
    for learner in ("trees", "logistic", "none"):
        changes = {"methods": ["standard"], "scores": ["sr"], "learners": learner}
        if learner != "none":  # The network learns nothing, so the other learner is deployed.
            changes["training"] = {"learning_rate": 1e-9, "max_epochs": 1}
        settings = small_study(tmp_path / learner, skewed_rows(4000), max_miss=0.2, **changes)
        _, out = run_here(settings)
        predict = command, "predict", out, "later.csv", "--out", f"{learner}.csv"
        if learner == "none":
            assert "install the full fairsure" in " ".join(run(*predict, status=1).split())
            continue
        run(*predict)
        expected = fairsure.load(out).predict(later).abstain
        assert pd.read_csv(tmp_path / f"{learner}.csv").abstain.equals(expected)
        run(command, "monitor", out, "later.csv", "--out", f"{learner}.html")
        run(command, "certify", out, "later.csv", "--out", f"{learner} renewed")
    run(python, "-c", USES_THE_LIBRARY)
    for words in [("demo",), ("run", "later.csv", "--out", "x"), ("snakemake", "paper")]:
        assert "install the full fairsure" in " ".join(run(command, *words, status=1).split())

    # A repository is made of the files as they are now, which need not be committed.
    for folder in ("src", "skinny"):
        shutil.copytree(ROOT / folder, tmp_path / "repository" / folder, symlinks=True)
    git = "git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.org"
    for words in (["init"], ["add", "."], ["commit", "-m", "Add the source"]):
        run(*git, *words)
    address = f"git+{(tmp_path / 'repository').as_uri()}#subdirectory=skinny"
    run(*pip, "--no-deps", "--force-reinstall", address)
    run(command, *audit)
