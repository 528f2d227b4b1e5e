"""Setups side by side, scores against SR, and figures' captions."""

import json

import pandas as pd
import pytest
import yaml
from support import command, predictions, skewed_rows

import fairsure
from fairsure.report.figures import style
from fairsure.results.gather import select


@pytest.mark.slow
def test_two_setups_get_one_table_one_figure_and_one_recommendation(tmp_path):
    skewed_rows(2000).to_csv(tmp_path / "rows.csv", index=False)
    inputs = {"weak": ["x1"], "good": ["x0", "x1"]}
    config = {"setups": {n: {"data": {"features": f}, "seeds": [7]} for n, f in inputs.items()}}
    config |= {"eval_splits": ["imbalanced"], "training": {"max_epochs": 3}, "baseline": False}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(config))
    words = "run rows.csv --config two.yaml --methods btj --scores sr --seeds 1 --max-miss 0.25"
    output = command(*words.split(), "--out", "out", cwd=tmp_path)
    assert "favour good" in output and output.count("goals are certified") == 1
    assert json.loads((tmp_path / "out/decision.json").read_text())["recommended"] == ["good"]
    table = pd.read_csv(tmp_path / "out/tables/setups.csv").set_index("Setup")
    assert table.Choice.str.startswith("recommended").to_dict() == {"good": True, "weak": False}
    assert (tmp_path / "out/figures/tradeoff.png").exists()
    assert "recommended" not in (tmp_path / "out/tables/setups.tex").read_text()
    assert fairsure.load(tmp_path / "out", "good").decision.seed == 1


def test_each_score_is_paired_with_sr():
    frame = predictions(3000)
    frame = frame.assign(uncertainty_noise=frame.index % 97)
    metrics = select(fairsure.audit(frame, bootstrap=200).metrics, eval_split="imbalanced")
    areas, changes = (
        select(metrics, metric=m).set_index("score") for m in ("rc_auc", "rc_auc_vs_sr")
    )
    noise, entropy = changes.loc["noise"], changes.loc["entropy"]
    assert noise.value == pytest.approx(areas.value["noise"] - areas.value["sr"]) and noise.low > 0
    # With two classes entropy ranks as SR does, so pairing leaves nearly no doubt.
    assert entropy.low <= 0 <= entropy.high < (areas.high - areas.low)["sr"] / 3


def test_warnings_and_missing_letters_go_to_the_caption(tmp_path, monkeypatch):
    monkeypatch.setattr(style, "CJK_FONTS", [])
    fairsure.audit(predictions(70, groups=("中文", "b")), bootstrap=0).save(tmp_path)
    caption = (tmp_path / "figures/group_abstention.txt").read_text()
    assert "handful of rows" in caption and "show as boxes" in caption


def test_version():
    assert command("--version") == f"fairsure {fairsure.__version__}\n"
