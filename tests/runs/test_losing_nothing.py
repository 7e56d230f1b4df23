"""Only what a run wrote is ever removed or replaced, and only once its successor is whole."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import QUICK, blobs, fail_on_call

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.tuning.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_report")
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and modes")


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with embeddings, and a run that was trained on them."""
    monkeypatch.chdir(tmp_path)
    features, labels = blobs([9, 5, 5], width=4)
    np.savez("data.npz", x=features, y=labels)
    train("data.npz", "run")
    return tmp_path


@pytest.mark.parametrize("record", ['{"mine": 1}', "[]", "{", '{"format": 1, "settings": {}}'])
def test_another_tools_record_is_not_taken_for_ours(record, tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("run.json", "comparison.json", "model/config.json"):
        (tmp_path / name).write_text(record)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="something other than a run"):
        train(blobs([5, 5]), tmp_path, overwrite=True)
    with pytest.raises(InputError, match=r"comparison\.json"):
        compare(blobs([5, 5]), tmp_path, methods=["rbl"])
    assert contents(tmp_path) == before


def test_overwriting_removes_the_old_run_and_nothing_else(photo_run, tmp_path):
    run = shutil.copytree(photo_run.folder, tmp_path / "run")
    mine = ["notes.txt", "model/card.md", "model/backbone/older.safetensors", "model.onnx"]
    for name in mine:
        (run / name).write_text("mine")
    assert len(train(blobs([5, 5]), run, overwrite=True).predict(np.zeros((1, 16)))) == 1
    after = contents(run)
    assert {after[name] for name in mine} == {b"mine"}
    assert "model/backbone/model.safetensors" not in after
    assert not any(name.startswith(".") for name in after)


def test_a_users_file_in_an_older_run_is_not_replaced_by_a_newer_runs(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/run", tmp_path / "run")
    (run / "samples.csv").write_text("mine")
    with pytest.raises(InputError, match=r"samples\.csv is not part of the run"):
        train(blobs([5, 5]), run, overwrite=True)


def test_the_old_model_outlasts_a_failure_and_can_be_the_new_ones_backbone(
    photos, tiny_dino, tmp_path, monkeypatch
):
    train(photos, tmp_path, backbone=tiny_dino)
    before = contents(tmp_path)
    options = {"backbone": tmp_path / "model/backbone", "tune": "full", "overwrite": True}
    with pytest.raises(InputError, match="finite"):
        train(photos, tmp_path, lr=1e30, **options)
    fail_on_call(monkeypatch, Checkpoint, "write", 2)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path, method="ce", **options)
    assert before.items() <= contents(tmp_path).items()
    assert "'rbl'" in repr(load(tmp_path))
    resume(tmp_path)
    assert "'ce'" in repr(load(tmp_path))


@pytest.mark.parametrize("call", [1, 2, 5, 8])
def test_a_kill_while_changing_over_is_finished_by_resume(call, here, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "adopt_replacement", lambda _: None)
        train(blobs([5, 5]), "run", overwrite=True)
    with monkeypatch.context() as patch:
        fail_on_call(patch, Path, "replace", call)
        with pytest.raises(KeyboardInterrupt):
            RunFolder(here / "run").adopt_replacement()
    assert Path("run/results.json").exists()
    with pytest.raises(InputError, match="rotaframe resume"):
        load("run")
    assert len(resume("run").classes) == 2
    assert contents(here / "run").keys() == contents(train(blobs([5, 5]), "other").folder).keys()


@pytest.mark.parametrize("command", [["predict", "run", "data.npz"], ["export", "run"]], ids=str)
def test_out_never_replaces_data(command, here, shell):
    Image.new("RGB", (4, 4)).save("photo.png")
    Path("labels.csv").write_text("path,label\na.png,cat\n")
    Path("prior.json").write_text('{"0": 1, "1": 1, "2": 1}')
    Path("theirs.onnx").write_bytes(b"\x08" + 99 * b"weights")
    before = contents(here)
    for name in [*before, "."]:
        status, _, err = shell(*command, "--out", name)
        assert (status, "Name a" in err) == (1, True)
    assert contents(here) == before


def test_earlier_predictions_are_replaced_unless_they_are_an_input(here, shell):
    for top_k in (3, 1):
        assert shell("predict", "run", "data.npz", "--top-k", top_k, "--out", "p.csv")[0] == 0
    assert Path("p.csv").read_text().startswith("path,label,probability,error,status,novelty\n")
    assert "one of the inputs" in shell("predict", "run", "./p.csv", "--out", "p.csv")[2]


def test_an_export_is_one_file_without_our_paths_and_goes_with_its_run(here):
    run = load("run")
    assert run.export() == run.export(prior="train")
    assert b".py" not in run.export().read_bytes()
    train("data.npz", "run", overwrite=True)
    assert not list(here.glob("run/*onnx*"))


@on_posix
def test_links_and_pipes_are_written_through_and_modes_kept(here, shell):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    Path("locked.csv").touch(0o444)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    statuses = [
        shell("predict", "run", "data.npz", "--out", n)[0]
        for n in ("link.csv", "pipe", "locked.csv")
    ]
    assert statuses == [0, 0, 1]
    assert os.read(reader, 9999) == Path("real.csv").read_bytes() != b""
    os.close(reader)
    assert (Path("link.csv").is_symlink(), Path("pipe").is_fifo()) == (True, True)
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600


@on_posix
def test_every_saved_file_obeys_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        train(blobs([5, 5]), tmp_path)
    finally:
        os.umask(before)
    assert {stat.S_IMODE((tmp_path / n).stat().st_mode) for n in contents(tmp_path)} == {0o640}


def test_metrics_that_are_open_in_a_spreadsheet_do_not_end_training(tmp_path, monkeypatch):
    move = Path.replace

    def as_on_windows(source, target):
        if target.name == "metrics.csv":
            raise PermissionError(13, "Access is denied")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.warns(RotaframeWarning, match="open in another program"):
        train(blobs([5, 5]), tmp_path)
    assert load(tmp_path).scores


def test_a_table_of_one_line_is_not_taken_for_empty(here, shell):
    Path("classes.csv").write_text("ant,bee,cat")
    assert shell("predict", "run", "data.npz", "--out", "classes.csv")[0] == 1


@on_posix
def test_overwrite_does_not_write_through_a_link(here):
    Path("run/model").rename("deployed")
    Path("run/model").symlink_to(here / "deployed")
    with pytest.raises(InputError, match="is a link"):
        train("data.npz", "run", overwrite=True)


def test_overwrite_does_not_replace_its_own_input(here):
    with pytest.raises(InputError, match="would replace the input"):
        train("run/samples.csv", "run", overwrite=True)


def test_resuming_keeps_a_users_file_beside_the_model(here):
    Path("run/model/notes.txt").write_text("mine")
    Path("run/results.json").unlink()
    resume("run")
    assert Path("run/model/notes.txt").read_text() == "mine"


def test_a_replacement_says_what_it_is_and_makes_way_if_it_diverges(
    photos, tmp_path, monkeypatch, capsys
):
    def interrupted(**options):
        with monkeypatch.context() as patch:
            fail_on_call(patch, Checkpoint, "write", 1)
            with pytest.raises(KeyboardInterrupt):
                train(photos, tmp_path, **QUICK | {"epochs": 1} | options)

    interrupted(seed=1)
    with pytest.raises(InputError, match="finite"):
        train(photos, tmp_path, overwrite=True, **QUICK | {"lr": 1e30})
    resume(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["seed"] == 1
    assert "to replace" not in capsys.readouterr().err
    interrupted(seed=2, overwrite=True)
    resume(tmp_path)
    assert "Continuing the run that is to replace" in capsys.readouterr().err


def test_tuning_leaves_the_callers_gpu_generators_alone(photos, tmp_path, monkeypatch):
    seeds = []
    monkeypatch.setattr("torch.cuda.manual_seed_all", seeds.append)
    train(photos, tmp_path, **QUICK | {"epochs": 1})
    assert not seeds
