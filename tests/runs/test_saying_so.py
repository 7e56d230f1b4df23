"""A run that failed says so, damage is noticed, and nothing else need be heard."""

import csv
import re
import shutil
import sqlite3
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import blobs
from torch import nn

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train
from rotaframe.geometry.statistics import class_means
from rotaframe.methods.learner import Task
from rotaframe.methods.registry import METHODS


def noise(counts, copies=1):
    labels = np.repeat(np.arange(len(counts)), counts)
    features = np.random.default_rng(0).normal(size=(len(labels), 60))
    return np.tile(features, (copies, 1)), np.tile(labels, copies)


def test_failures_are_in_the_terminal_and_head_the_report(tmp_path, shell):
    features, labels = noise([40, 20, 1], copies=1)
    np.savez(data := tmp_path / "data.npz", x=features, y=np.array(["a", "b", "<i>"])[labels])
    status, _, err = shell("train", data, "--out", tmp_path / "run", "--quiet")
    chance, unscored = err.splitlines()
    assert (status, chance.startswith("Warning: The model is near chance")) == (0, True)
    assert re.search("could not be scored.*<i>", unscored)
    top = (tmp_path / "run/report.html").read_text().split('id="headline"')[0]
    assert re.search("near chance.*\n.*could not be scored.*&lt;i&gt;", top)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("as_images", [False, True])
def test_copies_do_not_make_noise_look_learnable(as_images, tiny_dino, tmp_path):
    features, labels = noise([14, 10], copies=4)
    inputs = (128 + 30 * features).reshape(-1, 4, 5, 3).astype(np.uint8) if as_images else features
    with pytest.warns(RotaframeWarning, match="near chance"):
        run = train((inputs, labels), tmp_path, backbone=tiny_dino)
    assert run.scores["cross_validation"]["balanced_accuracy"] < 0.7


@pytest.mark.usefixtures("no_report")
def test_a_quiet_run_that_went_well_makes_no_sound(photos, tiny_dino, tmp_path, capfd):
    with warnings.catch_warnings(action="error", category=RotaframeWarning):
        run = train(photos, tmp_path / "run", backbone=tiny_dino, quiet=True)
        run.evaluate(photos, quiet=True)
        resume(run.folder, quiet=True)
        compare(photos, tmp_path / "all", methods=["rbl"], seeds=1, backbone=tiny_dino, quiet=True)
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("no_report")
def test_a_warning_that_is_made_an_error_loses_no_model(tmp_path):
    with warnings.catch_warnings(action="error"), pytest.raises(RotaframeWarning):
        train(noise([20, 20]), tmp_path)
    assert load(tmp_path).scores


@pytest.mark.usefixtures("no_report")
def test_unix_times_keep_their_seconds_from_a_file_to_onnx(tmp_path):
    labels = np.arange(60) % 3
    times = 1.7e9 + 20 * labels + np.random.default_rng(0).normal(size=60)
    np.savez(data := tmp_path / "data.npz", x=times[:, None], y=labels)
    run = load(train(data, tmp_path / "run").folder)
    assert run.evaluate(data)["accuracy"] == 1
    session = onnxruntime.InferenceSession(run.export())
    assert (session.run(None, {"embeddings": times[:, None]})[0].argmax(1) == labels).all()


def test_one_image_with_its_channels_first_is_one_prediction(photo_run, photos):
    pixels = np.array(Image.open(photos / "test/bee/0.png"))
    predictions = photo_run.predict(torch.from_numpy(pixels).permute(2, 0, 1) / 255)
    assert [each.label for each in predictions] == ["bee"]


@pytest.mark.parametrize("file", ["classifier.safetensors", "backbone/model.safetensors"])
def test_weights_that_are_not_finite_are_damage(file, photo_run, tmp_path):
    path = shutil.copytree(photo_run.folder / "model", tmp_path / "model") / file
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    max(tensors.values(), key=torch.numel).view(-1)[0] = torch.nan
    save_file(tensors, path)
    with pytest.raises(InputError, match=r"damaged.*not finite"):
        load(tmp_path / "model")


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("damage", ["zeroblob(length(value))", "zeroblob(3)", "7"])
def test_damaged_cache_entries_are_worked_out_again(damage, photos, tiny_dino, tmp_path):
    options = {"backbone": tiny_dino, "cache": tmp_path / "cache"}
    expected = train(photos / "train", tmp_path / "one", **options).scores["cross_validation"]
    for file in options["cache"].iterdir():
        with closing(sqlite3.connect(file)) as database, database:
            database.execute(f"UPDATE kept SET value = {damage} WHERE rowid = 2")
    with pytest.warns(RotaframeWarning, match="1 damaged entries") as caught:
        scores = train(photos / "train", tmp_path / "other", **options).scores["cross_validation"]
    assert len(caught) == len([*options["cache"].iterdir()])
    assert (scores["samples"], scores["accuracy"]) == (expected["samples"], expected["accuracy"])


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("tune", ["frozen", "rotate"])
@pytest.mark.parametrize("has_val", [False, True])
def test_a_run_keeps_its_samples_and_held_out_scores(tune, has_val, photos, tiny_dino, tmp_path):
    options = {"backbone": tiny_dino, "tune": tune, "val": photos / "test" if has_val else None}
    run = train(photos / "train", tmp_path, **options)
    lines = list(csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()))
    assert len(lines) == 44 + 15 * has_val
    assert all(Path(line["sample"]).parent.name == line["label"] for line in lines)
    held_out = load_file(tmp_path / "held_out.safetensors")
    kept = [lines[row] for row in held_out["rows"]]
    assert [line["label"] for line in kept] == [run.classes[label] for label in held_out["labels"]]
    assert len(kept) == next(iter(run.scores.values()))["samples"]
    if tune == "rotate":  # The same model scored them, so it can do so again.
        found = run.predict([line["sample"] for line in kept], prior="uniform")
        predicted = [each.probability for each in found]
        assert predicted == pytest.approx(held_out["logits"].softmax(1).amax(1).tolist(), abs=1e-4)


@pytest.mark.parametrize("method", sorted(METHODS))
def test_every_head_starts_fitted(method):
    features, labels = map(torch.from_numpy, blobs([20, 20, 20]))
    means = class_means(features, labels, 3)
    task = Task(nn.Identity(), 16, labels.bincount(), pretrained=True, means=means - means.mean(0))
    for each in (task, replace(task, projection=8)):
        logits = METHODS[method].learner(each).classifier()(features - means.mean(0))
        assert (logits.argmax(1) == labels).float().mean() > 0.9
