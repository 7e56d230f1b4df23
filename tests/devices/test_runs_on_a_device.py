"""Whole runs on `--device`. They read values, which fake tensors lack: the default is the CPU."""

import pytest
from support import QUICK, fail_on_call

from rotaframe import load, resume, train
from rotaframe.tuning.objective import Objective

pytestmark = pytest.mark.usefixtures("no_report")

TUNED = QUICK | {"epochs": 8, "lr": 0.03}


@pytest.fixture
def device(pytestconfig):
    return pytestconfig.getoption("device")


def assert_learned_and_predicts_alike_on_the_cpu(run, photos, device):
    assert run.scores["test"]["balanced_accuracy"] > 0.65
    there, on_cpu = (
        load(run.folder, device=name).predict(photos / "test") for name in (device, "cpu")
    )
    assert sum(a.label == b.label for a, b in zip(there, on_cpu, strict=True)) >= 14


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_frozen_run(precision, photos, tiny_dino, device, tmp_path):
    run = train(photos, tmp_path / "run", backbone=tiny_dino, device=device, precision=precision)
    assert_learned_and_predicts_alike_on_the_cpu(run, photos, device)


def test_a_pretrained_backbone_is_tuned_in_mixed_precision(photos, tiny_dino, device, tmp_path):
    options = {"tune": "rotate", "epochs": 1, "precision": "bf16"}
    run = train(photos, tmp_path / "run", backbone=tiny_dino, device=device, **options)
    assert_learned_and_predicts_alike_on_the_cpu(run, photos, device)


def test_a_run_from_scratch_is_killed_and_resumed(photos, device, tmp_path, monkeypatch):
    fail_on_call(monkeypatch, Objective, "forward", 12)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "run", device=device, **TUNED)
    assert_learned_and_predicts_alike_on_the_cpu(resume(tmp_path / "run"), photos, device)
