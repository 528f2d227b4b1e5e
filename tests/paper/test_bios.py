"""The paper's own Bios files, and the other crawl that is on the Hub."""

import os
import pickle
from dataclasses import replace

import pandas as pd
import pytest
from support import run_here

from fairsure.common.errors import FairsureError
from fairsure.paper import datasets, layouts, sources
from fairsure.paper.synthetic import write_sources
from fairsure.report.table import as_csv, latex, markdown
from fairsure.report.tables.published import reproduction
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.results.gather import Results
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study
from fairsure.study.stages.runner import run_job

ROW = {"hard_text": "She is.", "p": "nurse", "g": "f", "start": 3}


def test_table_7_is_made_from_files_in_the_pickles_layout(tmp_path):
    """Full-sized files whose first halves have the published shares."""
    shares = datasets.read_published_shares().query("table == 7")
    for split, file in {"train": "train", "validation": "dev", "test": "test"}.items():
        cells = shares[shares["split"] == split].itertuples()
        half = [
            ROW | {"p": cell.label, "g": cell.group[0]}
            for cell in cells
            for _ in range(round(100 * cell.percent))
        ]
        others = [ROW | {"p": "poet"}] * (
            layouts.SOURCES["bios"].rows_by_pattern[f"{file}.pickle"] - 2 * len(half)
        )
        people = others + half + [ROW] * len(half)
        (tmp_path / f"{file}.pickle").write_bytes(pickle.dumps(people, protocol=3))
    out = tmp_path.with_name(f"{tmp_path.name}-out")
    plan = plan_study(load_study({"base": "paper", "out": str(out), "sources": {"bios": tmp_path}}))
    for job in plan.jobs.values():
        if (job.stage, job.name) in (
            ("download", "bios"),
            ("prepare", "bert"),
            ("table", "table_7"),
        ):
            run_job(plan, job, out)
    table = pd.read_csv(out / "tables/table_7.csv")
    assert "agree with the published" in table["Warnings"][0]
    assert list(table.query("Group == 'female'")["physician"]) == pytest.approx(
        list(shares.query("label == 'physician' and group == 'female'")["percent"]), abs=0.02
    )


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "content",
    [
        [ROW | {"x": RunsCode()}],
        [ROW | {"x": {1}}],
        [ROW | {"p": b"nurse"}],
        [ROW | {"g": "x"}],
        ROW,
    ],
)
def test_a_pickle_of_anything_but_plain_rows_is_refused(content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in layouts.SOURCES["bios"].rows_by_pattern:
        (tmp_path / name).write_bytes(pickle.dumps(content))
    with pytest.raises(FairsureError, match="train.pickle .*(plain|each row needs)"):
        sources.fetch("bios", tmp_path / "files", tmp_path, {}, is_synthetic=True)
    assert not (tmp_path / "ran").exists()


def test_a_failed_download_offers_the_hubs_crawl(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("no answer")

    monkeypatch.setattr(sources, "_download_from_urls", fail)
    with pytest.raises(FairsureError, match="not the paper's rows.*source: bios_hub"):
        sources.fetch("bios", tmp_path, None, {})


def test_every_output_from_the_hubs_crawl_says_so(tmp_path, monkeypatch, encoders):
    write_sources(tmp_path)
    monkeypatch.setitem(
        layouts.SOURCES, "bios_hub", replace(layouts.SOURCES["bios_hub"], row_tolerance=10**6)
    )
    settings = {
        "base": "laptop",
        "out": str(tmp_path / "out"),
        "sources": {"bios_hub": tmp_path / "bios_hub"},
        "data": {"ood_sources": [], "sample": 1},
        "model": {"encoder": str(encoders / "bert")},
        "training": {"max_epochs": 4},
        "eval_splits": ["imbalanced"],
    }
    _, out = run_here(
        settings | {"methods": "btj", "scores": "sr", "seeds": 1, "bootstrap": 0}, True
    )
    texts = [
        "*.json",
        "*.html",
        "*.txt",
        "*.csv",
        "*.parquet",
        "tables/*",
        "figures/*.txt",
        "model/*.md",
    ]
    files = [path for pattern in texts for path in out.glob(pattern)]
    assert len(files) > 50
    assert [path.name for path in files if b"are not the paper" not in path.read_bytes()] == []


def test_the_reproduction_says_above_its_cells_where_the_splits_differ():
    shares = datasets.read_published_shares().query("dataset == 'bios'").assign(setup="bert")
    scope = SetupScope("bert", "bios", ["imbalanced"], ["standard"], [], [], 3, False, False, False)

    def table(rows):
        results = Results.of({"cells": [shares.assign(rows=rows)]}, {}, [])
        return reproduction(
            results, Legend({}, {}, {"bert": "BERT"}, False), [Panel(scope, "imbalanced")]
        )

    assert "DIFFER" not in markdown(table(100 * shares["percent"]))
    other = table(1)
    for text in (markdown(other), latex(other, "name")):
        assert text.index("DIFFER") < text.index("Fairness")
    assert "DIFFER" in as_csv(other).splitlines()[1]


def test_the_reproduction_flags_the_cells_that_the_authors_masks_affect():
    methods, titles = ["standard", "bteo", "btj"], {"bert": "BERT", "bertweet": "T", "mlp": "MLP"}
    panels = [
        Panel(SetupScope(setup, "bios", [split], methods, [], [], 3, False, False, False), split)
        for setup in titles
        for split in ("imbalanced", "balanced")
    ]
    table = reproduction(Results(), Legend({}, {}, titles, False), panels)
    flagged = {(int(row[0]), row[2]) for row in table.rows if "masks" in row[3]}
    assert flagged == {(n, "bteo") for n in (13, 14, 17, 18, 19, 20, 23, 24, 25, 26)}
    assert {int(row[0]) for row in table.rows if "weights" in row[3]} == {15, 16, 21, 22}
    assert "attention mask" in table.caption and "INLP" not in table.caption
