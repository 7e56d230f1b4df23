"""`--tune auto`, and the choices that end tuning. Real data decides each of them."""

import json
import warnings

import numpy as np
import pytest
import torch
from support import assert_same_model, fail_on_call

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train
from rotaframe.methods.classifier import Classifier
from rotaframe.runs.training import is_too_far_behind
from rotaframe.tuning.checkpoint import Checkpoint
from rotaframe.tuning.finish import Candidate, best_candidate, mirroring_pays
from rotaframe.tuning.objective import Objective

pytestmark = pytest.mark.usefixtures("no_report")

# The tiny backbone's random weights see colour at once, and must be tuned to see anything else.
LEARNING = {"epochs": 6, "lr": 0.02, "batch_size": 16, "augment": "none", "last_blocks": 0}


def chosen(run):
    return json.loads((run.folder / "results.json").read_text())["chosen"]


@pytest.fixture(scope="module")
def two_colours_a_class():
    """Opposite colours share a class, so the class means coincide and no frozen head can work."""
    generator = np.random.default_rng(0)
    labels, signs = np.arange(240) % 2, generator.choice([-1, 1], (240, 1))
    colours = 128 + signs * np.array([[90, -90, 0], [60, 60, -110]])[labels]
    images = colours[:, None, None] + generator.normal(0, 5, (240, 8, 8, 3))
    return images.clip(0, 255).astype(np.uint8), labels


def test_auto_keeps_the_frozen_model_unless_tuning_is_better(tiny_dino, photos, tmp_path):
    run = train(photos, tmp_path / "auto", backbone=tiny_dino, tune="auto", epochs=2)
    assert (chosen(run)["tune"], chosen(run)["frozen_validation"]) == ("frozen", 1)
    assert_same_model(run.folder, train(photos, tmp_path / "alone", backbone=tiny_dino).folder)


def test_auto_keeps_a_better_tuned_model_and_resumes_it(
    tiny_dino, two_colours_a_class, tmp_path, monkeypatch
):
    options = {"backbone": tiny_dino, "val_fraction": 0.3, **LEARNING}
    alone = train(two_colours_a_class, tmp_path / "alone", tune="rotate", **options)
    fail_on_call(monkeypatch, Checkpoint, "write", 2)
    with pytest.raises(KeyboardInterrupt):
        train(two_colours_a_class, tmp_path / "auto", tune="auto", **options)
    run = resume(tmp_path / "auto", data=two_colours_a_class)
    assert chosen(run)["tuned_validation"] > chosen(run)["frozen_validation"]
    assert_same_model(run.folder, alone.folder)


def test_auto_stops_tuning_that_is_far_behind(tiny_dino, photos, tmp_path, capsys):
    run = train(photos, tmp_path, backbone=tiny_dino, preset="best", lr=300, last_blocks=0)
    messages = capsys.readouterr().err
    assert ("too far behind" in messages, "Epoch 6 of" in messages) == (True, False)
    assert (chosen(run)["tune"], "tuned_validation" in chosen(run)) == ("frozen", False)


def test_the_room_to_catch_up_shrinks_with_the_schedule():
    behind = [{"val_balanced_accuracy": 0.62}]
    assert [is_too_far_behind(behind * done, 6, 0.7) for done in (0, 1, 3)] == [False, False, True]


def test_auto_keeps_the_frozen_model_if_tuning_diverges(tiny_dino, photos, tmp_path):
    with pytest.warns(RotaframeWarning, match="Tuning failed"):
        run = train(photos, tmp_path, backbone=tiny_dino, tune="auto", lr=1e30)
    assert (chosen(run)["tune"], run.scores["test"]["balanced_accuracy"]) == ("frozen", 1)


def test_auto_keeps_the_frozen_model_if_mps_runs_out_of_memory(
    tiny_dino, photos, tmp_path, monkeypatch
):
    fail_on_call(monkeypatch, Objective, "forward", 1, RuntimeError("MPS backend out of memory"))
    with pytest.warns(RotaframeWarning, match="out of memory"):
        assert chosen(train(photos, tmp_path, backbone=tiny_dino, tune="auto"))["tune"] == "frozen"


def test_auto_out_of_time_keeps_the_frozen_model(tiny_dino, photos, tmp_path):
    run = train(photos, tmp_path, backbone=tiny_dino, preset="best", time_limit="0.01s")
    assert (chosen(run)["tune"], "tuned_validation" in chosen(run)) == ("frozen", False)


def test_what_cannot_be_combined_is_refused(tiny_dino, photos, tmp_path):
    with pytest.raises(InputError, match="one mode for every method"):
        compare(photos, tmp_path, backbone=tiny_dino, preset="best")
    with pytest.raises(InputError, match="int8 is for frozen"):
        train(photos, tmp_path, backbone=tiny_dino, tune="full", precision="int8")
    with pytest.raises(InputError, match="whole networks from scratch"):
        train(photos, tmp_path, backbone=tiny_dino, tune="full", recipe="fast")


def test_validation_keeps_the_first_of_the_best_heads():
    right, wrong = (Classifier([(sign * torch.eye(2), torch.zeros(2))]) for sign in (1, -1))
    candidates = [Candidate(head, {"place": n}) for n, head in enumerate([wrong, right, right])]
    assert best_candidate(candidates, torch.eye(2), np.arange(2)).chosen == {"place": 1}


def test_mirroring_must_do_better_than_a_tie():
    head, right, half = Classifier([(torch.eye(2), torch.zeros(2))]), torch.eye(2), torch.ones(2, 2)
    pays = [mirroring_pays(head, plain, right, np.arange(2)) for plain in (half, right)]
    assert pays == [True, False]


@pytest.mark.parametrize("refit", ["auto", "never"])
def test_a_head_that_tuning_spoilt_is_refitted_or_reported(refit, tiny_dino, photos, tmp_path):
    options = {"backbone": tiny_dino, "tune": "full", "epochs": 1, "lr": 3, "batch_size": 8}
    with warnings.catch_warnings(record=True) as caught:
        run = train(photos / "train", tmp_path, val=photos / "test", refit=refit, **options)
    is_reported = any("made the model worse" in str(each.message) for each in caught)
    assert "shrinkage" in chosen(run) if refit == "auto" else is_reported
    error = load(tmp_path).evaluate(photos)["calibration_error"]
    assert error == pytest.approx(run.scores["validation"]["calibration_error"], abs=1e-5)
