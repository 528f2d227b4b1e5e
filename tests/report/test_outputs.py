"""Users' text stays text everywhere, and the page works in a real browser."""

import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import compile_tables, predictions

from fairsure.auditing.run import run_audit
from fairsure.auditing.settings import Audit
from fairsure.report.figures.style import window
from fairsure.report.wording import mean_and_spread
from fairsure.results.comparisons import pareto, widening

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
        Audit([folder / "$p_1$.csv"], "label", ["group"], 0.4, 0.95, [], "utf-8", ".", True),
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
    figure = pdf_text(out / "figures/group_abstention.pdf")
    assert all(name in figure for name in (*NAMES[:3], "Generated data"))


def test_generated_data_is_labelled_in_every_table(out):
    assert all(
        "Generated data" in path.read_text()
        for path in [*out.glob("tables/*"), out / "report.html"]
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_works_offline_wide_and_narrow(out, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, troubles = browser.new_page(viewport={"width": width, "height": 800}), []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or troubles.append(r.url),
        )
        page.goto((out / "report.html").as_uri())
        assert "Deploy" in page.inner_text("#answer") and "Generated data" in page.inner_text(
            "header"
        )
        assert NAMES[0] in page.locator("#front .legendtext").all_text_contents()
        assert sorted(page.locator("#errors .ytick").all_text_contents()) == sorted(NAMES[:3])
        page.select_option("#split", label="balanced")
        page.select_option("#score", label="Energy")
        page.select_option("#method", label=NAMES[1])
        page.locator("#coverage").fill("50")
        curves = pd.read_parquet(out / "curves.parquet")
        where = (
            "eval_split == 'balanced' and score == 'energy' and coverage == 50 and "
            "debiasing == @NAMES[1]"
        )
        expected = curves.query(where).dropna(subset="group").sort_values("group")
        assert page.evaluate("byId('errors').data[0].x") == pytest.approx(
            list(expected["risk"]), abs=1e-3
        )
        assert page.evaluate("byId('abstentions').data[0].x") == pytest.approx(
            list(100 - expected["accepted"]), abs=1e-3
        )
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert troubles == []


def test_spread_is_the_sample_deviation_and_missing_seeds_show():
    assert mean_and_spread(pd.Series([1.0, 3.0]), 2) == "2.0 ± 1.4"
    assert mean_and_spread(pd.Series([1.0]), 1) == "1.0"
    assert mean_and_spread(pd.Series([1.0, 3.0, np.nan]), 3) == "2.0 ± 1.4 (n=2)"


def test_a_far_outlier_is_left_off_the_axis():
    assert window(np.array([10, 11, 12, 13, 500.0]))[1] < 15
    assert window(np.array([80, 90, 94, 95, 96.0])) == (80, 96)
    assert window(np.array([26, 74, 77, 78, 78.5, 79, 81]))[1] == 81


def test_pareto_front():
    assert pareto(np.array([1, 2, 3, 2]), np.array([5, 7, 6, 7])).tolist() == [
        True,
        True,
        False,
        True,
    ]


def test_widening_needs_a_lower_error_and_a_wider_gap():
    curve = pd.DataFrame({"risk": [2, 11, 10], "risk_gap": [5, 9, 3]}, index=[60, 80, 100])
    assert widening(curve) == 60
    assert widening(curve.assign(risk_gap=[1, 9, 3])) is None
