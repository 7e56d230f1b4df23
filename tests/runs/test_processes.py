"""Two CPU processes on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from rotaframe import load, train


@pytest.fixture(scope="module")
def shared(photos, tiny_dino, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
    ]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = Path(__file__).with_name("two_processes.py")
    subprocess.run([*launcher, script, photos, tiny_dino, folder], check=True, timeout=300)
    return folder


def test_sharded_extraction_gives_one_processs_scores(shared, photos, tiny_dino, tmp_path):
    alone = train(
        photos, tmp_path / "run", backbone=tiny_dino, image_size=192, cache=tmp_path / "cache"
    )
    assert load(shared / "frozen").scores == alone.scores


def test_tuning_evaluates_an_uneven_set_as_one_process_does(shared, photos):
    run = load(shared / "tuned")
    assert run.scores["test"]["samples"] == 15
    assert run.scores["test"]["balanced_accuracy"] > 0.65
    assert run.evaluate(photos) == run.scores["test"]
    assert json.loads((shared / "scores-1.json").read_text()) == run.scores


def test_sampled_rotations_agree_between_differently_seeded_processes(shared):
    first, second = (load_file(shared / f"sampled-{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
