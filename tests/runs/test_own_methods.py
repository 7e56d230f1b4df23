"""Methods that users bring, and the built-in methods' own settings."""

import numpy as np
import pytest
import torch
from support import QUICK, assert_same_model, blobs, fail_on_call
from torch.nn import functional as F

from rotaframe import InputError, Method, compare, load, resume, train
from rotaframe.methods.on_features import DescentFitter
from rotaframe.methods.registry import METHODS, find_method, settings_of
from rotaframe.tuning.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_report")

DATA = blobs([60, 20, 8], width=4, noise=1.2)


def balanced(logits, labels, class_counts):
    return F.cross_entropy(logits + class_counts.log(), labels)


def shares(run, inputs=DATA[0]):
    return np.array([each.probability for each in run.predict(inputs)])


@pytest.fixture(autouse=True)
def _one_setting(monkeypatch):
    monkeypatch.setattr(DescentFitter, "space", {"rate": (0.2,), "decay": (2e-3,)})


def test_a_users_loss_gives_its_built_in_twins_model_which_loads_without_it(tmp_path):
    train(DATA, tmp_path / "mine", method=Method.from_loss("mine", balanced))
    twin = train(DATA, tmp_path / "twin", method="balanced-softmax")
    assert shares(mine := load(tmp_path / "mine")) == pytest.approx(shares(twin), abs=1e-3)
    assert "'mine'" in repr(mine)


def test_it_tunes_a_backbone_and_resumes_only_with_the_same_loss(photos, tmp_path, monkeypatch):
    mine = Method.from_loss("mine", balanced)
    train(photos, tmp_path / "whole", method=mine, **QUICK)
    fail_on_call(monkeypatch, Checkpoint, "write", 2)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "broken", method=mine, **QUICK)
    with pytest.raises(InputError, match=r"resume\(run, method="):
        resume(tmp_path / "broken")
    with pytest.raises(InputError, match="another method"):
        resume(tmp_path / "broken", method=Method.from_loss("mine", lambda *a: 2 * balanced(*a)))
    assert_same_model(resume(tmp_path / "broken", method=mine).folder, tmp_path / "whole")


def test_a_comparison_reruns_a_loss_that_was_edited(tmp_path):
    def accuracy(loss):
        methods = ["rbl", Method.from_loss("../mine", loss)]
        rows = compare(DATA, tmp_path / "out", methods=methods, seeds=1).rows
        return next(row["balanced_accuracy"] for row in rows if row["method"] == "../mine")

    assert accuracy(balanced) > 0.6 > accuracy(lambda logits, *rest: balanced(-logits, *rest))
    assert len(list(tmp_path.glob("out/trials/*.json"))) == 3


def test_a_loss_is_told_from_one_with_the_same_values_and_other_gradients():
    def detached(logits, labels, class_counts):
        return balanced(logits.where(logits > 0, logits.detach()), labels, class_counts)

    counts = torch.tensor([50, 9, 2])
    prints = [
        Method.from_loss("mine", f).fingerprint(counts) for f in (balanced, balanced, detached)
    ]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Method.from_loss("rbl", balanced), "built-in"),
        (Method.from_loss("mine", lambda logits, *_: logits.sum(1)), "one number"),
        (balanced, "a name or a rotaframe.Method"),
        ("focal:gama=1", "Did you mean 'gamma'"),
        ("focal:gamma=-1", "greater than or equal to 0"),
        ("focal:gamma=nan", "finite"),
        ("cb:beta=1", "less than 1"),
        ("ce:gamma=1", "no settings"),
    ],
)
def test_a_mistaken_method_is_explained_and_leaves_no_run(method, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(DATA, tmp_path, method=method)
    assert not (tmp_path / "run.json").exists()


def test_focal_loss_without_focus_is_cross_entropy(tmp_path):
    flat, plain, usual = (
        shares(train(DATA, tmp_path / str(number), method=method))
        for number, method in enumerate(["focal:gamma=0", "ce", "focal"])
    )
    assert flat == pytest.approx(plain, abs=1e-3)
    assert flat != pytest.approx(usual, abs=1e-3)


@pytest.mark.parametrize("name", [name for name in METHODS if settings_of(METHODS[name])])
def test_every_setting_changes_the_loss(name):
    counts = torch.tensor([50, 9, 2])
    usual = METHODS[name].fingerprint(counts)
    for setting, parameter in settings_of(METHODS[name]).items():
        assert find_method(f"{name}:{setting}={parameter.default}").fingerprint(counts) == usual
        assert find_method(f"{name}:{setting}=0.3").fingerprint(counts) != usual
