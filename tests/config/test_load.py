import pytest
from support import skewed_rows

from fairsure.common.errors import FairsureError
from fairsure.study.config.load import load_study


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"training": {"learning_rat": 1}}, "Did you mean 'learning_rate'"),
        (
            {"setups": {"a": {"data": {"source": "demo", "lable": "x"}}}},
            "setups.a.data.lable.*'label'",
        ),
        ({"methods": ["BTJ"]}, "Did you mean 'btj'"),
        ({"scores": ["hug"]}, "Did you mean 'huq'"),
        ({"method_options": {"adv": {"strenght": 1}}}, "Did you mean 'strength'"),
        ({"balanced": {"training": {"batch": 1}}}, "Did you mean 'batch_size'"),
        ({"score_options": {"huq": {"aleatoric": "md"}}}, "'sr' or 'deepfool'"),
        ({"grid": {"training": {"dropout": [2]}}}, "less than 1"),
        ({"seeds": [1, 1]}, "twice"),
        ({"target_risk": 5}, "less than 1"),
        ({"base": "papers"}, "Did you mean 'paper'"),
        ({"format_version": 99}, "format_version"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(FairsureError, match=message):
        load_study(given)


def test_yaml_strings_become_numbers():
    (setup,) = load_study({"training": {"learning_rate": "1e-5"}, "seeds": "4"}).setups.values()
    assert (setup.training.learning_rate, setup.seeds) == (1e-5, [4])


def test_a_study_with_its_own_data_inherits_nothing_from_the_demo():
    study = load_study({"data": {"file": "a.csv"}})
    assert (
        study.stand_in,
        study.setups["main"].target_risk,
        len(study.setups["main"].methods),
    ) == (False, None, 9)


def test_joint_is_off_in_the_paper_and_for_the_fairlib_engine():
    studies = (
        load_study({"base": "paper"}),
        load_study({"data": {"file": "a.csv"}, "engine": "fairlib"}),
    )
    assert {len(setup.methods) for study in studies for setup in study.setups.values()} == {8}


def test_a_users_key_beats_the_same_key_in_a_setup_of_the_base():
    assert load_study({"base": "paper"}).setups["mlp"].seeds == [1, 2, 3, 4, 5]
    assert load_study({"base": "paper", "seeds": [7]}).setups["mlp"].seeds == [7]


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"data": {"file": "a.csv", "skew": "strong"}}, "data.skew .* give skews"),
        ({"data": {"source": "moji", "skew": "mild"}}, "data.skew"),
        ({"data": {"cut": 0.5}}, "data.cut"),
        ({"data": {"source": "bios", "split": "fold"}}, "data.split"),
        ({"data": {"file": "a.csv", "categorical": ["zip"]}}, "data.categorical"),
        ({"data": {"file": "a.parquet", "encoding": "cp1252"}}, "data.encoding"),
        ({"data": {"file": "a.jsonl", "columns": ["a", "b"]}}, "data.columns"),
        ({"data": {"file": "a.csv"}, "ood_scores": ["sr"]}, "ood_scores"),
        ({"data": {"file": "a.csv"}, "sources": {"bios": "copy"}}, "sources"),
        ({"data": {"file": "split.csv", "time": "x0"}}, "data.time"),
        ({"data": {"file": "split.csv"}, "calibration_share": 0.2}, "calibration_share"),
        (
            {
                "setups": {
                    "a": {"data": {"source": "demo"}},
                    "b": {"data": {"source": "moji", "skew": "mild"}},
                }
            },
            "setups.b.data.skew",
        ),
    ],
)
def test_a_key_with_no_effect_on_the_data_is_refused(given, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skewed_rows(40).assign(split=["train", "dev", "calib", "test"] * 10).to_csv("split.csv")
    with pytest.raises(FairsureError, match=f"^{key}") as refusal:
        load_study(given)
    assert "has no effect" in str(refusal.value)
    (note,) = load_study(given | {"format_version": 3}).notes  # as `fairsure run` stored it
    assert note.text == str(refusal.value)


@pytest.mark.parametrize(
    "given",
    [
        {"data": {"skew": "mild"}},
        {"data": {"file": "a.csv", "categorical": ["Label"]}},
        {"data": {"file": "a.parquet", "encoding": "cp1252", "ood": ["b.csv.gz"]}},
        {"base": "paper", "ood_scores": ["sr"]},  # the MLP alone has no OOD rows
        {"base": "paper", "data": {"ood_sources": []}},  # its ood_scores are not the user's
    ],
)
def test_a_key_with_an_effect_on_some_setup_is_taken(given):
    assert load_study(given).notes == []
