"""A run's results under readable paths, from Python, and after its cluster job has failed."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from support import jobs_in, run_here, skewed_rows, small_study, snakemake

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.study.stages import train
from fairsure.study.stages.runner import run_job
from fairsure.study.stages.spares import discard_spares

RUN = "runs/generated_main/btj/seed_1/imbalanced"


def identified_rows():
    rows = skewed_rows()
    ids = np.random.default_rng(0).permutation(len(rows))
    return rows.assign(id=5000 + ids, case_no=[f"{number:05}" for number in ids])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    skewed_rows(40, seed=1).assign(x0=9.0).to_csv(folder / "far.csv", index=False)
    settings = small_study(folder, identified_rows(), data={"ood": [str(folder / "far.csv")]})
    return settings, run_here(settings)[1]


@pytest.mark.parametrize("eval_split", ["imbalanced", "balanced"])
def test_outputs_have_the_scores_and_the_users_own_ids(finished, eval_split):
    outputs = fairsure.load(finished[1]).outputs("btj", eval_split=eval_split)
    assert list(outputs)[:3] == ["id", "file_id", "case_no"]
    source = identified_rows().set_index("id").loc[outputs["file_id"]]
    for column in ("label", "group", "case_no"):
        assert list(outputs[column]) == list(source[column])
    top = softmax(np.stack(outputs["logits"]), axis=1).max(axis=1)
    np.testing.assert_allclose(outputs["uncertainty_sr"], 1 - top, atol=1e-6)
    assert outputs["uncertainty_md"].notna().all()


def test_ood_rows_have_scores_and_training_rows_have_ids(finished):
    study = fairsure.load(finished[1])
    assert study.outputs("btj", split="ood")["uncertainty_md"].notna().sum() == 40
    training = study.outputs("btj", split="train")
    assert set(identified_rows().set_index("id").loc[training["file_id"], "split"]) == {"train"}


def test_the_readable_path_follows_the_settings_even_in_a_copy_without_links(finished, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out")
    before = pd.read_parquet(out / RUN / "test_outputs.parquet")
    expected = fairsure.load(out).outputs("btj")
    np.testing.assert_array_equal(np.stack(before["logits"]), np.stack(expected["logits"]))
    changes = {"out": str(out), "methods": ["btj"], "training": {"max_epochs": 1, "batch_size": 64}}
    run_here(finished[0] | changes)
    after = pd.read_parquet(out / RUN / "test_outputs.parquet")
    assert not np.array_equal(np.stack(before["logits"]), np.stack(after["logits"]))
    assert [path.name for path in out.glob("runs/*/*")] == ["btj"]


def test_a_users_file_at_a_readable_path_is_never_replaced(finished, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out", symlinks=True)
    mine = out / RUN / "test_scores.parquet"
    mine.unlink()
    pd.DataFrame({"mine": [1]}).to_parquet(mine)
    with pytest.raises(FairsureError, match="in the way"):
        run_here(finished[0] | {"out": str(out), "seeds": [1, 2]})
    assert list(pd.read_parquet(mine)) == ["mine"]


@pytest.mark.slow
def test_one_run_can_be_asked_for_by_its_path(tmp_path):
    settings = small_study(tmp_path, out="out", seeds=[1, 2])
    output = snakemake(tmp_path, settings, f"out/{RUN}/test_scores.parquet")
    stages = ("prepare", "encode", "train", "predict", "score", "run_files")
    assert jobs_in(output) == dict.fromkeys(stages, 1)
    assert "uncertainty_md" in pd.read_parquet(tmp_path / "out" / RUN / "validation_scores.parquet")
    # Any other link is a target too, and is never taken for an up-to-date source file.
    link = tmp_path / "out" / RUN / "validation_scores.parquet"
    before = pd.read_parquet(link)
    settings["training"]["batch_size"] = 17
    assert jobs_in(snakemake(tmp_path, settings, link.relative_to(tmp_path)))["train"] == 1
    assert not pd.read_parquet(link).equals(before)
    misspelt = f"out/{RUN}/test_scores.parquet".replace("btj", "bjt")
    assert "Did you mean" in snakemake(tmp_path, settings, misspelt, "-n", ok=False)


def test_training_is_not_lost_when_a_later_job_of_its_group_fails(tmp_path, monkeypatch):
    plan, out = run_here(small_study(tmp_path, methods=["btj"]), only={"prepare", "encode"})
    (job,) = (job for job in plan.jobs.values() if job.stage == "train")
    run_job(plan, job, out, grouped=True)
    weights = next((out / job.folder).glob("*.safetensors"))
    trained = weights.read_bytes()
    shutil.rmtree(out / job.folder)  # Snakemake does this to every job of a failed group.
    discard_spares(plan, out)
    monkeypatch.delattr(train, "train")
    run_job(plan, job, out, grouped=True)
    assert weights.read_bytes() == trained
    discard_spares(plan, out)
    assert not list(out.glob("cache/spares/*/*"))
