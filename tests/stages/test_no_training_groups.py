"""Studies whose groups are known for the validation and test rows only."""

import numpy as np
import pandas as pd
import pytest
from support import metrics_of, needed, run_here, skewed_rows, small_study, stages_of

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data.splitter import rows_held_out_for_refit
from fairsure.results.gather import select
from fairsure.study.config.load import load_study
from fairsure.training.step import Stepper

NEW = ["standard", "jtt", "afr", "dfr"]


def blanked(rows):
    return rows.assign(group=rows["group"].mask(rows["split"] == "train"))


def study_of(folder, rows, **changes):
    settings = small_study(folder, rows, scores=["sr", "huq"], **changes)
    return {k: v for k, v in settings.items() if k != "methods" or k in changes}


def prepared(out):
    return pd.read_parquet(next(out.glob("cache/prepare/*/rows.parquet"))).set_index("id")


def weights(out):
    files = (p for stage in ("train", "refit") for p in out.glob(f"cache/{stage}/*/*.safetensors"))
    return {(p.parts[-3], p.parent.name[15:-13], p.name): p.read_bytes() for p in files}


def scored(out):
    files = out.glob("cache/score/*/*balanced/*.parquet")
    return {(p.parts[-3][15:-13], *p.parts[-2:]): pd.read_parquet(p) for p in files}


@pytest.fixture(scope="module")
def rows():
    return blanked(skewed_rows(6000).assign(split=np.resize(["train", "dev", "dev", "test"], 6000)))


@pytest.fixture(scope="module")
def out(rows, tmp_path_factory):
    return run_here(study_of(tmp_path_factory.mktemp("blank"), rows, max_miss=0.3), views=True)[1]


@pytest.mark.filterwarnings("ignore:This model was trained on generated data")
def test_it_ends_in_fairer_models_and_a_policy_certified_by_group(out, rows):
    fairness = select(metrics_of(out), metric="fairness", eval_split="balanced")
    fairness = fairness.set_index("debiasing")["value"]
    assert list(fairness.index) == NEW and (fairness[1:] > fairness["standard"] + 2).all()
    study = fairsure.load(out)
    assert study.decision.is_certified and {b.group for b in study.decision.certificate.bounds} == {
        "a",
        "b",
    }
    assert 0 < study.predict(rows[["x0", "x1", "x2"]])["abstain"].mean() < 0.6
    sizes = {
        "train": 1500,
        "test": 1500,
        "calibration": 1200,
        "validation": 900,
        "reweighting": 900,
    }
    assert prepared(out)["split"].value_counts().to_dict() == sizes
    assert [text.split(",")[0][:30] for text in study.warnings] == [
        "Half of the validation rows ar",
        "No training row has a group",
    ]
    assert "| DFR | c of seed 1 |" in (out / "tables/hyperparameters.md").read_text()
    assert len(study.outputs("dfr", split="reweighting", eval_split="balanced")) == 900
    assert "left out: bteo, adv" in (out / "report.html").read_text()


def test_dfrs_rows_change_its_last_layer_and_choose_and_certify_nothing(out, rows, tmp_path):
    held = rows.index.isin(prepared(out).query("split == 'reweighting'").index)
    flipped = {"label": rows["label"].map({"yes": "no", "no": "yes"}), "x0": rows["x0"] + 3}
    changed = rows.assign(**{name: rows[name].mask(held, new) for name, new in flipped.items()})
    other = run_here(study_of(tmp_path, changed, max_miss=0.3))[1]
    before, after = weights(out), weights(other)
    assert {key[:2] for key in before if before[key] != after.get(key)} == {("refit", "dfr-1")}
    before, after = scored(out), scored(other)
    assert len(before) == 4 * 5
    for key, frame in before.items():  # all that choices, temperatures and certificates read
        assert not held[frame["id"]].any()
        assert frame.equals(after[key]) == (key[0] != "dfr-1")
    assert fairsure.load(out).decision.certificate.calibration_rows == 1200


def test_the_three_methods_never_look_at_a_training_group(tmp_path):
    rows = skewed_rows(1200)
    known, unknown = (
        weights(run_here(study_of(tmp_path / name, own, methods=NEW, recommend=False))[1])
        for name, own in (("known", rows), ("unknown", blanked(rows)))
    )
    assert known == unknown and len({key[:2] for key in known}) == 5


def test_afr_refits_on_the_fifth_that_its_model_never_saw(tmp_path, monkeypatch):
    trained, refitted = set(), []

    def run(self, batches, real=Stepper.run):
        trained.update(np.concatenate(batches))
        return real(self, batches)

    monkeypatch.setattr(Stepper, "run", run)
    monkeypatch.setattr(
        "fairsure.debiasing.afr.AutomaticFeatureReweighting.layers",
        lambda self, train, *_: refitted.append(train.labelled[1]) or [],
    )
    out = run_here(study_of(tmp_path, skewed_rows(), methods=["afr"], recommend=False))[1]
    train = prepared(out).query("split == 'train'")
    unseen = np.setdiff1d(np.arange(540), list(trained))
    assert len(unseen) == 108 and list(refitted[0]) == list(train["label"].cat.codes.iloc[unseen])


def test_the_rows_of_a_unit_are_spared_together():
    spared = rows_held_out_for_refit(pd.DataFrame({"unit": np.arange(300) // 3})).reshape(-1, 3)
    assert spared.sum() == 60 and (spared == spared[:, :1]).all()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("attributes", [{}, {"by": ["group", "x2"]}])
def test_a_training_file_may_leave_the_groups_empty_or_out(ending, attributes, tmp_path):
    rows, found = skewed_rows(), []
    names = attributes.get("by", ["group"])
    for without in (
        lambda own: own.assign(**dict.fromkeys(names)),
        lambda own: own.drop(columns=names),
    ):
        files = {}
        for split, own in rows.replace("dev", "validation").groupby("split"):
            files[split] = str(tmp_path / f"{split}{len(found)}.{ending}")
            own = (without(own) if split == "train" else own).drop(columns="split")
            getattr(own, f"to_{ending}")(files[split], index=False)
        data = {"file": None, "files": files, "features": ["x0", "x1"], **attributes}
        settings = study_of(tmp_path / str(len(found)), rows, data=data)
        assert load_study(settings).setups["generated_main"].methods == NEW
        found.append(prepared(run_here(settings, only={"prepare"})[1]))
    pd.testing.assert_frame_equal(*found)
    assert found[0]["group"].nunique() == 2 * len(names)


def test_a_held_out_copy_brings_no_group_into_training(tmp_path):
    rows = blanked(skewed_rows(2000)).assign(text=[f"a{i} b{i} c{i}" for i in range(2000)])
    rows.loc[rows.index[rows["split"] == "dev"][:20], "text"] = list(rows["text"][:100:5])
    settings = study_of(
        tmp_path, rows, data={"features": []}, max_miss=0.3, model={"encoder": "made-up:bert"}
    )
    train = prepared(run_here(settings, only={"prepare"})[1]).query("split == 'train'")
    assert len(train) > 1200 and train["group"].isna().all()


def test_test_rows_that_repeat_dfrs_are_named(tmp_path):
    rows = blanked(skewed_rows())
    twice = pd.concat([rows, rows.query("split == 'test'").assign(split="dev")])
    out = run_here(study_of(tmp_path, twice), only={"prepare"})[1]
    assert "repeated outside it" in next(out.glob("cache/prepare/*/record.json")).read_text()


def test_an_attribute_that_training_lacks_leaves_the_balanced_sets_balanced(tmp_path):
    rows = skewed_rows().assign(x2=lambda own: own["x2"].mask(own["split"] == "train"))
    data = {"by": ["group", "x2"], "features": ["x0"]}
    test = prepared(run_here(study_of(tmp_path, rows, data=data), only={"prepare"})[1])
    sizes = pd.crosstab(*test.query("split == 'test' and balanced")[["label", "group"]].values.T)
    assert list(sizes["a"]) == list(sizes["b"])


def test_groups_that_come_late_in_the_file_are_found(tmp_path):
    rows = skewed_rows(2000)
    late = rows.assign(group=rows["group"].mask(rows.index < 1000))
    assert "btj" in load_study(study_of(tmp_path, late)).setups["generated_main"].methods


def test_a_row_with_no_label_says_nothing_about_the_groups(tmp_path):
    units = pd.DataFrame({"x0": ["cm"], "group": ["name"]})
    settings = study_of(tmp_path, pd.concat([units, blanked(skewed_rows())]))
    assert load_study(settings).setups["generated_main"].methods == NEW


def test_all_leaves_out_what_needs_groups_and_the_search_has_their_grids(tmp_path):
    rows = blanked(skewed_rows())
    methods = load_study(study_of(tmp_path, rows, methods="all")).setups["generated_main"].methods
    assert methods[:4] == NEW and "btj" not in methods
    grid = {"training": {"dropout": [0]}}
    settings = study_of(tmp_path, rows, search=True, grid=grid, eval_splits=["imbalanced"])
    stages = stages_of(needed(settings))
    # A point for training, Standard, the model under AFR, and JTT's 8 points and 1 run.
    assert (stages["train"], stages["refit"]) == (1 + 1 + 1 + 9, 13 + 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ["standard", "btj", "inlp"]}, "so btj, inlp cannot be trained"),
        ({"skews": [0.5]}, "skews needs them"),
        ({"engine": "fairlib"}, "fairlib engine needs them"),
        ({"method_options": {"jtt": {"upweight": 0}}}, "1 or more"),
    ],
)
def test_what_needs_training_groups_is_refused_by_name(changes, message, tmp_path):
    with pytest.raises(FairsureError, match=message):
        load_study(study_of(tmp_path, blanked(skewed_rows()), **changes))


def test_validation_rows_must_have_groups_then(tmp_path):
    rows = blanked(skewed_rows())
    cases = {
        "there are no validation rows": rows[rows["split"] != "dev"],
        "among the 90 validation rows": rows.assign(
            group=rows["group"].where(rows["split"] == "test")
        ),
    }
    for message, own in cases.items():
        with pytest.raises(FairsureError, match=message):
            run_here(study_of(tmp_path, own), only={"prepare"})
