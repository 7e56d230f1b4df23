"""The head, the maps and the losses on CUDA, beside the CPU.

Without `--device cuda` the tensors are torch's fake ones. They have no values and no backward
pass, but refuse to meet a tensor on another device.
"""

import copy
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from rotaframe import RotatedHead, merge, rotate
from rotaframe.nn import OGD, losses, parameter_groups, penalties
from rotaframe.nn.muon import Muon
from rotaframe.nn.rotate import ROTATION_METHODS

COUNTS = [9, 4, 2]
ROTATIONS = {method: {"method": method} for method in ROTATION_METHODS} | {
    "blocks": {"method": "cayley", "block_size": 5, "gain": True},
    "sampled": {"sample": 4, "round_steps": 2},
    "classifier": {"classifier": "only"},
}


class Cuda:
    def __init__(self, is_real):
        self.is_real = is_real

    def run(self, compute, module, *inputs):
        """`compute` of a copy of `module` and of the inputs, all on CUDA."""
        module = copy.deepcopy(module)
        with nullcontext() if self.is_real else FakeTensorMode(allow_non_fake_inputs=True):
            results = compute(module.to("cuda"), *(tensor.to("cuda") for tensor in inputs))
        assert all(result.is_cuda for result in results)
        return results

    def assert_as_on_cpu(self, compute, module, *inputs, tolerance=1e-3):
        expected = compute(copy.deepcopy(module), *inputs)
        found = self.run(compute, module, *inputs)
        assert [(t.shape, t.dtype) for t in found] == [(t.shape, t.dtype) for t in expected]
        if self.is_real:
            assert_close(found, expected, check_device=False, atol=tolerance, rtol=tolerance)

    def step(self, loss, optimizer):
        if self.is_real or loss.is_cpu:
            loss.backward()
        else:
            for parameter in (p for group in optimizer.param_groups for p in group["params"]):
                parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        optimizer.zero_grad()


@pytest.fixture
def cuda(pytestconfig, monkeypatch):
    # TF32 keeps only three digits of a convolution.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return Cuda(is_real=pytestconfig.getoption("device") == "cuda")


@contextmanager
def in_bf16(kind):
    """`torch.autocast`, which would switch itself off for a GPU that is not there."""
    before = torch.get_autocast_dtype(kind)
    torch.set_autocast_dtype(kind, torch.bfloat16)
    torch.set_autocast_enabled(kind, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, False)
        torch.set_autocast_dtype(kind, before)
        torch.clear_autocast_cache()


def network(**options):
    layers = [nn.Conv2d(2, 6, 3), nn.Flatten(), nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3)]
    model = nn.Sequential(*layers)
    if options:
        rotate(model, **options)
    return model


def images():
    return torch.randn(8, 2, 3, 3)


def test_a_tensor_that_was_left_on_the_cpu_is_caught(cuda):
    with pytest.raises(RuntimeError, match="same device"):
        cuda.run(lambda _, inputs: [inputs + torch.ones(3)], nn.Identity(), torch.ones(3))


@pytest.mark.parametrize("method", ["thin", "exp", "fixed"])
@pytest.mark.parametrize(("width", "frame"), [(6, "simplex"), (2, "simplex"), (2, "tight")])
def test_the_head_trains_and_predicts(method, width, frame, cuda):
    def compute(head, features):
        logits = head(features)
        if method != "fixed":
            cuda.step(logits.sin().mean(), torch.optim.SGD(head.parameters(), lr=0.1))
        return logits, *head.state_dict().values(), head.eval().bias

    head = RotatedHead(width, COUNTS, method=method, frame=frame)
    cuda.assert_as_on_cpu(compute, head, torch.randn(8, width))


@pytest.mark.parametrize("name", ROTATIONS)
def test_each_map_trains(name, cuda):
    def compute(model, inputs):
        kind = OGD if name == "ogd" else torch.optim.SGD
        optimizer = kind(parameter_groups(model), lr=0.1, momentum=0.9)
        # The second step ends a round of S-OPT, and that merge reads values.
        for _ in range(3 if cuda.is_real else 1):
            cuda.step(model(inputs).sin().mean() + penalties.rotation_penalty(model), optimizer)
        return [model(inputs)]

    cuda.assert_as_on_cpu(compute, network(**ROTATIONS[name]), images())


@pytest.mark.parametrize("name", ROTATION_METHODS)
def test_mixed_precision_rounds_the_layers_but_not_the_rotations_or_the_head(name, cuda):
    def compute(model, inputs):
        with in_bf16(inputs.device.type):
            results = model[:-1](inputs), model[0].weight, model(inputs)
        assert [each.dtype for each in results] == [torch.bfloat16, torch.float32, torch.float32]
        return results

    model = network(method=name)
    model[-1] = RotatedHead(12, COUNTS)
    cuda.assert_as_on_cpu(compute, model, images(), tolerance=0.05)


def test_muon_steps(cuda):
    def compute(model, inputs):
        weights = [{"params": [model[0].weight, model[2].weight], "muon": True}]
        cuda.step(model(inputs).sin().mean(), Muon([*weights, {"params": [model[0].bias]}], 0.1))
        return [model(inputs)]

    cuda.assert_as_on_cpu(compute, network(), images())


@pytest.mark.parametrize("name", ["energy", "orthogonality", "srip"])
def test_each_penalty_is_on_the_device(name, cuda):
    (penalty,) = cuda.run(lambda model: [getattr(penalties, f"{name}_penalty")(model)], network())
    assert penalty.shape == ()


@pytest.mark.parametrize("name", sorted(set(losses.__all__) - {"UniMix"}))
def test_each_loss_is_as_on_the_cpu(name, cuda):
    arguments = {"FocalLoss": (), "DotRegressionLoss": (torch.eye(3),)}.get(name, (COUNTS,))
    loss, batch = getattr(losses, name)(*arguments), (torch.randn(8, 3), torch.arange(8) % 3)
    cuda.assert_as_on_cpu(lambda loss, *batch: [loss(*batch)], loss, *batch)


def test_a_model_is_rotated_fitted_and_merged_where_it_lies(pytestconfig):
    """These read values, which fake tensors lack. So without a GPU, this runs on the CPU."""
    device = pytestconfig.getoption("device")
    model, inputs = network().to(device).eval(), images().to(device)
    before = model(inputs)
    rotate(model)
    assert_close(model(inputs), before, atol=1e-2, rtol=0)
    features, labels = model[:-1](inputs).detach(), torch.arange(8, device=device) % 3
    model[-1] = RotatedHead(12, COUNTS).to(device).fit(features, labels).eval()
    with torch.no_grad():
        assert_close(merge(model)(inputs), model(inputs), atol=1e-2, rtol=1e-2)
