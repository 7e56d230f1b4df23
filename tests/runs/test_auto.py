"""`--tune auto`, and the choices that end tuning. Real data decides each of them."""

import warnings

import numpy as np
import pytest
from support import assert_same_model, chosen, fail_on_call

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train
from rotaframe.heads.linear import Linear
from rotaframe.methods.on_features import DescentFitter
from rotaframe.runs.fitting.training import is_too_far_behind
from rotaframe.tuning.checkpoint import Checkpoint
from rotaframe.tuning.finish import Candidate, best_candidate, mirroring_pays
from rotaframe.tuning.objective import Objective

pytestmark = pytest.mark.usefixtures("no_report")


def overlapping_colours(counts):
    generator, labels = np.random.default_rng(counts[1]), np.repeat([0, 1], counts)
    colours = generator.normal(110, 25, (len(labels), 3)) + [40, 0, 0] * labels[:, None]
    return np.tile(colours[:, None, None], (1, 4, 4, 1)).clip(0, 255).astype(np.uint8), labels


def test_auto_keeps_the_frozen_model_unless_tuning_is_better(tiny_dino, photos, tmp_path):
    run = train(photos, tmp_path / "auto", backbone=tiny_dino, tune="auto", epochs=2)
    assert (chosen(run)["tune"], chosen(run)["frozen_validation"]) == ("frozen", 1)
    assert_same_model(run.folder, train(photos, tmp_path / "alone", backbone=tiny_dino).folder)


def test_auto_keeps_a_better_tuned_model_and_resumes_it(tiny_dino, tmp_path, monkeypatch):
    # Frozen, cross-entropy favours the common class. Tuning caps that class, so it does not.
    monkeypatch.setattr(DescentFitter, "space", {"rate": (0.2,), "decay": (2e-3,)})
    data = {"data": overlapping_colours([300, 20]), "val": overlapping_colours([100, 100])}
    options = {"backbone": tiny_dino, "method": "ce", "class_cap": 20, "epochs": 2, **data}
    alone = train(out=tmp_path / "alone", tune="rotate", **options)
    fail_on_call(monkeypatch, Checkpoint, "write", 2)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "auto", tune="auto", **options)
    run = resume(tmp_path / "auto", **data)
    assert chosen(run)["tuned_validation"] > chosen(run)["frozen_validation"]
    assert_same_model(run.folder, alone.folder)


def test_auto_stops_tuning_that_is_far_behind(tiny_dino, photos, tmp_path, capsys):
    run = train(photos, tmp_path, backbone=tiny_dino, tune="auto", lr=300, last_blocks=0)
    messages = capsys.readouterr().err
    assert ("too far behind" in messages, "Epoch 6 of" in messages) == (True, False)
    assert (chosen(run)["tune"], "tuned_validation" in chosen(run)) == ("frozen", False)


def test_the_room_to_catch_up_shrinks_with_the_schedule():
    behind = [{"val_balanced_accuracy": 0.56}]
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
    right, wrong = (Linear([(sign * np.eye(2), np.zeros(2))]) for sign in (1, -1))
    candidates = [Candidate(head, {"place": n}) for n, head in enumerate([wrong, right, right])]
    assert best_candidate(candidates, np.eye(2), np.arange(2)).chosen == {"place": 1}


def test_mirroring_must_do_better_than_a_tie():
    head, right, half = Linear([(np.eye(2), np.zeros(2))]), np.eye(2), np.ones((2, 2))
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


@pytest.mark.parametrize(("mistakes", "kept"), [(3, "expected"), (4, "other")])
def test_an_expected_winner_is_dropped_only_beyond_noise(mistakes, kept):
    labels = np.arange(40) % 2
    right = np.eye(2)[labels].T
    wrong = np.hstack([1 - right[:, :mistakes], right[:, mistakes:]])
    candidates = [
        Candidate(Linear([(wrong, np.zeros(2))]), "expected", is_expected_to_win=True),
        Candidate(Linear([(right, np.zeros(2))]), "other"),
    ]
    assert best_candidate(candidates, np.eye(40), labels).chosen == kept
