"""Image features and classifiers against transformers' own, and a whole study of images."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from photos import as_files, encoded, noise, photos, vision_model
from support import command, contents, metrics_of, needed, run_here, small_study, stages_of

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data.hub import fetch_model
from fairsure.data.images import Images
from fairsure.decision import load_model
from fairsure.models.batches import Runtime
from fairsure.models.classifier import classify
from fairsure.models.pretrained import load_pretrained
from fairsure.models.vision import VisionEncoder, load_vision_encoder
from fairsure.study.config.load import load_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PICTURES = [
    noise(w, h, seed=w)
    for w, h in [(40, 30), (1, 1), (3, 50), (64, 3), *[(n, 20) for n in range(20, 30)]]
]


def our_features(folder, target):
    encoder = VisionEncoder(*load_vision_encoder(folder, target), target)
    images = Images([encoded(picture) for picture in PICTURES])
    return encoder.embed(images, range(len(images)), Runtime("cpu"))[0]


def their_features(folder, pooled):
    pipeline = transformers.pipeline("image-feature-extraction", str(folder), pool=pooled)
    features = np.array([np.array(pipeline(picture))[0] for picture in PICTURES])
    return features.reshape(len(PICTURES), -1) if pooled else features[:, 0]


@pytest.mark.parametrize(
    ("kind", "is_classifier", "pooled"),
    [("dinov2", False, True), ("vit", False, True), ("vit", True, False), ("resnet", True, True)],
)
def test_features_are_those_of_transformers_pipeline(kind, is_classifier, pooled, tmp_path):
    """A ViT that was saved as a classifier has no weights for its pooler."""
    folder = vision_model(tmp_path / "model", kind, is_classifier)
    np.testing.assert_allclose(
        our_features(folder, tmp_path), their_features(folder, pooled), atol=1e-5
    )


def test_a_model_with_no_class_token_gives_the_mean_of_its_patches(tmp_path):
    folder = vision_model(tmp_path / "model", "ijepa", is_classifier=True)
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(PICTURES, return_tensors="pt")
    classifier = transformers.AutoModelForImageClassification.from_pretrained(folder)
    with torch.no_grad():
        ours = classifier.classifier(torch.tensor(our_features(folder, tmp_path)))
        np.testing.assert_allclose(ours, classifier(**pixels).logits, atol=1e-5)


def test_a_model_of_images_that_is_given_texts_names_the_option(tmp_path):
    folder = vision_model(tmp_path, "vit", is_classifier=True)
    for run in (partial(load_pretrained, folder, "auto", None), partial(classify, folder, ["a"])):
        with pytest.raises(FairsureError, match="reads images. Name their column with .*image"):
            run()


@pytest.mark.slow
def test_the_default_encoders_features_are_too(tmp_path):
    folder = fetch_model("facebook/dinov2-small", None)
    np.testing.assert_allclose(
        our_features(folder, tmp_path), their_features(folder, True), atol=2e-3
    )


def test_clip_gives_its_embedding_and_a_model_that_masks_at_random_is_refused(tmp_path):
    folder = vision_model(tmp_path / "clip", "clip")
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(PICTURES, return_tensors="pt")
    with torch.no_grad():
        model = transformers.CLIPModel.from_pretrained(folder)
        theirs = model.visual_projection(model.vision_model(**pixels).pooler_output)
    np.testing.assert_allclose(our_features(folder, tmp_path), theirs, atol=1e-5)
    with pytest.raises(FairsureError, match="masks parts at random"):
        load_vision_encoder(vision_model(tmp_path / "mae", "vit_mae"), tmp_path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    rows = photos(900)
    rows.loc[1:9, "image"] = pd.Series(
        [{**rows["image"][0], "path": f"copy{n}.png"} for n in range(9)], range(1, 10)
    )
    table = as_files(rows, folder / "photos.csv")
    pd.DataFrame(
        {"image": [{"bytes": encoded(each), "path": None} for each in PICTURES]}
    ).to_parquet(folder / "noise.parquet")
    settings = small_study(folder, max_miss=0.3, conformal=0.9, baseline=True)
    settings["data"] = {
        "file": str(table),
        "image": "image",
        "ood": [str(folder / "noise.parquet")],
    }
    settings["model"] = {"encoder": str(vision_model(folder / "encoder"))}
    return settings, run_here(settings, views=True)[1], rows


def test_a_study_of_images_learns_finds_copies_and_stores_no_picture(study):
    _, out, rows = study
    metrics = metrics_of(out)
    assert metrics.query("metric == 'accuracy'")["value"].min() > 75
    assert metrics.query("metric == 'roc_auc' and ood_set == 'noise'")["value"].notna().any()
    assert "9 of 900 rows are copies" in (out / "report.html").read_text()
    assert not any(rows["image"][20]["bytes"][-200:] in each for each in contents(out).values())


def test_embedded_images_give_the_results_of_files(study, tmp_path):
    settings, out, rows = study
    rows.to_parquet(tmp_path / "photos.parquet")
    data = settings["data"] | {"file": str(tmp_path / "photos.parquet")}
    other = run_here(settings | {"data": data, "out": str(tmp_path / "out")})[1]
    pd.testing.assert_frame_equal(metrics_of(other), metrics_of(out))


def test_a_changed_image_reruns_the_study_and_a_move_does_not(study, tmp_path):
    settings, out, _ = study
    for name in ("photos", "photos.csv"):
        (shutil.copytree if name == "photos" else shutil.copy)(out.parent / name, tmp_path / name)
    moved = settings | {"data": settings["data"] | {"file": str(tmp_path / "photos.csv")}}
    assert not {"prepare", "encode", "train"} & set(stages_of(needed(moved)))
    (tmp_path / "photos/20.png").write_bytes(encoded(noise()))
    assert {"prepare", "encode", "train"} <= set(stages_of(needed(moved)))
    (tmp_path / "photos/21.png").write_text("not a picture")
    with pytest.raises(FairsureError, match="damaged.* in row 23"):
        run_here(moved | {"out": str(tmp_path / "out")})


def test_predict_reviews_an_unusable_image_and_monitor_reads_what_it_wrote(study, tmp_path):
    _, out, _ = study
    rows = photos(120, seed=1)
    rows.loc[:1, "image"] = pd.Series([None, {"bytes": b"junk", "path": "junk.png"}])
    rows.to_parquet(tmp_path / "new.parquet")
    said = command("predict", out, "new.parquet", "--out", "decided.csv", cwd=tmp_path)
    decided = pd.read_csv(tmp_path / "decided.csv")
    assert "missing, damaged or too large in 2 rows" in " ".join(said.split())
    assert (
        list(decided["reason"][:2]) == ["no score"] * 2 and decided["prediction"][:2].isna().all()
    )
    assert (
        decided["image"][5].endswith("/5.png")
        and (decided["prediction"] == rows["label"]).mean() > 0.75
    )
    model = load_model(out)
    np.testing.assert_allclose(model.predict(rows)["prob_yes"], decided["prob_yes"], atol=1e-5)
    assert model.predict([tmp_path / "absent.png"])["abstain"].all()
    assert not model.monitor(tmp_path / "decided.csv").broken
    rows[::-1].to_parquet(tmp_path / "new.parquet", index=False)
    with pytest.raises(FairsureError, match="no longer has the image"):
        model.monitor(tmp_path / "decided.csv")
    with pytest.raises(FairsureError, match="most of the rows. A path starts from"):
        model.predict(rows.assign(image="absent.png"))


def test_an_audit_runs_an_image_classifier_as_transformers_does(tmp_path):
    folder, rows = vision_model(tmp_path / "model", "vit", is_classifier=True), photos(400)
    table = as_files(rows, tmp_path / "rows.csv")
    options = {"model": str(folder), "image": "image", "bootstrap": 0, "worse_than_chance": True}
    result = fairsure.audit(table, review_budget=0.3, **options)
    paths = [str(tmp_path / path) for path in pd.read_csv(table)["image"]]
    answers = transformers.pipeline("image-classification", str(folder))(paths)
    theirs = np.array([{each["label"]: each["score"] for each in row}["yes"] for row in answers])
    accuracy = result.metrics.query("metric == 'accuracy' and eval_split == 'imbalanced'")["value"]
    assert accuracy.item() == pytest.approx(
        100 * np.mean((theirs > 0.5) == (rows["label"] == "yes"))
    )
    result.save(tmp_path / "audit")
    decided = load_model(tmp_path / "audit").predict([*paths[:30], "absent.png"])
    np.testing.assert_allclose(decided["prob_yes"][:30], theirs[:30], atol=1e-5)
    assert decided["reason"][30] == "no score"
    (tmp_path / "rows/3.png").unlink()
    with pytest.raises(FairsureError, match="no such file, in row 5"):
        fairsure.audit(table, **options)


def test_the_config_for_images(tmp_path):
    settings = small_study(tmp_path) | {"data": {"file": "rows.csv", "image": "image"}}
    (setup,) = load_study(settings).setups.values()
    assert setup.model.encoder == "facebook/dinov2-small"
    for model in ({"lora": 4}, {"fine_tune": True}, {"max_tokens": 9}):
        with pytest.raises(FairsureError, match="images stays frozen"):
            load_study(settings | {"model": model})
