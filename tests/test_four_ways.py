"""A study, an audit, the estimator and later rows share their checks, counts and loader."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from support import contents, predictions, run_here, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.goals import Goal, Goals
from fairsure.store import ownership

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZE = 3000


def good_rows(seed=0):
    rows = predictions(SIZE, seed)
    return rows.assign(x0=rows["logit_yes"] - rows["logit_no"])


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    fairsure.audit(good_rows(), max_miss=0.15, bootstrap=0).save(folder)
    return folder


def later(rows, folder):
    rows.to_csv(folder / "later.csv", index=False)
    return folder / "later.csv"


def by_study(rows, names, folder, audited):
    run_here(small_study(folder, rows, max_miss=0.15, data=names), only={"prepare"})


def by_audit(rows, names, folder, audited):
    fairsure.audit(rows, max_miss=0.15, bootstrap=0, **names)


def by_estimator(rows, names, folder, audited):
    columns = {f"{role}s": rows[name].rename(name) for role, name in names.items()}
    model = fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.15)
    model.fit(rows.filter(["x0", "patient_id"]), rows["label"], groups=rows["group"], **columns)


def by_certify(rows, names, folder, audited):
    load_model(audited).certify(later(rows, folder), **names)


def by_monitor(rows, names, folder, audited):
    load_model(audited).monitor(later(rows, folder), **names)


def cycle(*values):
    return np.resize(values, SIZE)


# The changed columns, the options, the refusal, and the ways to which it does not apply. `monitor`
# takes whatever rows have come so far, however few, and an estimator's rows have no splits.
PARTIAL, NO_SPLITS = [by_monitor], [by_estimator]
BAD_ROWS = {
    "too many groups": (
        {"group": cycle(*(f"g{i}" for i in range(600)))},
        {},
        "has 600 different values in 3,000 rows .*The limit is 500 groups",
        [],
    ),
    "two spellings of a group": (
        {"group": cycle("a", "a", "b", "A")},
        {},
        "a name that differs from 'a' only in case, spaces or encoding in 750 rows",
        [],
    ),
    "two spellings of a label": (
        {"label": cycle("no", "no", "yes", "No")},
        {},
        "a name that differs from 'no' only in case, spaces or encoding in 750 rows",
        [],
    ),
    "a word that may be missing": (
        {"group": cycle("a", "b", "?")},
        {},
        "a word that may be a name or a missing value in 1,000 rows",
        [],
    ),
    "an error code": ({"group": cycle("a", "b", "#REF!")}, {}, "a spreadsheet's error code", []),
    "one class": ({"label": "yes"}, {}, "one (value 'yes'|class).* two or more", PARTIAL),
    "one group": (
        {"group": "a"},
        {},
        "two or more groups are needed|A goal needs groups",
        [by_certify, *PARTIAL],
    ),
    "an unknown split": ({"split": cycle("train", "test", "tset")}, {}, "unknown split", NO_SPLITS),
    "people with no word on them": (
        {"patient_id": np.arange(SIZE) // 5},
        {},
        "'patient_id' has 600 values in 3,000 rows, like the id of a person",
        PARTIAL,
    ),
    "too few units": (
        {"site": cycle(*"pqr")},
        {"unit": "site"},
        "The unit 'site' has 3 different values",
        PARTIAL,
    ),
    "dates that cannot be ordered": (
        {"day": cycle("03/04/2024", "05/06/2024")},
        {"time": "day"},
        "no date that can be ordered in 3,000 rows",
        [],
    ),
}
WAYS = [by_study, by_audit, by_estimator, by_certify, by_monitor]


@pytest.mark.parametrize(
    ("case", "way"), [(c, w) for c in BAD_ROWS for w in WAYS if w not in BAD_ROWS[c][3]]
)
def test_bad_rows_get_the_same_refusal_every_way_in(case, way, audited, tmp_path):
    columns, names, refusal, _ = BAD_ROWS[case]
    with pytest.raises(FairsureError, match=refusal):
        way(good_rows().assign(**columns), names, tmp_path, audited)


@pytest.mark.parametrize("way", WAYS)
def test_the_same_rows_pass_every_way_in_when_nothing_is_wrong(way, audited, tmp_path):
    rows = good_rows(1).assign(site=np.arange(SIZE) // 3, day=np.arange(SIZE) // 3)
    assert way(rows, {"unit": "site", "time": "day"}, tmp_path, audited) is None


def test_rows_that_trained_or_chose_the_model_certify_and_show_nothing(audited, tmp_path):
    fresh = good_rows(1).assign(split="test")
    learnt = fresh.assign(
        logit_yes=np.where(fresh["label"] == "yes", 9, -9) + fresh["x0"] / 9,
        split=cycle("train", "train", "dev"),
    )
    both, alone = (
        load_model(audited).certify(later(rows, tmp_path), out=tmp_path / name)
        for name, rows in {"both": pd.concat([learnt, fresh]), "alone": fresh}.items()
    )
    assert both.decision == alone.decision and "out-of-distribution row in 3,000" in " ".join(
        repr(both).split()
    )
    checkup = load_model(audited).monitor(later(pd.concat([learnt, fresh]), tmp_path))
    assert checkup.rates.dropna(subset="group")["trials"].sum() == SIZE
    with pytest.raises(FairsureError, match="Give rows that the model has not seen"):
        load_model(audited).certify(later(learnt, tmp_path), out=tmp_path / "none")


def test_certify_writes_nothing_while_another_command_has_its_folder(
    audited, tmp_path, monkeypatch
):
    monkeypatch.setattr(ownership, "LOCK_SECONDS", 0)
    with ownership.OutputFolder(out := tmp_path / "new").locked():
        before = contents(out)
        with pytest.raises(FairsureError, match="Another command is at work"):
            load_model(audited).certify(later(good_rows(1), tmp_path), out=out)
        assert contents(out) == before


def test_every_loader_opens_what_certify_wrote_from_an_audit(audited, tmp_path):
    renewal = load_model(audited).certify(
        later(good_rows(1), tmp_path), out=(out := tmp_path / "new")
    )
    result, model, rows = fairsure.load(out), load_model(out), good_rows(2)
    assert result.decision == model.decision == renewal.decision and result.metrics.empty
    pd.testing.assert_frame_equal(result.predict(rows), model.predict(rows))
    assert (
        renewal.decision.policy_id in repr(result) and "What is promised?" in result._repr_html_()
    )
    result.save(tmp_path / "copy")
    shutil.rmtree(out)
    assert load_model(tmp_path / "copy").decision == renewal.decision


@pytest.mark.parametrize("goal", [{"target_risk": 0.05}, {"max_miss": 0.05}])
def test_the_card_says_when_a_test_figure_is_above_its_limit(goal):
    """Each audit has other test rows, and the figures are worked out from its decisions alone."""
    said = []
    for seed in range(12):
        rows = predictions(6000, seed).assign(
            split=np.repeat(["dev", "calibration", "test"], [2000, 3700, 300])
        )
        result = fairsure.audit(rows, bootstrap=0, **goal)
        test = rows[rows["split"] == "test"]
        decided = result.predict(test)
        wrong = (decided["prediction"] != test["label"]) & ~decided["abstain"]
        if "target_risk" in goal:
            rates = wrong[~decided["abstain"]].groupby(test["group"]).mean()
        else:
            rates = wrong.groupby([test["group"], test["label"]]).mean()
        said.append("That is past the limit" in " ".join(repr(result).split()))
        assert said[-1] == (rates.max() > 0.05 and result.decision.is_certified)
    assert any(said) and not all(said)


def test_more_review_than_the_budget_does_not_meet_it(tmp_path):
    fairsure.audit(good_rows(), review_budget=0.1, bootstrap=0).save(tmp_path)
    table = pd.read_csv(tmp_path / "tables/budgets.csv").query("Goals != 'chosen'")
    assert table["To review"].max() > 24
    assert (table["Goals"] == "met").tolist() == (table["To review"] <= 10).tolist()


def test_no_code_outside_its_folder_names_a_goal():
    """Only the estimator's keywords do, and the migrations, which describe earlier formats."""
    naming = re.compile("|".join(rf"[\"'.]{name}\b(?! import)" for name in Goal.known()))
    package = Path(fairsure.__file__).parent
    files = (p for p in package.rglob("*") if p.suffix in (".py", ".jinja", ".html", ".js"))
    found = {p.relative_to(package).as_posix() for p in files if naming.search(p.read_text())}
    allowed = ("decision/goals/", "store/migrations/", "api/selective.py")
    assert [name for name in found if not name.startswith(allowed)] == []


@pytest.mark.parametrize("name", Goal.known())
def test_a_limit_may_be_a_numpy_number(name):
    assert Goals.of(**{name: np.float64(0.15)}) == Goals.of(**{name: 0.15}) != Goals()


@pytest.mark.parametrize("name", ["y", "Unit", "times", "none", "split"])
def test_an_estimators_groups_and_units_may_have_any_name(name):
    rows, units = good_rows(), pd.Series(np.arange(SIZE) // 2)

    def fitted(group, unit):
        model = fairsure.SelectiveClassifier(LogisticRegression(), max_miss=0.15, random_state=0)
        groups = rows["group"].rename(group)
        return model.fit(rows[["x0"]], rows["label"], groups, units.rename(unit), units)

    assert fitted(name, name).decision_.policy == fitted("sex", "person").decision_.policy
