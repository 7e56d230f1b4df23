import copy

import pytest
import torch
from support import cosines, take_steps
from torch import nn
from torch.testing import assert_close

from rotaframe import rotate
from rotaframe.geometry import hyperspherical_energy, maps
from rotaframe.nn import OGD, energy_penalty, orthogonality_penalty, parameter_groups, srip_penalty


@pytest.mark.parametrize("shape", [(3, 20), (9, 6)])
def test_ogd_equals_a_cayley_step_with_the_full_matrix(shape):
    weight = nn.Parameter(torch.randn(shape, dtype=torch.float64))
    expected, velocity = weight.detach().clone(), torch.zeros(shape, dtype=torch.float64)
    optimizer = OGD([weight], lr=0.05)
    for _ in range(4):
        weight.grad = torch.randn_like(weight)
        velocity = 0.9 * velocity + weight.grad
        turn = maps.cayley(-0.05 * (expected.T @ velocity - velocity.T @ expected))
        expected, velocity = expected @ turn, velocity @ turn
        optimizer.step()
    assert_close(weight.detach(), expected)


def test_ogd_turns_a_plain_model_as_it_does_a_rotated_one():
    plain, inputs = nn.Conv2d(3, 4, 3), torch.randn(4, 3, 5, 5)
    before, rotated = cosines(plain.weight), copy.deepcopy(plain)
    rotate(rotated, "ogd")
    for model, parameters in ((plain, plain.parameters()), (rotated, parameter_groups(rotated))):
        losses = take_steps(model, OGD(parameters), inputs, 20)
    assert losses[-1] < 0.9 * losses[0]
    assert_close(rotated.weight, plain.weight, atol=1e-4, rtol=0)
    assert_close(cosines(plain.weight), before, atol=1e-5, rtol=0)


def test_groups_hold_each_parameter_once_and_spare_rotations_from_decay():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    rotate(model, "cayley", gain=True)
    groups = torch.optim.AdamW(parameter_groups(model, rotation_lr=0.5), lr=0.1).param_groups
    summary = [(len(group["params"]), group["lr"], group["weight_decay"]) for group in groups]
    assert summary == [(3, 0.1, 0.01), (1, 0.5, 0.0), (1, 0.1, 0.0)]


def test_penalties_follow_their_formulas():
    model = nn.Sequential(nn.Linear(9, 4), nn.Linear(4, 3))
    hidden, last = model[0].weight, model[1].weight
    error = hidden @ hidden.T - torch.eye(4)
    assert_close(orthogonality_penalty(model, 1), error.square().sum())
    assert_close(srip_penalty(model, 1, 200), torch.linalg.matrix_norm(error, 2) ** 2)
    expected = hyperspherical_energy(hidden, half_space=True) + 10 * hyperspherical_energy(last)
    assert_close(energy_penalty(model), expected)
