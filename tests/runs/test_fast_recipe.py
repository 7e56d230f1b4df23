"""`--recipe fast`: what it does to the images, the rates and the finished head."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from support import QUICK, chosen

from rotaframe import compare, load, resume, train
from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.data.readers.folders import read_folders
from rotaframe.encoders.extraction import extract
from rotaframe.methods.blending import blend
from rotaframe.methods.classifier import Classifier
from rotaframe.runs.planning.overrides import choose_recipe
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.model import Model
from rotaframe.tuning.checkpoint import Checkpoint
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.objective import side_at

pytestmark = pytest.mark.usefixtures("no_report")


def test_images_grow_to_their_whole_size():
    assert [side_at(p, 32, 0.5) for p in (0, 0.3, 0.5, 0.7, 0.8, 1)] == [16, 20, 24, 28, 32, 32]
    assert (side_at(0, 12, 0.5), side_at(0, 20, 0.5), side_at(0, 224, 0.5)) == (12, 16, 112)


def test_a_longer_run_augments_more_and_steps_less_unless_told():
    short, long = (choose_recipe(Settings(recipe="fast", epochs=n)) for n in (30, 150))
    assert (short.augment, long.augment) == ("nudge", "autoaugment")
    assert long.muon_share < short.muon_share
    assert choose_recipe(Settings(recipe="fast", epochs=150, augment="flip")).augment == "flip"


def test_the_head_steps_less_with_fewer_classes():
    fast = choose_recipe(Settings(recipe="fast"))
    rates = [fast.for_classes(count).head_lr for count in (2, 50, 100)]
    assert rates == [pytest.approx(0.02), pytest.approx(0.1), None]


@pytest.mark.parametrize(
    ("options", "mirrors"),
    [({}, True), ({"augment": "shift"}, False), ({"mirror": "never"}, False)],
)
def test_a_model_averages_mirror_images_only_if_it_trained_on_them(
    options, mirrors, photos, tmp_path
):
    train(photos, tmp_path, **QUICK | options | {"lr": 0.01, "val_fraction": 0})
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    first, second = load(tmp_path).predict([Image.fromarray(p) for p in (pixels, pixels[:, ::-1])])
    assert (first.probability == pytest.approx(second.probability, abs=1e-6)) == mirrors


@pytest.mark.parametrize(("augment", "last"), [(None, "nudge"), ("autoaugment", "autoaugment")])
def test_a_long_run_ends_on_light_augmentation_unless_told(augment, last, monkeypatch, tmp_path):
    used, make = [], BatchMaker.__call__
    monkeypatch.setattr(
        BatchMaker, "__call__", lambda b, d: used.append(b.augmentation) or make(b, d)
    )
    monkeypatch.setattr(Checkpoint, "write", lambda *_: None)
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)
    options = {"epochs": 80, "augment": augment, "val_fraction": 0, "lr": 0.01}
    train((images, [0, 0, 1, 1]), tmp_path, **QUICK | options)
    assert used == 78 * ["autoaugment"] + 2 * [last]


def test_only_rbls_head_is_blended_with_its_closed_form(photos, tmp_path):
    options = QUICK | {"lr": 0.01, "val_fraction": 0}
    assert chosen(train(photos, tmp_path / "blended", **options)) == {"blend": 1}
    assert chosen(train(photos, tmp_path / "plain", refit="never", **options)) == {}
    assert chosen(train(photos, tmp_path / "ce", method="ce", **options)) == {}
    blended, plain = (Model.open(tmp_path / name / "model") for name in ("blended", "plain"))
    images = read_folders(photos)["train"]
    features = extract(plain.encoders[0], images, Machine.find("cpu"))
    labels = torch.tensor(images.labels)
    head = Classifier([map(torch.tensor, plain.classifier.members[0].scorer.layers[0])])
    expected = blend(head, features, labels, labels.bincount())(features)
    assert blended.classifier(features.numpy()) == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize(("epochs", "blends"), [(1, False), (12, True)])
def test_late_in_the_limit_only_a_quick_blend_is_made(
    epochs, blends, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(Clock, "is_past", lambda *_: True)
    run = train(photos, tmp_path, **QUICK | {"epochs": epochs, "lr": 0.01, "val_fraction": 0})
    assert ("blend" in chosen(run)) == blends


def held_out_counts(run):
    return np.bincount(load_file(run.folder / "held_out.safetensors")["labels"]).tolist()


@pytest.fixture
def long_tail(monkeypatch):
    monkeypatch.setattr("rotaframe.data.splits._FEWEST_WHEN_SPARING", 4)
    images = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), dtype=np.uint8)
    return images, np.repeat([0, 1, 2], [60, 5, 5])


def test_training_from_scratch_spares_the_common_classes_unless_told(long_tail, tmp_path):
    options = QUICK | {"epochs": 1, "lr": 0.01}
    assert held_out_counts(train(long_tail, tmp_path / "spared", **options)) == [2, 1, 1]
    told = train(long_tail, tmp_path / "told", val_fraction=0.1, **options)
    assert held_out_counts(told) == [6, 1, 1]


def test_work_that_has_begun_keeps_its_validation_set(long_tail, tmp_path):
    contest = {"out": tmp_path, "methods": ["rbl"], **QUICK, "epochs": 1, "lr": 0.01}
    compare(long_tail, seeds=1, val_fraction=0.1, **contest)
    winner = compare(long_tail, seeds=2, **contest).winner
    assert held_out_counts(winner) == [6, 1, 1]
    record = json.loads((winner.folder / "run.json").read_text())
    del record["plan"][0]["most_held_out"]
    (winner.folder / "run.json").write_text(json.dumps(record))
    (winner.folder / "results.json").unlink()
    assert held_out_counts(resume(winner.folder, data=long_tail)) == [6, 1, 1]
