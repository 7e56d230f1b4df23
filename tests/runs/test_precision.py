"""int8 and bf16 on a CPU: when each is chosen, and that a run keeps to its choice."""

import copy
import json
import shutil

import numpy as np
import pytest
from support import QUICK, assert_same_model, fail_on_call

from rotaframe import load, resume, train
from rotaframe.compute import int8, precision
from rotaframe.runs.planning import image_facts
from rotaframe.tuning.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_report")
needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="This processor has no int8 path.")
with_bf16 = pytest.mark.parametrize("has_bf16", [True])


@pytest.fixture
def has_bf16():
    return False


@pytest.fixture(autouse=True)
def processor(has_bf16, monkeypatch):
    """torch emulates bf16 where it must, so both kinds of processor can be tested anywhere."""
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: has_bf16)


@pytest.fixture(scope="module")
def wide_dino(tiny_dino, tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    folder = shutil.copytree(tiny_dino, tmp_path_factory.mktemp("wide") / "model")
    Dinov2Model(Dinov2Config.from_pretrained(folder, hidden_size=128)).save_pretrained(folder)
    return folder


def precision_of(run):
    model = json.loads((run.folder / "model/model.json").read_text())
    return model["precision"]


@pytest.mark.parametrize(
    ("has_bf16", "expected"), [pytest.param(False, "int8", marks=needs_int8), (True, "bf16")]
)
def test_a_frozen_transformer_is_rounded_alike_from_training_to_prediction(
    expected, wide_dino, photos, tmp_path
):
    quick = train(photos, tmp_path / "quick", backbone=wide_dino)
    exact = train(photos, tmp_path / "fp32", backbone=wide_dino, precision="fp32")
    assert (precision_of(quick), precision_of(exact)) == (expected, "fp32")
    assert quick.scores["test"]["balanced_accuracy"] == exact.scores["test"]["balanced_accuracy"]
    loaded = load(quick.folder)
    scores = loaded.evaluate(photos, cache=tmp_path / "empty")
    assert scores["calibration_error"] == pytest.approx(quick.scores["test"]["calibration_error"])
    assert copy.deepcopy(loaded).export().exists()


@needs_int8
def test_a_backbone_that_int8_would_spoil_stays_exact(wide_dino, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(image_facts, "LEAST_COSINE_IN_INT8", 1.0)
    assert precision_of(train(photos, tmp_path, backbone=wide_dino)) == "fp32"


@needs_int8
@with_bf16
def test_int8_can_be_asked_for_in_place_of_bf16(wide_dino, photos, tmp_path):
    assert precision_of(train(photos, tmp_path, backbone=wide_dino, precision="int8")) == "int8"


@with_bf16
def test_narrow_and_untrained_networks_stay_exact(tiny_dino, photos, tmp_path):
    assert precision_of(train(photos, tmp_path / "narrow", backbone=tiny_dino)) == "fp32"
    assert precision_of(train(photos, tmp_path / "untrained", **QUICK)) == "fp32"


@with_bf16
def test_a_bf16_model_predicts_in_single_precision_elsewhere(
    wide_dino, photos, tmp_path, monkeypatch
):
    run = train(photos, tmp_path / "run", backbone=wide_dino)
    rounded = run.evaluate(photos, cache=tmp_path / "cache")
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: False)
    exact = load(run.folder).evaluate(photos, cache=tmp_path / "cache")
    assert exact["balanced_accuracy"] == rounded["balanced_accuracy"]
    assert exact["calibration_error"] != rounded["calibration_error"]


def test_a_network_learns_in_bf16_as_in_single_precision(photos, tmp_path):
    def losses(precision):
        options = {"backbone": "mlp", "method": "ce", "recipe": "standard", "epochs": 4, "lr": 0.01}
        run = train(photos, tmp_path / precision, precision=precision, **options)
        return np.genfromtxt(run.folder / "metrics.csv", delimiter=",", names=True)["loss"]

    exact = losses("fp32")
    assert exact[-1] < exact[0] / 2
    assert losses("bf16") == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(("has_bf16", "expected"), [(False, "fp32"), (True, "bf16")])
def test_tuning_resumes_in_the_precision_it_began_in(
    expected, wide_dino, photos, tmp_path, monkeypatch
):
    options = {"backbone": wide_dino, "tune": "rotate", "epochs": 2}
    unbroken = train(photos, tmp_path / "unbroken", **options)
    fail_on_call(monkeypatch, Checkpoint, "write", 2)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "broken", **options)
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)
    resumed = resume(tmp_path / "broken")
    assert precision_of(resumed) == expected
    assert_same_model(resumed.folder, unbroken.folder)
