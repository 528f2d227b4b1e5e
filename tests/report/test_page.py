"""The page in a real browser, from a file: its card, its explorer, on a phone and on paper."""

import csv
import json
import re
import shutil
import subprocess
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import WORDS, comments, loans, predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.report.wording import TO_PLAIN_NUMBER

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
GROUPS = ("<script>alert(1)</script>", "a group with a very long name " * 3 + "indeed", "=SUM(A1)")
CLASSES = tuple(f"class{number}" for number in range(14))
QUESTIONS = [
    "Which model?",
    "What is promised?",
    "What does it cost in review?",
    "Who gains and who loses?",
    "What next?",
]
JARGON = r"--\w|\b(cell|incumbent|novelty|evidence|threshold|calibration|seed|policy|row)s?\b"
PHONE_HEIGHT = 844


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    settings = small_study(folder, skewed_rows(5000), max_miss=0.2, seeds=[1, 2])
    return run_here(settings | {"eval_splits": ["imbalanced"]}, views=True)[1]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("with space"), predictions(2000, 0, CLASSES, GROUPS)
    twins = dict.fromkeys(("<b>one</b>", "twin"), frame)
    fairsure.audit(twins, bootstrap=20, stand_in=True).save(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    troubles = []

    def opened(folder, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800}, has_touch=True)
        for event in ("pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))
        page.goto((folder / "report.html").as_uri())
        return page

    yield opened
    assert troubles == []


def bars(page, holder):
    names, values = (
        page.locator(f"{holder} .bars li {part}").all_text_contents() for part in (".name", "b")
    )
    return {
        re.sub(r" [\d,]+ (rows|cases).*", "", name): (
            value,
            re.search(r"([\d.]+)% reviewed", name)[1],
        )
        for name, value in zip(names, values, strict=True)
    }


def test_the_card_the_explorer_and_the_decision_agree(study, visit):
    (decision,) = json.loads((study / "decision.json").read_text())["setups"].values()
    test, page = decision["test"], visit(study)
    whole = test["groups"][0]
    review = f"{100 * (whole['rows'] - whole['accepted']) / whole['rows']:.1f}"
    accuracy = f"{100 - 100 * whole['accepted_errors'] / whole['accepted']:.1f}"
    fairness = f"{test['fairness']:.1f}"
    cells = {
        f"label = {c['label']} / {c['group']}": (
            f"{100 * c['accepted_errors'] / c['rows']:.1f}%",
            f"{100 * (c['rows'] - c['accepted']) / c['rows']:.1f}",
        )
        for c in test["cells"]
    }
    assert f"people review {review}% of cases" in page.inner_text(".card h2")
    ledger = page.locator("[data-table=card] td:nth-child(2)").all_text_contents()
    worst = max(float(missed[:-1]) for missed, _ in cells.values())
    assert (int(ledger[0]), float(ledger[-1].rstrip("%"))) == (round(10 * float(review)), worst)
    assert page.text_content(".plot .chosen title").startswith(f"{review}% reviewed")
    for _ in range(2):
        summary = page.inner_text("#summary")
        assert re.findall(r"\d+\.\d", summary) == [review, accuracy, fairness]
        assert "certified" in summary and bars(page, ".card") == bars(page, "#explorer") == cells
        page.locator("#level").fill("0")
        assert "No guarantee" in page.inner_text("#summary") and bars(page, "#explorer") != cells
        page.click("#home")
    for path in ("summary.txt", "model/model_card.md"):
        assert all(f"{figure}" in (study / path).read_text() for figure in (review, worst))


def test_no_figure_for_the_policy_has_two_values(study, visit):
    (decision,) = json.loads((study / "decision.json").read_text())["setups"].values()
    page = visit(study)
    texts = [
        page.text_content("main"),
        *((study / n).read_text() for n in ("summary.txt", "model/model_card.md")),
    ]
    text = " ".join(" ".join(texts).split())
    shares = re.findall(r"[Pp]eople review ([\d.]+)%", text)
    wrong = re.findall(r"Over all cases, (?:[a-z ]+ from [\d.]+% to )?([\d.]+)%", text)
    # The table beside them counts the same things per 1,000 cases.
    counts = page.locator("[data-table=card] td:nth-child(2)").all_text_contents()
    for percents, per_thousand in zip((shares, wrong), counts, strict=False):
        assert len(percents) >= 3 and set(percents) == {f"{int(per_thousand) / 10:.1f}"}
    forecasts = page.locator("#alternatives-table td.number").all_text_contents()
    assert forecasts and all(value[0] in "+−" for value in forecasts)
    assert "Deploy" not in text and "imbalanced test" not in text and decision["policy_id"] in text


@pytest.fixture(scope="module")
def report_of(study, tmp_path_factory):
    """Make each kind of report once, when it is first asked for."""

    def with_several_setups(folder):
        setups = {"all": {}, "weak": {"training": {"max_epochs": 1, "learning_rate": 1e-5}}}
        settings = small_study(folder, skewed_rows(3000), max_miss=0.2, setups=setups)
        return run_here(settings | {"methods": ["standard"], "scores": ["sr"]}, views=True)[1]

    def saved(folder, rows, **options):
        fairsure.audit(rows, bootstrap=50, stand_in=True, **options).save(folder)
        return folder

    decisions = loans().eval("prediction = 1 * (prob_1 > 0.5)").drop(columns=["prob_1", "split"])
    makers = {
        "a goal": lambda _: study,
        "no goal": lambda folder: run_here(small_study(folder), views=True)[1],
        "several setups": with_several_setups,
        "a budget": lambda folder: saved(
            folder, comments(), label="toxic", identities="lgbtq", review_budget=0.2
        ),
        "decisions alone": lambda folder: saved(folder, decisions, favourable=1, **WORDS),
        "unmet": lambda folder: saved(folder, loans(), max_miss=0.05, review_budget=0.1, **WORDS),
        "refuted": lambda folder: saved(folder, loans(test_shift=1.5), max_miss=0.15, **WORDS),
    }
    return cache(lambda kind: makers[kind](tmp_path_factory.mktemp("report")))


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        ("a goal", "Errors stay within your 20% limit"),
        ("no goal", "The model makes more errors|No clear gap"),
        ("several setups", "Errors stay within your 20% limit"),
        ("a budget", "Review stays within your budget"),
        ("decisions alone", "The model makes more errors"),
        ("unmet", "Your limits cannot be guaranteed"),
        ("refuted", "Do not use this model"),
    ],
)
def test_the_first_screen_answers_five_questions_with_no_jargon(report_of, visit, kind, verdict):
    for width in (1280, 390):
        page = visit(report_of(kind), width)
        screen = page.locator(".answers").first
        assert screen.locator("dt").all_text_contents() == QUESTIONS
        assert all(screen.locator("dd").all_inner_texts())
        box, text = screen.bounding_box(), screen.inner_text()
        assert box["y"] + box["height"] < (PHONE_HEIGHT if width == 390 else 800)
        assert re.match(verdict, text) and not re.search(JARGON, text)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [1280, 390])
def test_no_label_in_the_explorer_covers_another(tmp_path, monkeypatch, visit, width):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    models = {f"model number {n}": predictions(seed=n % 4) for n in range(12)}
    fairsure.audit(models, bootstrap=0).save(tmp_path)
    page = visit(tmp_path, width)
    for index in range(len(models)):
        page.select_option("#model", index=index)
        boxes = page.locator("#front button:visible").evaluate_all(
            "labels => labels.map(label => label.getBoundingClientRect().toJSON())"
        )
        assert len(boxes) > 6
        for a, b in combinations(boxes, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
            assert min(across, down) < 1


def test_leaving_the_policy_for_another_test_set_is_announced(report_of, visit):
    page = visit(report_of("several setups"))
    assert page.locator("#notice").is_hidden()
    page.select_option("#split", index=1)
    assert "its model without that rule" in page.inner_text("#notice")
    page.click("#home")
    assert page.locator("#notice").is_hidden()


def test_a_level_of_review_belongs_to_one_model(study, visit):
    page = visit(study)
    start = page.inner_text("#summary")
    page.click("#front button[aria-pressed=true]")
    assert page.inner_text("#summary") == start and page.locator("#front .selected").count() == 1
    page.click("#front button[aria-pressed=false]")
    assert page.locator("#level").input_value() == "0"
    page.locator("#level").fill("5")
    page.click("#front button[aria-pressed=true]")
    assert page.locator("#level").input_value() == "5"
    page.select_option("#model", index=3 - page.locator("#model").evaluate("e => e.selectedIndex"))
    assert page.locator("#level").input_value() == "0"


def test_a_figure_can_be_downloaded(study, visit):
    page = visit(study)
    page.locator("#figures summary").first.click()
    for kind in ("pdf", "png"):
        with page.expect_download() as download:
            page.click(f"a[download='tradeoff.{kind}']")
        assert (
            download.value.path().read_bytes() == (study / f"figures/tradeoff.{kind}").read_bytes()
        )


def test_another_setting_shows_the_long_tables_numbers_also_after_back(study, visit):
    page, metrics = visit(study), pd.read_parquet(study / "metrics.parquet")
    page.select_option("#score", label="MD")
    page.select_option("#model", label="Standard")
    page.locator("#level").fill("4")
    seed = int(re.search(r"seed (\d)", page.inner_text("#summary"))[1])
    own = metrics.query("debiasing == 'standard' and score == 'md'")
    wrong = own.query(f"seed == {seed} and metric == 'error_rate_at_80' and group.isna()")
    assert f"rest: {100 - wrong.value.item():.1f}%" in page.inner_text("#summary")
    area = own.query("metric == 'rc_auc'").value.mean()
    assert f"RC-AUC {area:.1f}" in page.inner_text("#front-caption")
    page.goto((study / "summary.txt").as_uri())
    page.go_back()
    shown = page.inner_text("#summary"), page.inner_text("#front")
    page.locator("#level").dispatch_event("input")
    assert shown == (page.inner_text("#summary"), page.inner_text("#front"))
    assert ("certified" in shown[0]) == (page.locator("#model").input_value() != "Standard")


def test_equal_points_are_told_apart_by_mouse_touch_and_keyboard(audit, visit):
    page = visit(audit)
    assert page.locator("#front button").all_text_contents() == ["<b>one</b>", "twin"]
    assert page.locator("#front .ring").count() == 2
    page.tap("#point-1")
    assert page.inner_text("#summary").startswith("twin:")
    page.click("#point-0")
    assert page.inner_text("#summary").startswith("<b>one</b>:")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text("#summary").startswith("twin:")
    text = page.text_content("main")
    assert "debiased" not in text and "Kuzmin" not in text and not re.search(r"and \d+ more", text)


def test_on_a_phone_nothing_is_cut_and_row_names_stay(audit, visit):
    page = visit(audit, 390)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".card .track").first.bounding_box()["width"] > 220
    fit = "tables => tables.every(e => e.scrollWidth <= e.clientWidth)"
    assert page.locator(".card .scroll").evaluate_all(fit)
    table = page.locator("#cells_imbalanced-table .scroll")
    table.evaluate("e => e.scrollLeft = 5000")
    assert 0 <= table.locator("tbody th").first.bounding_box()["x"] < 30
    with page.expect_download() as download:
        page.click("#tpr_imbalanced-table .download")
    assert download.value.path().read_bytes() == (audit / "tables/tpr_imbalanced.csv").read_bytes()


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
@pytest.mark.parametrize("name", ["study", "audit"])
def test_the_pdf_holds_every_table_and_column(name, request, visit, tmp_path):
    folder = request.getfixturevalue(name)
    visit(folder).pdf(path=tmp_path / "page.pdf", prefer_css_page_size=True)
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True)
    printed, absent = "".join(text.split()).translate(TO_PLAIN_NUMBER), []
    for path in folder.glob("tables/*.csv"):
        rows = list(csv.reader(path.open(encoding="utf-8-sig")))[1:]
        cells = ("".join(cell.lstrip("'").split()) for row in rows for cell in row[:-1])
        absent += [
            (path.stem, cell) for cell in cells if cell.translate(TO_PLAIN_NUMBER) not in printed
        ]
    assert absent == [] and "Downloadas" not in printed


def test_the_picture_fits_every_bar_and_shows_the_plain_models_worst_cell(
    tmp_path, monkeypatch, visit
):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    rng, size = np.random.default_rng(0), 16_000
    label = (rng.random(size) < 0.25).astype(int)
    frame = pd.DataFrame({"label": label, "group": np.resize(list("abcdefgh"), size)})
    frame["prob_1"] = 1 / (1 + np.exp(-rng.normal(2 * label - 2)))  # it misses half of class 1
    fairsure.audit(frame, bootstrap=0, stand_in=True, max_miss={"*": 0.3, "1": 0.08}).save(tmp_path)
    card = visit(tmp_path).locator(".card").first
    shown = card.locator(".track .plain:visible")
    fills = shown.evaluate_all("bars => bars.map(b => b.offsetWidth / b.parentNode.clientWidth)")
    assert card.locator(".track .plain").count() == 16 and max(fills) == pytest.approx(1, abs=0.01)
    text = card.text_content()
    assert text.index("8% of “label = 1” cases") < text.index("30% of")


def test_no_loser_is_folded_away(tmp_path, monkeypatch, visit):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    frame = predictions(20_000, groups=tuple("abcdefghij")).eval("logit_yes = logit_yes - 3")
    result = fairsure.audit(frame, bootstrap=0, costs={"yes": 20})
    result.save(tmp_path)
    card = visit(tmp_path).locator(".card")
    assert "Errors rise for 10 kinds of case" in card.inner_text()
    assert card.locator(".loses:visible").count() == len(result.decision.comparison.payers) == 10
