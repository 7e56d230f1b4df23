"""A training step must never make the host wait for the device.

Tensors on the meta device have no values, so reading one raises. That stands in for a GPU.
"""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.encoders.images import ImageEncoder
from rotaframe.geometry import maps
from rotaframe.methods.batch import Batch
from rotaframe.methods.learner import Task
from rotaframe.methods.registry import METHODS
from rotaframe.models.scratch import ScratchBackbone
from rotaframe.nn.rotate import ROTATION_METHODS
from rotaframe.nn.rotations import CayleyRotation, ThinRotation
from rotaframe.runs.planning.overrides import tuning_options
from rotaframe.runs.settings import Settings
from rotaframe.tuning import parameters
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.recipes import RECIPES

# These read from the device inside their CUDA kernels, where the meta device does not.
WAIT_INSIDE = ("check_errors", "matrix_exp", "svd", "eigh", "nonzero", "unique", "bincount")
# Hungarian matching and an eigendecomposition are what define these two.
MUST_WAIT = {"tsc", "lowdin"}


@pytest.fixture(autouse=True)
def _without_autocast(monkeypatch):
    """The meta device has none to switch off."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())


class Forbidding(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not any(name in str(function) for name in WAIT_INSIDE), function
        return function(*args, **kwargs or {})


def step_without_values(recipe="fast", **options):
    settings, recipe = (
        Settings(**{"tune": "full"} | options),
        replace(RECIPES[recipe], projection=8),
    )
    backbone = ScratchBackbone("resnet20")
    backbone.network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    tuning = tuning_options(settings, recipe)
    parameters.rotate_backbone(backbone.network, tuning, pretrained=False)
    encoder = ImageEncoder(backbone, Preprocessing(32, (0.5,) * 3, (0.2,) * 3, "bilinear", None))
    task = Task(encoder, 4, torch.tensor([9, 3, 1]), recipe.projection, recipe.head_map)
    learner = METHODS[settings.method].learner(task).to("meta").train()
    optimizer = parameters.make_optimizer(learner, tuning)
    images, labels = torch.zeros(6, 3, 32, 32, dtype=torch.uint8), torch.arange(6) % 3
    batch = Batch(images, labels, images, images, labels).to(torch.device("meta"))
    with Forbidding():
        Objective(learner, tuning)(batch, 0.7).backward()
        optimizer.step()
    assert optimizer.state


@pytest.mark.parametrize("method", sorted(set(METHODS) - MUST_WAIT))
def test_no_method_waits(method):
    step_without_values(method=method)


@pytest.mark.parametrize("method", sorted(set(ROTATION_METHODS) - MUST_WAIT))
def test_no_rotation_waits(method):
    step_without_values("opt", tune="rotate", rotation={"method": method})


@pytest.mark.parametrize("penalty", ["energy", "orthogonal", "srip"])
def test_no_penalty_waits(penalty):
    step_without_values(method="ce", penalty=penalty)


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_recipe_waits(recipe):
    step_without_values(recipe)


@pytest.mark.parametrize("method", ["tsc", "lowdin"])
def test_the_check_catches_those_that_do_wait(method):
    options = {"recipe": "opt", "tune": "rotate", "rotation": {"method": method}}
    with pytest.raises((AssertionError, NotImplementedError), match=r"eigh|no data"):
        step_without_values(**options if method == "lowdin" else {"method": method})


@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (1e-3, 1), (1, 1e-3)])
def test_the_guard_without_a_branch_mends_only_what_is_unsound(spread, scale):
    rotation = ThinRotation(maps.householder(torch.randn(6, 20)))
    rotation.free.data = (
        scale * (spread * rotation.free + (1 - spread) * rotation.free[:1]).detach()
    )
    before, rows = rotation.free.detach().clone(), maps.householder(rotation.free.detach().double())
    rotation.recondition_without_looking()
    assert torch.equal(rotation.free, before) == (spread == scale == 1)
    factor = torch.linalg.cholesky(maps.gram(rotation.free))
    turned = torch.linalg.solve_triangular(factor, rotation.free, upper=False)
    torch.testing.assert_close(turned @ turned.T, torch.eye(6), atol=1e-4, rtol=0)
    torch.testing.assert_close(turned.double(), rows, atol=1e-3, rtol=0)


@pytest.mark.parametrize("norm", [1e-3, 1, 19])
def test_the_exponential_by_squaring_is_the_exponential(norm):
    generator = maps.skew(torch.randn(45), 10)
    generator *= norm / torch.linalg.matrix_norm(generator, 2)
    expected = torch.matrix_exp(generator.double()).float()
    torch.testing.assert_close(maps.exponential_by_squaring(generator), expected, atol=1e-5, rtol=0)


def test_cayleys_shortcut_has_the_matrixs_values_and_gradient():
    rotation, vectors = CayleyRotation((2, 7)), torch.randn(2, 3, 7)
    rotation.free.data.normal_()
    ways = rotation(vectors), vectors @ rotation.matrix()
    torch.testing.assert_close(*ways)
    torch.testing.assert_close(
        *(torch.autograd.grad(way.sin().sum(), rotation.free) for way in ways)
    )
