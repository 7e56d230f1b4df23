"""Autocast, extreme scales and MPS. There is no MPS device here, so a fake stands in for it."""

import copy
from functools import partial

import pytest
import torch
from support import blobs
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from rotaframe import RotatedHead, rotate
from rotaframe.geometry import maps
from rotaframe.nn import losses, penalties
from rotaframe.nn.optimizers import OGD
from rotaframe.nn.rotate import ROTATION_METHODS

COUNTS = [30, 12, 5]
FEATURES, LABELS = map(torch.from_numpy, blobs(COUNTS))
MAPS = {
    name: getattr(maps, name)
    for name in ("householder", "gram_schmidt", "polar", "lowdin", "exponential", "cayley", "gram")
} | {
    "squaring": maps.exponential_by_squaring,
    "turn_by_cayley": lambda matrix: maps.turn_by_cayley(matrix[:2], matrix),
    "solve": lambda matrix: maps.solve(matrix, matrix[:2].flip(1), left=False),
}


def mlp():
    return nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 12), nn.Linear(12, 3))


def assert_autocast_changes_nothing(compute, inputs):
    results = []
    for enabled in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            value = compute()
        gradients = torch.autograd.grad(value.sin().sum(), inputs, materialize_grads=True)
        results.append((value, gradients))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", MAPS)
def test_maps_ignore_autocast(name, kind):
    matrix = (torch.randn(70, 70) / 20).to(kind).requires_grad_()
    assert_autocast_changes_nothing(partial(MAPS[name], matrix), [matrix])


@pytest.mark.parametrize("method", [None, *ROTATION_METHODS])
def test_penalties_ignore_autocast(method):
    model = mlp()
    if method:
        rotate(model, method)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data += 0.05 * torch.randn_like(parameter)
    names = ("rotation", "energy", "orthogonality", "srip")
    terms = [getattr(penalties, f"{name}_penalty") for name in names]
    assert_autocast_changes_nothing(lambda: torch.stack([term(model) for term in terms]), trained)


@pytest.mark.parametrize("name", losses.__all__)
def test_losses_ignore_autocast(name):
    arguments = {"FocalLoss": (), "DotRegressionLoss": (torch.eye(3),)}.get(name, (COUNTS,))
    loss = getattr(losses, name)(*arguments)
    logits = torch.randn(len(LABELS), 3, dtype=torch.bfloat16, requires_grad=True)
    mixing = loss.mix(FEATURES, LABELS)[1:] if name == "UniMix" else ()
    assert_autocast_changes_nothing(lambda: loss(logits, LABELS, *mixing), [logits])


def test_fitting_and_rotating_ignore_autocast():
    def built():
        torch.manual_seed(1)
        rotate(model := mlp())
        return model.state_dict(), RotatedHead(16, COUNTS).fit(FEATURES, LABELS).state_dict()

    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = built()
    assert_close(under_autocast, built(), rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**-43, 2.0**67, 2.0**116])
def test_the_fitted_head_does_not_depend_on_the_features_scale(scale):
    expected = RotatedHead(16, COUNTS).fit(FEATURES, LABELS).eval()(FEATURES)
    head = RotatedHead(16, COUNTS).fit(scale * FEATURES, LABELS).eval()
    assert_close(head(scale * FEATURES), expected, atol=1e-3, rtol=0)


def test_a_half_precision_head_says_what_it_cannot_hold():
    with pytest.warns(UserWarning, match="float16 cannot hold"):
        head = RotatedHead(16, COUNTS).half().fit(1e-5 * FEATURES, LABELS).eval()
    assert torch.equal(head((1e-5 * FEATURES).half()).argmax(1), LABELS)
    with pytest.warns(UserWarning, match="float16 cannot hold"):
        RotatedHead(16, COUNTS).half().fit(FEATURES + 2000, LABELS)
    with pytest.raises(ValueError, match="overflow"):
        RotatedHead(16, COUNTS).half().fit(FEATURES + 1e6, LABELS)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e60])
def test_features_that_are_not_finite_are_refused_and_change_nothing(value):
    head, features = RotatedHead(16, COUNTS, scale=3), FEATURES.double()
    features[0, 0], before = value, copy.deepcopy(head.state_dict())
    with pytest.raises(ValueError, match="features hold NaN"):
        head.fit(features, LABELS)
    with pytest.raises(ValueError, match="means hold NaN"):
        head.align(features[:3])
    assert_close(head.state_dict(), before)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_rotating_keeps_weights_of_any_scale(scale):
    model = mlp()
    weight = model[0].weight.data.mul_(scale).clone()
    rotate(model)
    assert_close(model[0].weight / scale, weight / scale)


class FakeMps(torch.Tensor):
    """Says that it is on MPS until it is moved, and lacks what torch 2.9 lacks there."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        if function.__name__ in ("linalg_qr", "linalg_solve_ex", "linalg_inv_ex", "double"):
            raise NotImplementedError(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("name", MAPS)
def test_maps_avoid_what_mps_lacks(name):
    matrix = torch.randn(6, 6)
    assert torch.equal(MAPS[name](matrix.as_subclass(FakeMps)), MAPS[name](matrix))


@pytest.mark.parametrize("shape", [(2, 9), (5, 6)])
def test_ogd_avoids_what_mps_lacks(shape):
    start, gradient = torch.randn(2, *shape)
    weights = [start.clone().as_subclass(kind) for kind in (torch.Tensor, FakeMps)]
    for weight in weights:
        weight.grad = gradient
    OGD(weights).step()
    assert torch.equal(*weights)
    assert not torch.equal(weights[0], start)


def test_only_cuda_gets_a_copy_that_is_not_waited_for():
    waited = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                waited.append(not (kwargs or {}).get("non_blocking"))
            return function(*args, **kwargs or {})

    loss, batch = losses.UniMix(COUNTS).to("meta"), (FEATURES.to("meta"), LABELS.to("meta"))
    with Watching():
        loss.mix(*batch)
    assert set(waited) == {True}
