"""What every registered method must do."""

import numpy as np
import pytest
import torch
from support import QUICK, blobs, write_images
from torch import nn

from rotaframe import InputError, load, train
from rotaframe.methods.batch import Batch
from rotaframe.methods.learner import Task
from rotaframe.methods.registry import METHODS

ON_FEATURES = [name for name, method in METHODS.items() if not method.needs_tuning]
# Seesaw corrects by less than the prior, and scaling two opposite class vectors moves no boundary.
ONLY_IN_PART = ("seesaw", "lws", "tau-norm")
LEARNERS = {method.learner: name for name, method in reversed(METHODS.items())}

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize("method", METHODS)
def test_it_learns_from_scratch_saves_loads_and_predicts(method, photos, tmp_path):
    run = train(photos, tmp_path, method=method, **QUICK | {"epochs": 10, "lr": 0.03})
    assert run.scores["test"]["balanced_accuracy"] > 0.65
    expected = run.scores["test"]
    error = pytest.approx(expected["calibration_error"], abs=1e-5)
    assert load(tmp_path).evaluate(photos) == expected | {"calibration_error": error}


@pytest.mark.parametrize("method", METHODS)
def test_it_rotates_a_backbone_with_a_one_image_class_and_an_empty_one(method, tiny_dino, tmp_path):
    data = write_images(tmp_path / "data", {"a": 20, "b": 2, "c": 1, "d": 0})
    (data / "d" / "broken.png").touch()
    options = {"backbone": tiny_dino, "tune": "rotate", "epochs": 2, "batch_size": 11}
    run = train(data, tmp_path / "run", method=method, precision="bf16", **options)
    assert run.classes == ("a", "b", "c", "d")
    for prediction in run.predict(data / "c", top_k=4):
        assert sorted(label for label, _ in prediction.top) == ["a", "b", "c"]
        assert sum(share for _, share in prediction.top) == pytest.approx(1)


@pytest.fixture
def _short_searches(monkeypatch):
    from rotaframe.methods import on_features, rebalancing

    monkeypatch.setattr(
        on_features.DescentFitter, "space", {"shrinkage": (0.3,), "rate": (0.2,), "decay": (2e-3,)}
    )
    monkeypatch.setattr(rebalancing, "_LEAST_STEPS", 100)


@pytest.mark.usefixtures("_short_searches")
@pytest.mark.parametrize("method", ON_FEATURES)
def test_on_two_overlapping_classes_the_prior_is_corrected_once(method, tmp_path):
    # The classes are mirror images, so the balanced rule is right equally often on both. The
    # training prior left in, or taken out twice, gives recalls of about 0.98 and 0.35.
    def sample(counts):
        labels = np.repeat([0, 1], counts)
        features = np.random.default_rng(counts[1]).normal(size=(len(labels), 2))
        return features + [1.6, 0] * labels[:, None], labels

    run = train(sample([900, 100]), tmp_path, method=method)
    features, labels = sample([1000, 1000])

    def tilt(prior):
        predicted = np.array([int(each.label) for each in run.predict(features, prior=prior)])
        return (predicted[labels == 0] == 0).mean() - (predicted[labels == 1] == 1).mean()

    assert -0.3 < tilt("uniform") < (1 if method in ONLY_IN_PART else 0.3)
    assert tilt("train") > 0.4
    assert tilt(None) == tilt("train" if METHODS[method].keeps_prior else "uniform")


@pytest.mark.usefixtures("_short_searches")
@pytest.mark.parametrize("method", ON_FEATURES)
def test_it_fits_frozen_features_with_tiny_classes(method, tmp_path):
    run = train(
        blobs([50, 2, 1], noise=0.2),
        tmp_path,
        method=method,
        test=blobs([9] * 3, noise=0.2, seed=1),
    )
    assert run.scores["test"]["balanced_accuracy"] > 0.65


@pytest.mark.parametrize("method", sorted(METHODS.keys() - ON_FEATURES))
def test_it_refuses_frozen_features_with_the_reason(method, tmp_path):
    with pytest.raises(InputError, match=f"{method} cannot run on frozen features: .*views"):
        train(blobs([5, 5]), tmp_path, method=method)


@pytest.mark.parametrize("learner", LEARNERS, ids=LEARNERS.get)
@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16])
def test_extreme_features_of_one_class_give_finite_gradients(learner, half):
    module = learner(Task(nn.Linear(4, 4), 4, torch.tensor([30, 5, 0])))
    inputs, labels = 100 * torch.randn(6, 4), torch.zeros(6, dtype=torch.long)
    with torch.autocast("cpu", half, enabled=half is not None):
        loss = module(Batch(inputs, labels, inputs, inputs, labels), 0.9)
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.requires_grad)


@pytest.mark.parametrize("method", ["rbl", "fixed", "ce", "ldam-drw"])
def test_the_folded_classifier_gives_the_heads_logits(method):
    learner = METHODS[method].learner(Task(nn.Identity(), 6, torch.tensor([9, 3, 1]), projection=5))
    features, scale = torch.randn(4, 6), 30 if method == "ldam-drw" else 1
    torch.testing.assert_close(
        learner.classifier()(features), scale * learner.eval().logits(features)
    )
