"""The poster's CNN table at the paper scale: the authors' settings, single rows, and resuming."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from formats import write_cifar
from support import blobs, fail_on_call, take_steps
from torch import nn
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rotaframe import rotate
from rotaframe.nn import parameter_groups
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.candidates import Candidate, as_published
from rotaframe.studies.opt.feeds import Feed
from rotaframe.studies.opt.trials import Problem
from rotaframe.studies.opt.variants import VARIANTS
from rotaframe.studies.plots import learning_curves
from rotaframe.studies.reproduce import reproduce
from rotaframe.tuning import loop
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.recipes import OPT_POSTER, RECIPES

pytestmark = pytest.mark.usefixtures("blank_plots")

INPUTS, LABELS = blobs([20] * 3, width=6)
FEED = Feed.of_array(INPUTS, LABELS)
IDENTITY = torch.eye(6)


@pytest.fixture
def command(shell, tmp_path, shrink):
    """Runs five steps of the real table, in epochs of two, on small images."""
    write_cifar(tmp_path / "cifar-100-binary", classes=3, each=90)
    shrink(size=8, steps=5)
    fixed = ["reproduce", "opt-cnn", "--scale=paper", "--seeds=1", "--data", tmp_path]
    return lambda out, *flags: shell(*fixed, "--out", tmp_path / out, *flags)


def network():
    features = nn.Sequential(nn.Linear(6, 4, bias=False), nn.BatchNorm1d(4), nn.ReLU())
    return nn.Sequential(features, nn.Linear(4, 3, bias=False))


def cayley(free):
    skew = free.triu() - free.triu().T
    return (IDENTITY + skew) @ (IDENTITY - skew).inverse()


def gram_schmidt(free):
    basis, triangle = torch.linalg.qr(free)
    return basis * triangle.diagonal().sign()


@pytest.mark.parametrize("row", ["Baseline", "OPT (CP)", "OPT (GS)", "OPT (OR)"])
def test_a_row_takes_the_steps_of_the_authors_formulas(row, lab):
    recipe = replace(OPT_POSTER, epochs=25, batch_size=20)
    flags = as_published(VARIANTS[row], recipe)
    (history,) = Problem("", network, FEED, FEED, recipe, every_epoch=True).trials(lab, flags, [0])

    torch.manual_seed(0)
    ((linear, *rest), classifier), free = network(), torch.zeros(6, 6)
    if row == "OPT (CP)":
        free.T[tuple(torch.tril_indices(6, 6, -1))] = torch.randn(15)
    else:
        free = torch.randn(6, 6).T
    turn = {"OPT (CP)": cayley, "OPT (GS)": gram_schmidt, "OPT (OR)": torch.clone}.get(row)
    after, losses = nn.Sequential(*rest, classifier), []
    trained = [free.requires_grad_() if turn else linear.weight, *after.parameters()]
    optimizer = torch.optim.SGD(trained, lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [30, 50, 65])
    for draw in (draw for epoch in range(25) for draw in FEED.sampler(20, 0).epoch(epoch)):
        batch, neurons = FEED(draw), turn(free) @ linear.weight.T if turn else linear.weight.T
        loss = F.cross_entropy(after(batch.inputs @ neurons), batch.labels, label_smoothing=0.01)
        if row == "OPT (OR)":
            loss = loss + 0.1 * (free.T @ free - IDENTITY).norm()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    expected = np.reshape(losses, (25, 3)).mean(1)
    assert [epoch["loss"] for epoch in history] == pytest.approx(expected, rel=1e-4)


def test_the_poster_method_takes_the_steps_of_the_published_row():
    recipe, rows = replace(OPT_POSTER, epochs=25, batch_size=20), []
    for flags in ({"method": "poster"}, as_published(VARIANTS["OPT (CP)"], recipe)):
        torch.manual_seed(0)
        model = network()
        rotate(model, flags.get("method", "cayley"))
        candidate = Candidate(**{f.split(".")[1]: v for f, v in flags.items() if "candidate" in f})
        candidate.change_layers(model)
        groups = parameter_groups(model, rotation_lr=flags.get("rotation.lr"))
        optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9, weight_decay=5e-4)
        first = model[0][0].weight.detach().clone()
        take_steps(model, candidate.change_optimizer(optimizer, model), torch.tensor(INPUTS), 50)
        rows.append(model[0][0].weight.detach())
    assert (rows[1] - first).abs().max() > 0.01
    torch.testing.assert_close(*rows)


def test_a_long_trial_is_tested_now_and_then_and_after_its_last_step(lab):
    problem = Problem("", network, FEED, FEED, replace(OPT_POSTER, epochs=101, batch_size=60))
    (history,) = replace(problem, every_epoch=True).trials(lab, {}, [0])
    tested = [*range(3, 100, 3), 101]
    assert [each["epoch"] for each in history if "error" in each] == tested
    assert history[-1]["error"] == 100 - problem.trials(lab, {}, [0])[0]
    figure = learning_curves({"row": [history]}, {"loss": "Loss", "error": "Error"})
    drawn = [axes.lines[0].get_xdata().tolist() for axes in figure.axes]
    assert drawn == [list(range(1, 102)), tested]


def test_rows_from_separate_calls_add_up_and_a_killed_one_ends_as_an_unbroken_one(
    command, tmp_path, monkeypatch
):
    assert command("whole", "--rows", "cp", "baseline", "--columns", "cnn-6")[0] == 0
    assert command("parts", "--rows", "Baseline", "--columns", "CNN-6")[0] == 0
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOOKS", 1)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with monkeypatch.context() as patch:
        fail_on_call(patch, Objective, "forward", 4)
        assert command("parts", "--rows", "OPT (CP)", "--columns", "CNN-6")[0] != 0
    status, page, progress = command("parts", "--rows", "cp", "--columns", "CNN-6")
    assert (status, "Continuing from step 3" in progress) == (0, True)
    assert "no verdict covers: 42" in page
    files = (tmp_path / out / "opt-cnn-paper.json" for out in ("whole", "parts"))
    whole, parts = (json.loads(file.read_text()) for file in files)
    curves = [result["details"]["curves"]["CNN-6"] for result in (whole, parts)]
    assert whole["cells"] == parts["cells"]
    assert list(curves[1]) == ["Baseline", "OPT (CP)"]
    assert [len(history) for (history,) in curves[1].values()] == [3, 3]
    # An epoch's losses are summed in other groups, so only their last digits may differ.
    torch.testing.assert_close(*curves, rtol=1e-6, atol=0)
    assert (tmp_path / "parts/opt-cnn-paper-curves-cnn-6.png").exists()
    assert not list(tmp_path.glob("parts/trials/*.safetensors"))


@pytest.mark.parametrize("row", ["Baseline", "OPT (CP)", "OPT (thin)"])
def test_a_trial_killed_within_an_epoch_ends_on_the_same_weights(row, tmp_path, monkeypatch):
    def weights(trained, *_):
        return [parameter.tolist() for parameter in trained.parameters()]

    def run(folder):
        (tmp_path / folder / "trials").mkdir(parents=True, exist_ok=True)
        recipe = replace(OPT_POSTER, epochs=2, batch_size=2, steps=55)
        problem = Problem("", network, FEED, FEED, recipe, weights)
        return problem.trials(Lab(tmp_path / folder), as_published(VARIANTS[row], recipe), [0])

    unbroken, steps = run("unbroken"), []
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    fail_on_call(monkeypatch, Objective, "forward", 45)
    with pytest.raises(KeyboardInterrupt):
        run("killed")
    with register_optimizer_step_pre_hook(lambda *_: steps.append(1)):
        assert run("killed") == unbroken
    assert len(steps) == 55 - 40


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--rows", "gs", "cp,basline"], "Did you mean 'baseline'"), (["--columns=cnn6"], "'cnn-6'")],
)
def test_an_unknown_name_is_refused_before_any_training(flags, message, command, tmp_path):
    status, _, errors = command("out", *flags)
    assert (status, message in errors) == (1, True)
    assert not list(tmp_path.glob("out/trials/*"))


def test_the_study_has_the_posters_schedule_and_the_recipe_warms_up():
    steps = [0, 29_999, 30_000, 49_999, 50_000, 64_999, 65_000]
    published, recipe = (
        [each.lr * each.schedule(step / 75_000, 193) for step in steps]
        for each in (OPT_POSTER, RECIPES["opt"])
    )
    assert published == pytest.approx([0.1, 0.1, 0.01, 0.01, 1e-3, 1e-3, 1e-4])
    assert recipe == pytest.approx([0.002, *published[1:]])


def test_trials_that_a_release_stored_are_read_and_not_run(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/study-1", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "opt-factorization-small.json").read_text())
    reproduce("opt-factorization", Lab(tmp_path, seed_count=2))
    assert "2 of 2 trials were read" in capsys.readouterr().err
    assert json.loads((tmp_path / "opt-factorization-small.json").read_text()) == stored
