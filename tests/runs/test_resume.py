import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import QUICK, assert_same_model, fail_on_call, write_images

from rotaframe import InputError, load, resume, train
from rotaframe.encoders.images import ImageEncoder
from rotaframe.methods.registry import METHODS
from rotaframe.runs.planning.records import read_run
from rotaframe.runs.settings import Settings
from rotaframe.tuning import checkpoint, loop
from rotaframe.tuning.objective import Objective

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def _frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOOKS", 4)


def assert_resumes_exactly(data, scratch, options, *failure):
    train(data, scratch / "whole", cache=scratch / "one", **options)
    with pytest.MonkeyPatch.context() as patch:
        fail_on_call(patch, *failure)
        with pytest.raises((KeyboardInterrupt, InputError)):
            train(data, scratch / "broken", cache=scratch / "other", **options)
    with pytest.raises(InputError, match="rotaframe resume"):
        load(scratch / "broken")
    resume(scratch / "broken")
    assert_same_model(scratch / "whole", scratch / "broken")
    assert (scratch / "whole/metrics.csv").read_text() == (
        scratch / "broken/metrics.csv"
    ).read_text()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_in_mid_epoch(method, photos, tiny_dino, tmp_path, capsys):
    options = {
        "backbone": tiny_dino,
        "tune": "full",
        "epochs": 2,
        "batch_size": 7,
        "method": method,
    }
    assert_resumes_exactly(photos, tmp_path, options, Objective, "forward", 10)
    assert "Continuing from step 8" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rotation",
    [{"sample": 0.25, "round_steps": 3}, {"method": "ogd"}, {"method": "poster"}, {}],
    ids=str,
)
def test_opt_resumes_in_mid_round(rotation, photos, tmp_path):
    options = QUICK | {"tune": "rotate", "rotation": rotation, "batch_size": 7}
    assert_resumes_exactly(photos, tmp_path, options, Objective, "forward", 10)


def test_a_run_keeps_the_form_of_rotation_that_it_began_with(photos, tmp_path, monkeypatch, capsys):
    options = QUICK | {"tune": "rotate", "recipe": "opt", "batch_size": 7}
    with monkeypatch.context() as patch:
        fail_on_call(patch, Objective, "forward", 10)
        with pytest.raises(KeyboardInterrupt):
            train(photos, tmp_path / "begun", **options)
    monkeypatch.setattr("rotaframe.runs.planning.modes._LEAST_DECAY_FOR_POSTER", 0)
    resume(tmp_path / "begun")
    train(photos, tmp_path / "new", **options)
    assert re.findall(r"by the (\w+) map", capsys.readouterr().err) == ["thin", "thin", "poster"]


def test_a_second_stage_resumes(photos, tmp_path):
    assert_resumes_exactly(photos, tmp_path, QUICK | {"method": "crt"}, ImageEncoder, "infer", 3)


# Side by side, the second and third batches may start in either order.
@pytest.mark.parametrize(("at_once", "cached"), [(False, "28"), (True, "(14|28)")])
def test_extraction_resumes(at_once, cached, photos, tiny_dino, tmp_path, capsys, monkeypatch):
    if not at_once:
        monkeypatch.setattr("rotaframe.compute.machine.side_by_side", map)
    assert_resumes_exactly(
        photos, tmp_path, {"backbone": tiny_dino, "image_size": 192}, ImageEncoder, "infer", 3
    )
    assert re.search(f"{cached} of 44 cached", capsys.readouterr().err)


def test_a_full_disk_keeps_the_last_checkpoint(photos, tmp_path, capsys):
    full = OSError(errno.ENOSPC, "No space left on device")
    assert_resumes_exactly(photos, tmp_path, QUICK, checkpoint, "save_file", 2, full)
    assert "Continuing from step 4" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_sigkill_loses_nothing_and_frees_the_folder(photos, tmp_path):
    options = QUICK | {"epochs": 12}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [
        sys.executable,
        "-m",
        "rotaframe",
        "train",
        photos,
        "--out",
        tmp_path / "killed",
        *flags,
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "killed/checkpoint.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resume(tmp_path / "killed")
    train(photos, tmp_path / "whole", **options)
    assert_same_model(tmp_path / "whole", tmp_path / "killed")


def test_changed_data_is_not_resumed_on(tmp_path, monkeypatch):
    data = write_images(tmp_path / "data", {"a": 9, "b": 9})
    fail_on_call(monkeypatch, Objective, "forward", 1)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **QUICK)
    (data / "a" / "0.png").unlink()
    with pytest.raises(InputError, match="data has changed"):
        resume(tmp_path / "run")


def test_a_loss_that_is_not_finite_stops_with_advice_and_a_good_checkpoint(
    photos, tmp_path, monkeypatch
):
    forward = Objective.forward

    def exploding(self, batch, progress):
        return forward(self, batch._replace(inputs=batch.inputs / (progress < 0.6)), progress)

    monkeypatch.setattr(Objective, "forward", exploding)
    with pytest.raises(InputError, match=r"lower --lr.*last good checkpoint"):
        train(photos, tmp_path, **QUICK)
    assert checkpoint.Checkpoint.read(tmp_path / "checkpoint.safetensors").is_finite()


def test_a_run_in_format_1_still_loads_whole():
    run = load(FORMAT_1 / "run")
    (prediction,) = run.predict(FORMAT_1 / "bee.png", top_k=3, prior="uniform")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    assert dict(prediction.top) == pytest.approx(expected, abs=1e-4)
    assert run.scores["test"]["samples"] == 15


@pytest.mark.parametrize("file", ["format-1/run", "format-3", "record-3"])
def test_a_released_record_still_parses(file):
    assert Settings.parse(read_run(FORMAT_1.parent / file / "run.json")["settings"]).method == "rbl"


@pytest.mark.parametrize("name", ["format-2", "format-3"], ids=["mirror", "inner features"])
def test_a_released_model_still_encodes_as_it_did(name):
    folder = FORMAT_1.with_name(name)
    (prediction,) = load(folder / "model").predict(FORMAT_1 / "bee.png", top_k=3, prior="uniform")
    expected = json.loads((folder / "expected.json").read_text())
    assert dict(prediction.top) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "file", ["model.json", "classifier.safetensors", "backbone/model.safetensors"]
)
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:99])]
)
def test_a_damaged_model_is_named(file, damage, tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    damage(run / "model" / file)
    with pytest.raises(InputError, match=r"run.model.*(damaged|No such file)"):
        load(run)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    for file in ("run.json", "model/model.json"):
        (run / file).write_text('{"format": 99}')
    for opener in (load, resume):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            opener(run)
