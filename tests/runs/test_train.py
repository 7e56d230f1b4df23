import csv
import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import QUICK, assert_same_model, blobs, cosines, fail_on_call, write_images

from rotaframe import InputError, RotaframeWarning, RotatedFrameClassifier, load, train
from rotaframe.encoders.images import ImageEncoder
from rotaframe.runs.stored.folder import locked
from rotaframe.tuning.recipes import RECIPES

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_moved_run_predicts_names_as_typed_after_data_and_backbone_are_gone(tiny_dino, tmp_path):
    names = ["1", "10", "007", "NA", "1.0"]
    data = write_images(tmp_path / "data", dict.fromkeys(names, 5))
    backbone = shutil.copytree(tiny_dino, tmp_path / "backbone")
    train(data, tmp_path / "run", backbone=backbone)
    for folder in (data, backbone):
        shutil.rmtree(folder)
    run = load((tmp_path / "run").rename(tmp_path / "moved"))
    new = write_images(tmp_path / "new", dict.fromkeys(names, 1), seed=1)
    assert [each.label for each in run.predict([new / name / "0.png" for name in names])] == names
    lacking = write_images(tmp_path / "lacking", {"1": 2, "10": 0, "NA": 2}, seed=2, order=names)
    assert run.evaluate(lacking)["balanced_accuracy"] == 1


def test_the_cache_serves_only_the_same_file_under_the_same_settings(tiny_dino, tmp_path, capsys):
    data = write_images(tmp_path / "data", {"a": 4, "b": 4})
    backbone = shutil.copytree(tiny_dino, tmp_path / "backbone")

    def cached(**options):
        train(
            data,
            tmp_path / "run",
            backbone=backbone,
            cache=tmp_path / "cache",
            overwrite=True,
            **options,
        )
        return int(capsys.readouterr().err.split(" of 8 cached")[0][-1])

    assert [cached(), cached(), cached(image_size=16)] == [0, 8, 0]
    run = load(tmp_path / "run")
    with pytest.MonkeyPatch.context() as patch:
        fail_on_call(patch, ImageEncoder, "infer", 1, AssertionError)
        run.evaluate(data, cache=tmp_path / "cache")
    before = (file := data / "a" / "0.png").stat()
    Image.new("RGB", (16, 16)).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached() == 7
    weights = bytearray((backbone / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (backbone / "model.safetensors").write_bytes(weights)
    assert cached() == 0
    for file in (tmp_path / "cache").iterdir():
        file.write_text("damaged" * 100)
    assert cached() == 0


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_test_labels_change_nothing_in_the_model(tune, photos, tiny_dino, tmp_path):
    swapped = write_images(tmp_path / "swapped", {"cat": 5, "ant": 5, "bee": 5}, seed=1)
    options = {"backbone": tiny_dino} if tune == "frozen" else QUICK | {"method": "tau-norm"}
    for name, test in (("one", photos / "test"), ("other", swapped)):
        train(photos / "train", tmp_path / name, test=test, **options)
    assert_same_model(tmp_path / "one", tmp_path / "other")


def test_the_estimator_is_the_frozen_path(tmp_path):
    features, labels = blobs([60, 20, 5], noise=2)
    predictions = train((features, labels), tmp_path).predict(features, prior="uniform")
    expected = RotatedFrameClassifier().fit(features, labels).predict_proba(features).max(1)
    assert [each.probability for each in predictions] == pytest.approx(expected, abs=1e-4)


def test_a_run_is_never_overwritten_unasked_or_by_a_failing_run(tmp_path):
    train(blobs([5, 5]), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        train(blobs([5, 5, 5]), tmp_path)
    with pytest.raises(InputError, match="only one class"):
        train(blobs([5]), tmp_path, overwrite=True)
    with locked(tmp_path), pytest.raises(InputError, match="Another run"):
        train(blobs([5, 5, 5]), tmp_path, overwrite=True)
    assert len(load(tmp_path).classes) == 2
    train(blobs([5, 5, 5]), tmp_path, overwrite=True)
    assert len(load(tmp_path).classes) == 3
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_that_is_not_a_run_is_never_used(photos):
    with pytest.raises(InputError, match="holds something else"):
        train(blobs([5, 5]), photos, overwrite=True)


def test_the_run_folder_holds_settings_and_each_epochs_metrics(photo_run):
    assert json.loads((photo_run.folder / "run.json").read_text())["settings"]["recipe"] == "fast"
    rows = list(csv.DictReader((photo_run.folder / "metrics.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in rows] == list(range(1, 9))
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"])


def test_the_papers_schedule():
    recipe = RECIPES["paper"]
    rates = [recipe.lr * recipe.schedule((epoch + 0.5) / 600, 600) for epoch in (0, 7, 304, 599)]
    assert rates == pytest.approx([0.05, 0.1, 0.05, 0], abs=1e-5)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_can_stop_early(recipe, photos, tmp_path):
    train(photos, tmp_path, backbone="resnet20", recipe=recipe, stop_after=1, lr=0.01)
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 2


def test_rotation_keeps_pretrained_angles_and_early_blocks(tiny_dino, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(60, 16, 16, 3))
    train((noise, [0, 1] * 30), tmp_path, backbone=tiny_dino, tune="rotate", lr=0.01)
    before, after = (
        load_file(f / "model.safetensors") for f in (tiny_dino, tmp_path / "model/backbone")
    )
    assert before.keys() == after.keys()
    for name, weight in before.items():
        if "layer.1" in name and weight.ndim == 2:
            assert not torch.allclose(after[name], weight)
            torch.testing.assert_close(cosines(after[name]), cosines(weight), atol=1e-5, rtol=0)
        elif "layer.0" in name or "embeddings" in name:
            assert torch.equal(after[name], weight)


@pytest.mark.parametrize(
    "options",
    [
        {"rotation": {}},
        {"rotation": {"method": "ogd"}},
        {"rotation": {"method": "relaxed", "block_size": 16, "gain": True}},
        {"rotation": {"sample": 0.25, "round_steps": 3}, "method": "kcl"},
        {"rotation": {"classifier": "only"}, "method": "ce"},
        {"tune": "full", "penalty": "energy", "method": "ce"},
        {"tune": "full", "penalty": "srip"},
    ],
    ids=str,
)
def test_opt_variants_learn_from_scratch(options, photos, tmp_path):
    run = train(photos, tmp_path, **QUICK | {"tune": "rotate", "epochs": 6, "lr": 0.03} | options)
    assert run.scores["test"]["balanced_accuracy"] > 0.65


def test_a_timm_backbone_tunes_fully(photos, timm_folder, tmp_path):
    run = train(photos, tmp_path, backbone=timm_folder("test_resnet"), tune="full", image_size=32)
    assert load(tmp_path).evaluate(photos) == run.scores["test"]
    assert run.scores["test"]["balanced_accuracy"] > 0.9
    tuned = load_file(tmp_path / "model/backbone/model.safetensors")
    assert not any(tuned[name].any() for name in tuned if name.endswith("running_mean"))


def test_a_time_limit_ends_tuning_with_a_usable_model(photos, tmp_path):
    train(photos, tmp_path, **QUICK | {"epochs": 10**6, "time_limit": "1s"})
    assert load(tmp_path).predict(photos / "test/ant/0.png")[0].label in ("ant", "bee", "cat")


def test_a_time_limit_cuts_extraction_short_but_keeps_every_class(tiny_dino, tmp_path):
    data = write_images(tmp_path / "data", {"a": 40, "b": 3})
    options = {"backbone": tiny_dino, "image_size": 256, "cache": tmp_path / "cache"}
    with pytest.warns(RotaframeWarning, match="allowed only 8 of 43"):
        run = train(data, tmp_path / "run", time_limit="0.001s", **options)
    assert run.evaluate(data)["balanced_accuracy"] == 1


def test_classes_of_one_image_each_still_give_a_model(tmp_path):
    run = train((np.eye(3), ["a", "b", "c"]), tmp_path)
    assert list(run.scores) == ["training"]
    assert [each.label for each in run.predict(np.eye(3))] == ["a", "b", "c"]
