import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import blobs, fail_on_call, write_images

from rotaframe.cli.app import app


def test_the_demo_shows_rbl_ahead(shell):
    status, out, _ = shell("demo")
    ce, rbl = (
        float(line.split(")")[-1].split()[0])
        for line in out.splitlines()
        if "(ce)" in line or "(rbl)" in line
    )
    assert status == 0
    assert rbl > ce + 5


def test_train_evaluate_and_predict(shell, photos, tiny_dino, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = shutil.copytree(photos, tmp_path / "birds")
    status, out, err = shell("train", data, "--backbone", tiny_dino)
    assert (status, "test data" in out, "input size 32 px" in err) == (0, True, True)
    scores = json.loads(shell("evaluate", "runs/birds", data, "--json")[1])
    assert (scores["balanced_accuracy"], scores["many"]) == (1, None)
    (data / "test/ant/bad.jpg").touch()
    status, _, err = shell("predict", "runs/birds", data / "test", "--top-k", 2, "--out", "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert (status, "bad.jpg" in err, len(rows)) == (0, True, 16)
    assert list(rows[0]) == [
        "path",
        "label",
        "probability",
        "label_2",
        "probability_2",
        "error",
        "status",
        "novelty",
    ]
    assert "ant" in shell("inspect", data)[1]
    assert shell("predict", "runs/birds", "nothing.png")[0] == 1


def test_names_never_become_formulas(shell, tmp_path):
    features, labels = blobs([5] * 3, noise=0.1)
    np.savez(data := tmp_path / "data.npz", x=features, y=np.array(["=1+1", "@x", "-1"])[labels])
    shell("train", data, "--out", tmp_path / "run")
    rows = csv.DictReader(shell("predict", tmp_path / "run", data)[1].splitlines())
    assert {row["label"] for row in rows} == {"'=1+1", "'@x", "-1"}


def test_compare_prints_its_ranking(shell, photos, tmp_path):
    flags = [
        "--backbone=resnet20",
        "--image-size=8",
        "--epochs=1",
        "--tune=rotate",
        "--rotation.gain",
    ]
    status, out, _ = shell(
        "compare", photos, "--out", tmp_path, "--methods=rbl,ce", "--seeds=1", *flags
    )
    assert (status, "Ranked on held-out validation data" in out, "best" in out) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere", "nowhere does not exist"),
        ("train one", "only one class"),
        ("train one/a", "no class folders"),
        ("train two --backbone resnet99", "Unknown backbone 'resnet99'"),
        ("train two --method rlb", "Did you mean 'rbl'"),
        ("train two --recipe fastest", "Unknown recipe"),
        ("train two --epochs 0", "--epochs 0"),
        ("train two --epochs many", "--epochs"),
        ("train two --epohcs 2", "--epohcs"),
        ("train two --tune some", "--tune"),
        ("train two --time-limit soon", "such as 90s"),
        ("train two --backbone cnn6 --image-size 64", "only 32 px"),
        ("train two --backbone resnet20 --rotation.gain", "need --tune rotate"),
        ("train two --backbone resnet20 --tune rotate --rotation.method qr", "Unknown method 'qr'"),
        (
            "train two --backbone resnet20 --tune rotate --rotation.classifier only",
            "linear classifier",
        ),
        ("evaluate two two", "not a run folder"),
        ("resume nowhere", "does not exist"),
    ],
)
def test_mistakes_get_one_short_line_and_leave_nothing_behind(
    arguments, message, shell, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "one", {"a": 3})
    write_images(tmp_path / "two", {"a": 3, "b": 3})
    status, out, err = shell(*arguments.split())
    assert (status != 0, out) == (True, "")
    assert message in err.splitlines()[-1]
    assert not (tmp_path / "runs").exists()


READING = (
    "root label-column path-column group-column ignore-columns separator decimal encoding sheet "
    "imbalance"
)
SETTINGS = (
    f"{READING} out val test method backbone tune recipe image-size epochs batch-size lr "
    "weight-decay augment class-cap projection last-blocks penalty val-fraction stop-after "
    "time-limit seed split-seed device precision cache rotation.method rotation.block-size "
    "rotation.sample features mirror refit "
    "rotation.round-steps rotation.classifier rotation.lr rotation.gain rotation.passes "
    "rotation.beta rotation.train-neurons rotation.energy-steps rotation.unit-neurons "
    "rotation.neuron-scale penalty-weight preset"
)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("train", f"{SETTINGS} overwrite quiet workers"),
        ("compare", f"{SETTINGS.replace('method', 'methods', 1)} seeds quiet"),
        ("evaluate", "root label-column encoding prior json cache device quiet"),
        ("predict", "root path-column encoding out top-k prior device quiet"),
        ("inspect", f"{READING} json quiet"),
        ("export", "out prior quiet"),
        ("resume", "data quiet"),
        ("demo", "seed quiet"),
        ("reproduce", "out data scale seeds device quiet"),
    ],
)
def test_no_released_flag_is_lost(command, flags):
    offered = {
        name for argument in app[command].assemble_argument_collection() for name in argument.names
    }
    assert {f"--{flag}" for flag in flags.split()} <= offered


def test_names_cannot_act_on_a_terminal_or_break_a_row(shell, tmp_path):
    features, labels = blobs([5] * 3, noise=0.1)
    names = ["\x1b[31mred", "two\nlines", "a\r=1+1"]
    np.savez(data := tmp_path / "data.npz", x=features, y=np.array(names)[labels])
    shown = shell("inspect", data)[1]
    assert all(ascii(name)[1:-1] in shown for name in names)
    shell("train", data, "--out", tmp_path / "run")
    shell("predict", tmp_path / "run", data, "--out", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [names[n] for n in labels]


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    np.savez(data := tmp_path / "data.npz", x=np.eye(2), y=["狐", "狸"])
    command = [sys.executable, "-m", "rotaframe", "inspect", data]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "狐" in subprocess.check_output(command, env=environment).decode()


def test_the_systems_faults_get_one_line(shell, photo_run, photos, tmp_path, monkeypatch):
    run = shutil.copytree(photo_run.folder, tmp_path / "run")
    fail_on_call(monkeypatch, np, "save", 1, OSError(28, "No space left on device"))
    status, _, err = shell("predict", run, photos, "--prior", "estimate", "--quiet")
    assert (status, err) == (1, "Error: Cannot go on: No space left on device.\n")
    (run / "results.json").write_text("[]")
    assert "results.json is damaged" in shell("predict", run, photos)[2]
    (tmp_path / "deep").joinpath(*250 * "a").mkdir(parents=True)
    assert "over 200 deep" in shell("inspect", tmp_path / "deep")[2]
