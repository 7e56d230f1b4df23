"""Inner features, `--tune auto` and the presets."""

import json
from itertools import count

import numpy as np
import pytest
import torch
from support import assert_same_model, blobs, fail_on_call

from rotaframe import InputError, compare, load, resume, train
from rotaframe.compute.clock import Clock
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.folds import Folds
from rotaframe.methods.registry import METHODS
from rotaframe.methods.selection import select_and_fit
from rotaframe.models.catalog import open_backbone
from rotaframe.training import auto, tuned
from rotaframe.training.loop import Loop
from rotaframe.training.modes import settle_mode
from rotaframe.training.settings import Settings

pytestmark = pytest.mark.usefixtures("no_report")


def chosen(run):
    return json.loads((run.folder / "results.json").read_text())["chosen"]


def encoding(run):
    return json.loads((run.folder / "model/model.json").read_text())["encoding"]


@pytest.mark.parametrize(("to_beat", "winner"), [(0.0, "rotate"), (1.0, "frozen")])
def test_auto_keeps_the_better_model(to_beat, winner, tiny_dino, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(auto.AutoTraining, "_score_frozen", lambda *_: to_beat)
    run = train(photos, tmp_path / "auto", backbone=tiny_dino, tune="auto", epochs=2)
    alone = train(photos, tmp_path / "alone", backbone=tiny_dino, tune=winner, epochs=2)
    assert chosen(run)["tune"] == winner
    assert_same_model(run.folder, alone.folder)


def test_auto_stops_tuning_that_is_far_behind(tiny_dino, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(auto.TunedTraining, "validate", lambda _: {"val_balanced_accuracy": 0.4})
    run = train(photos, tmp_path, backbone=tiny_dino, preset="best")
    messages = capsys.readouterr().err
    assert ("too far behind" in messages, "Epoch 2" in messages) == (True, False)
    assert (chosen(run)["tune"], chosen(run)["frozen_validation"]) == ("frozen", 1)


def test_auto_keeps_the_frozen_model_if_tuning_diverges(tiny_dino, photos, tmp_path):
    run = train(photos, tmp_path, backbone=tiny_dino, tune="auto", lr=1e30)
    assert (chosen(run)["tune"], run.scores["test"]["balanced_accuracy"]) == ("frozen", 1)


def test_auto_out_of_time_keeps_the_frozen_model(tiny_dino, photos, tmp_path):
    run = train(photos, tmp_path, backbone=tiny_dino, preset="best", time_limit="0.01s")
    assert (chosen(run)["tune"], "tuned_validation" in chosen(run)) == ("frozen", False)


def test_auto_resumes(tiny_dino, photos, tmp_path, monkeypatch):
    options = {"backbone": tiny_dino, "tune": "auto", "epochs": 2}
    monkeypatch.setattr(auto.AutoTraining, "_score_frozen", lambda *_: 0.0)
    unbroken = train(photos, tmp_path / "unbroken", **options)
    fail_on_call(monkeypatch, Loop, "_end_epoch", 2)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "broken", **options)
    assert_same_model(resume(tmp_path / "broken").folder, unbroken.folder)


def test_presets_fill_only_what_was_left_open(tiny_dino):
    def settled(backbone, **options):
        settings = settle_mode(Settings(**options), backbone and open_backbone(backbone))
        return settings.tune, settings.time_limit, settings.epochs

    assert settled(tiny_dino, preset="fast") == ("auto", "10m", None)
    assert settled(tiny_dino, preset="best", time_limit="2h") == ("auto", "2h", None)
    assert settled(tiny_dino, preset="best", method="kcl") == ("rotate", "1h", None)
    assert settled("resnet20", preset="best", tune="auto") == ("full", None, 150)
    assert settled(None, preset="best") == ("frozen", "1h", None)


def test_what_cannot_be_combined_is_refused(tiny_dino, photos, tmp_path):
    with pytest.raises(InputError, match="one mode for every method"):
        compare(photos, tmp_path, backbone=tiny_dino, preset="best")
    with pytest.raises(InputError, match="int8 is for frozen"):
        train(photos, tmp_path, backbone=tiny_dino, tune="full", precision="int8")
    with pytest.raises(InputError, match="whole networks from scratch"):
        train(photos, tmp_path, backbone=tiny_dino, tune="full", recipe="fast")


@pytest.mark.parametrize("inner", [0, 1])
def test_inner_features_are_used_only_if_they_help(inner):
    telling, labels = blobs([60, 30, 12], noise=1.5)
    noise = np.random.default_rng(1).normal(size=telling.shape).astype(np.float32)
    features = torch.from_numpy(np.hstack([noise, telling] if inner else [telling, noise]))
    folds = Folds(features, labels, 3, seed=0, optional={"inner": slice(16, None)})
    selected = select_and_fit(METHODS["rbl"], folds, 0, Clock())
    assert selected.chosen["inner"] == inner
    assert selected.classifier.weights[0][:, 16:].any() == inner
    assert balanced_accuracy(selected.classifier(features), labels) > 0.85


@pytest.mark.parametrize("pays", [False, True])
def test_a_tuned_model_mirrors_only_if_that_validates_better(
    pays, tiny_dino, photos, tmp_path, monkeypatch
):
    scores = count(step=1 if pays else 0)
    monkeypatch.setattr(tuned, "balanced_accuracy", lambda *_: next(scores) / 100)
    options = {"backbone": tiny_dino, "tune": "rotate", "epochs": 1, "val": photos / "test"}
    run = train(photos / "train", tmp_path, **options)
    assert encoding(run)["mirror"] == pays
    error = load(tmp_path).evaluate(photos)["calibration_error"]
    assert error == pytest.approx(run.scores["validation"]["calibration_error"], abs=1e-5)


@pytest.mark.parametrize("refit", ["auto", "never"])
def test_a_tuned_head_is_refitted_unless_told(refit, tiny_dino, photos, tmp_path, monkeypatch):
    later_is_better = count()
    monkeypatch.setattr(tuned, "balanced_accuracy", lambda *_: next(later_is_better) / 100)
    run = train(photos, tmp_path, backbone=tiny_dino, tune="rotate", epochs=1, refit=refit)
    assert ("shrinkage" in chosen(run)) == (refit == "auto")
