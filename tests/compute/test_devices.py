"""Devices and systems that the tests lack, as far as fakes can stand for them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from support import QUICK, assert_same_model

from rotaframe import InputError, load, train
from rotaframe.compute import prefetch
from rotaframe.compute.machine import Machine
from rotaframe.methods.batch import Batch
from rotaframe.runs.stored.model import Model


@pytest.fixture
def _with_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)


@pytest.mark.usefixtures("no_report")
def test_training_leaves_accelerate_to_the_user_and_ignores_its_settings(
    photos, tmp_path, monkeypatch
):
    from accelerate.state import PartialState

    train(photos, tmp_path / "plain", **QUICK)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    monkeypatch.setattr(PartialState, "__init__", lambda *_, **__: pytest.fail("It was set up."))
    assert_same_model(train(photos, tmp_path / "fp16", **QUICK).folder, tmp_path / "plain")


@pytest.mark.usefixtures("_with_cuda")
def test_a_gpu_is_found_after_the_cpu_was_used():
    assert [Machine.find(name).device.type for name in ("cpu", "auto")] == ["cpu", "cuda"]


def test_a_model_predicts_on_a_gpu_in_the_precision_that_it_trained_in(photo_run, request):
    model = Model.open(photo_run.folder / "model")
    request.getfixturevalue("_with_cuda")
    found = [
        replace(model, precision=p).machine_for("cuda").precision for p in ("fp32", "bf16", "int8")
    ]
    assert found == ["fp32", "bf16", "fp32"]


def test_loading_moves_no_generator(photo_run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("CUDA was reseeded."))
    before = torch.get_rng_state()
    for folder in (photo_run.folder, Path(__file__).parents[1] / "fixtures/format-3/model"):
        load(folder)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.usefixtures("_with_cuda")
def test_without_fork_workers_must_be_asked_for_and_their_data_be_sendable(monkeypatch):
    for module in ("machine", "prefetch"):
        monkeypatch.setattr(f"rotaframe.compute.{module}.CAN_FORK", False)
    assert (Machine.find().workers, Machine.find(workers=3).workers) == (0, 3)
    with pytest.raises(InputError, match="--workers 0"):
        prefetch.prefetch(lambda job: job, range(9), workers=2)


@pytest.mark.skipif(not prefetch.CAN_FORK, reason="needs fork")
@pytest.mark.usefixtures("no_report")
def test_workers_change_no_result(photos, tmp_path):
    for workers in (0, 1):
        train(photos, tmp_path / str(workers), workers=workers, **QUICK)
    assert_same_model(tmp_path / "0", tmp_path / "1")


def test_only_a_copy_to_cuda_runs_ahead():
    tensor = Mock()
    for device in ("cuda", "mps"):
        Batch(tensor, None).to(torch.device(device))
    assert [call.kwargs["non_blocking"] for call in tensor.to.call_args_list] == [True, False]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu")])
def test_the_callers_torch_mode_changes_no_run(mode, photos, tmp_path):
    expected = train(photos, tmp_path / "plain", **QUICK).predict(photos / "test")
    with mode():
        train(photos, tmp_path / "run", **QUICK)
        assert load(tmp_path / "run").predict(photos / "test") == expected
