"""Users' text stays text everywhere, and the page works in a real browser."""

import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import compile_tables, predictions

from fairsure.auditing.run import run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.decision.goals import Goals
from fairsure.report.wording import mean_and_spread
from fairsure.results.comparisons import (
    coverage_of_widest_gap,
    pareto_front,
    range_without_outliers,
)

NAMES = (
    "<script>alert(1)</script>",
    "=SUM(A1)",
    "50% & $x_1$",
    "a|b",
    "{seed}",
    "../x",
    r"[\end]",
    "_x",
)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    models = [
        predictions(2000, seed, NAMES, NAMES[:3]).assign(model=name)
        for seed, name in enumerate(["standard", *NAMES[:3]])
    ]
    pd.concat(models).assign(**{"uncertainty_<b>$": 0.5}).to_csv(folder / "$p_1$.csv", index=False)
    run_audit(
        AuditSettings([folder / "$p_1$.csv"], goals=Goals.of(target_risk=0.4), stand_in=True),
        folder / "out",
    )
    return folder / "out"


def test_no_csv_cell_is_a_formula_and_parquet_keeps_names_exact(out):
    cells = [cell for path in out.rglob("*.csv") for row in csv.reader(path.open()) for cell in row]
    assert "'=SUM(A1)" in cells and not any(cell.startswith(("=", "@")) for cell in cells)
    assert set(pd.read_parquet(out / "metrics.parquet")["label"].dropna()) == set(NAMES)


def test_markdown_shows_names_as_typed(out):
    from html import escape

    from markdown_it import MarkdownIt

    page = (
        MarkdownIt().enable("table").render((out / "tables/distribution_imbalanced.md").read_text())
    )
    assert all(f">{escape(name)}</th>" in page for name in NAMES)


def pdf_text(path):
    return subprocess.check_output(["pdftotext", "-raw", path, "-"], text=True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_figures_show_names_as_typed(out, tmp_path):
    text = pdf_text(compile_tables(out / "tables", tmp_path))
    assert [name for name in NAMES if name not in text] == []
    assert all(rf"\label{{tab:{p.stem}}}" in p.read_text() for p in out.glob("tables/*.tex"))
    figure = pdf_text(out / "figures/group_abstention.pdf")
    assert all(name in figure for name in (*NAMES[:3], "Generated data"))


def test_generated_data_is_labelled_in_every_table(out):
    assert all(
        "Generated data" in path.read_text()
        for path in [*out.glob("tables/*"), *out.glob("figures/*.txt"), out / "summary.txt"]
    )


def test_spread_is_the_sample_deviation_and_missing_seeds_show():
    assert mean_and_spread(np.array([1.0, 3.0]), 2) == "2.0 ± 1.4"
    assert mean_and_spread(np.array([1.0]), 1) == "1.0"
    assert mean_and_spread(np.array([1.0, 3.0, np.nan]), 3) == "2.0 ± 1.4 (n=2)"


def test_a_far_outlier_is_left_off_the_axis():
    assert range_without_outliers(np.array([10, 11, 12, 13, 500.0]))[1] < 15
    assert range_without_outliers(np.array([80, 90, 94, 95, 96.0])) == (80, 96)
    assert range_without_outliers(np.array([26, 74, 77, 78, 78.5, 79, 81]))[1] == 81


def test_pareto_front():
    assert pareto_front(np.array([1, 2, 3, 2]), np.array([5, 7, 6, 7])).tolist() == [
        True,
        True,
        False,
        True,
    ]


def test_widening_needs_a_lower_error_and_a_wider_gap():
    curve = pd.DataFrame({"risk": [2, 11, 10], "risk_gap": [5, 9, 3]}, index=[60, 80, 100])
    assert coverage_of_widest_gap(curve) == 60
    assert coverage_of_widest_gap(curve.assign(risk_gap=[1, 9, 3])) is None
