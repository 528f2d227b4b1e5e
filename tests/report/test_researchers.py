"""Setups side by side, scores against SR, and figures' captions."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import yaml
from support import command, predictions, skewed_rows

import fairsure
from fairsure.report.figures import style
from fairsure.report.skew import SkewResults
from fairsure.report.views import Legend, Panel, SetupScope, SkewPoint
from fairsure.results.gather import Results, select


@pytest.mark.slow
def test_two_setups_get_one_table_one_figure_and_one_recommendation(tmp_path):
    skewed_rows(2000).to_csv(tmp_path / "rows.csv", index=False)
    inputs = {"weak": ["x1"], "good": ["x0", "x1"]}
    config = {"setups": {n: {"data": {"features": f}, "seeds": [7]} for n, f in inputs.items()}}
    config |= {"eval_splits": ["imbalanced"], "training": {"max_epochs": 3}, "baseline": False}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(config))
    words = "run rows.csv --config two.yaml --methods btj --scores sr --seeds 1 --max-miss 0.25"
    output = command(*words.split(), "--out", "out", cwd=tmp_path)
    assert (
        "because it did better than" in " ".join(output.split())
        and output.count("Errors stay within") == 1
    )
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


def test_a_cost_starts_where_it_lasts_to_the_highest_skew():
    # By skew: BTJ's AURC for two seeds, where Standard's is 0.1.
    areas = {0.5: [0.2, 0.2], 0.6: [0.09, 0.3], 0.7: [0.2, 0.2], 0.8: [0.3, 0.3]}
    rows, panels = [], []
    for skew, own in areas.items():
        where = {"setup": str(skew), "eval_split": "imbalanced", "score": "sr", "metric": "aurc"}
        for seed, area in enumerate(own):
            rows += [
                where | {"debiasing": m, "seed": seed, "value": v}
                for m, v in (("standard", 0.1), ("btj", area))
            ]
        change = {"value": sum(own) / 2 - 0.1, "low": min(own) - 0.1, "high": 0.3}
        rows.append(where | change | {"debiasing": "btj", "metric": "aurc_vs_standard"})
        scope = SetupScope(
            str(skew),
            "file",
            ["imbalanced"],
            ["standard", "btj"],
            ["sr"],
            [],
            2,
            False,
            True,
            False,
        )
        panels.append(Panel(replace(scope, point=SkewPoint("main", skew)), "imbalanced"))
    sweep = SkewResults(
        Results.of({"metrics": [pd.DataFrame(rows)]}, {}, []), Legend({}, {}, {}, False), panels
    )
    assert [sweep.change(p, "btj").verdict for p in panels] == [
        "worse",
        "tie",
        "worse",
        "worse",
    ]
    assert sweep.costs_from("imbalanced", "btj") == 0.7
