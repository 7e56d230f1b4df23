"""Presets choose backbones, sizes and images by what they measure."""

import json

import numpy as np
import pytest
from colours import CORNERS, patches
from support import blobs, chosen

from rotaframe import InputError, RotaframeWarning, train
from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.encoders.extraction import extract_in_time
from rotaframe.encoders.images import ImageEncoder
from rotaframe.methods.learning_curve import NEGLIGIBLE_GAIN, enough_per_class, scarcity
from rotaframe.runs.fitting import sampling
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning import candidates
from rotaframe.runs.planning.candidates import Download
from rotaframe.runs.planning.plan import preset_ensemble
from rotaframe.runs.planning.preparation import prepare

pytestmark = pytest.mark.usefixtures("no_report")

TRAIN, TEST = patches(CORNERS, [40, 20, 12, 8]), patches(CORNERS, [10] * 4, seed=1)
COUNTS = np.array([400, 100, 30, 8])


def offer(monkeypatch, *folders):
    models = tuple(Download(str(folder), 7) for folder in folders)
    monkeypatch.setitem(candidates.PRESET_MODELS, "fast", models)


def test_a_preset_finds_the_ensemble_that_helps_and_skips_a_model_that_it_cannot_get(
    eyes, tmp_path, monkeypatch, capsys
):
    offer(monkeypatch, eyes["b"], tmp_path / "absent", eyes["r"], eyes["g"])
    with pytest.warns(RotaframeWarning, match="Going on without .*absent"):
        run = train(TRAIN, tmp_path / "run", preset="fast", test=TEST)
    assert run.scores["test"]["balanced_accuracy"] == 1
    assert sorted(each["backbone"] for each in chosen(run)["backbones"]) == ["g", "r"]
    assert chosen(run)["predictions_per_second"] > 0
    said = capsys.readouterr().err
    steps = ["will download 7 MB", "images a second", "Plan:", "predicts about"]
    assert sorted(steps, key=said.index) == steps


def test_a_preset_needs_one_model_and_leaves_a_named_one_alone(eyes, tmp_path, monkeypatch):
    offer(monkeypatch, tmp_path / "absent")
    with pytest.raises(InputError, match="absent"):
        train(TRAIN, tmp_path / "run", preset="fast")
    prepared = prepare(TRAIN, None, None, {"preset": "fast", "backbone": eyes["r"]}, clock=Clock())
    assert prepared.settings.backbone == str(eyes["r"])


def test_an_ensemble_and_its_inputs_grow_with_the_time():
    speeds = [160**2 / 0.1, 160**2 / 1.0]
    plans = [preset_ensemble(speeds, COUNTS, seconds) for seconds in (0, 40, 60, 600)]
    assert [(kept, round(side)) for kept, side in plans] == [(1, 112), (1, 207), (2, 160), (2, 242)]
    assert preset_ensemble(speeds, COUNTS, 0, keep_all=True) == (2, 160)


def test_a_preset_without_time_keeps_its_first_backbone(eyes, monkeypatch):
    offer(monkeypatch, eyes["r"], eyes["g"])
    options = {"preset": "fast", "time_limit": "0.001s"}
    prepared = prepare(TRAIN, None, None, options, clock=Clock())
    assert (prepared.settings.backbone, len(prepared.plan)) == (str(eyes["r"]), 1)


@pytest.mark.parametrize("slope", [0, 0.3, 2, np.inf])
def test_the_cap_is_the_least_that_loses_next_to_nothing(slope):
    def is_enough(most):
        return slope * (scarcity(COUNTS, most) - scarcity(COUNTS)) <= NEGLIGIBLE_GAIN

    assert enough_per_class(COUNTS, slope) == next(filter(is_enough, range(1, 400)), 400)


def test_common_classes_stop_getting_images_but_keep_their_counts(eyes, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "LEAST_IMAGES", 100)
    data = patches([(40, 0), (120, 0), (200, 0)], [300, 100, 6])
    run = train(data, tmp_path / "some", backbone=eyes["r"])
    most = chosen(run)["most_per_class"]
    assert (most < 100, chosen(run)["samples_used"]) == (True, 2 * most + 6)
    assert json.loads((run.folder / "model/model.json").read_text())["counts"] == [300, 100, 6]
    everything = train(data, tmp_path / "all", backbone=eyes["r"], all_images=True)
    assert "samples_used" not in chosen(everything)


@pytest.mark.parametrize(("noise", "is_cut"), [(0.5, True), (6, False)])
def test_images_are_added_for_as_long_as_they_help(noise, is_cut, monkeypatch):
    monkeypatch.setattr(sampling, "LEAST_IMAGES", 100)
    features, labels = blobs([120] * 10, width=64, noise=noise)
    prepared = prepare((features, labels), None, None, {})
    samples, encoders = prepared.splits["train"], frozen_training(prepared, *prepared.plan).encoders

    def look_up(some, ranks):
        return np.arange(len(some)), features[some.positions]

    rows, found = sampling.extract_enough(look_up, encoders, samples, prepared.machine, 0, 1)
    assert (len(rows) < len(labels) / 2) == is_cut
    np.testing.assert_array_equal(found, features[rows])


def test_backbones_share_a_deadline_on_a_machine_that_has_slowed(eyes, tmp_path, monkeypatch):
    prepared = prepare(TRAIN, None, None, {"backbone": f"{eyes['r']}+{eyes['b']}"})
    frozen, clock, infer = frozen_training(prepared, *prepared.plan), Clock(), ImageEncoder.infer

    def slow(self, inputs, machine):
        clock.add(1000 * len(inputs))
        return infer(self, inputs, machine)

    monkeypatch.setattr(ImageEncoder, "infer", slow)
    monkeypatch.setattr(ImageEncoder, "batch_size", lambda *_: 4)
    samples = frozen.train
    ranks = np.concatenate([np.arange(count) for count in samples.counts])
    rows, _ = extract_in_time(
        frozen.encoders, samples, ranks, Machine.find("cpu"), tmp_path, clock, deadline=79_000
    )
    assert (samples.take(rows).counts[-1], len(rows), clock.elapsed // 1000) == (8, 40, 80)


def test_a_frozen_stage_shares_the_backbones_weights(eyes):
    prepared = prepare(TRAIN, None, None, {"backbone": eyes["r"]})
    (encoder,) = frozen_training(prepared, *prepared.plan).encoders
    pairs = zip(encoder.backbone.parameters(), prepared.backbone.parameters(), strict=True)
    assert all(ours.data_ptr() == theirs.data_ptr() for ours, theirs in pairs if ours.ndim < 4)
