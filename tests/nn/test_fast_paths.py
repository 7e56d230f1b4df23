"""Muon and int8 layers."""

import pytest
import torch
from support import take_steps
from torch import nn
from torch.nn import functional as F

from rotaframe.compute import int8
from rotaframe.geometry import maps
from rotaframe.nn.muon import Muon, nearly_orthogonal

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="This processor has no int8 path.")


@pytest.mark.parametrize("shape", [(3, 8, 40), (3, 40, 8)])
def test_the_step_is_close_to_the_polar_factor(shape):
    matrices = torch.randn(shape)
    steps = nearly_orthogonal(matrices)
    torch.testing.assert_close(maps.polar(steps), maps.polar(matrices), atol=1e-4, rtol=0)
    values = torch.linalg.svdvals(steps)
    assert 0.6 < values.min() < values.max() < 1.25


def test_muon_learns_and_keeps_the_weights_norm():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4))
    groups = [{"params": model[0].parameters(), "muon": True}, {"params": model[1].parameters()}]
    losses = take_steps(model, Muon(groups, lr=0.02), torch.randn(2, 3, 5, 5), 60)
    assert losses[-1] < losses[0] / 4
    assert model[0].weight.norm().item() == pytest.approx(2, rel=0.03)


def test_other_groups_get_nesterov_sgd():
    ours, theirs, inputs = nn.Linear(5, 3), nn.Linear(5, 3), torch.randn(9, 5)
    theirs.load_state_dict(ours.state_dict())
    take_steps(ours, Muon(ours.parameters(), 0.1, weight_decay=0.1), inputs, 5)
    sgd = torch.optim.SGD(theirs.parameters(), 0.1, 0.9, weight_decay=0.1, nesterov=True)
    take_steps(theirs, sgd, inputs, 5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@needs_int8
@torch.no_grad()
def test_int8_rows_are_accurate_whatever_shares_their_batch():
    model = nn.Sequential(nn.Linear(256, 128), nn.GELU(), nn.Linear(128, 9, bias=False))
    inputs = torch.randn(3, 4, 256)
    inputs[0] *= 1e4
    inputs[1, 0] = 0
    quick = int8.in_int8(model)
    assert F.cosine_similarity(quick(inputs), model(inputs), dim=-1).min() > 0.998
    torch.testing.assert_close(quick(inputs)[2:], quick(inputs[2:]), atol=1e-6, rtol=0)
    assert (type(model[0]), type(quick[0])) == (nn.Linear, int8.Int8Linear)
    assert int8.in_int8(model, exact=[model[0]])[0] is model[0]


@needs_int8
@torch.no_grad()
def test_a_layer_with_one_huge_input_is_found_and_left_exact():
    model = nn.Sequential(nn.Linear(128, 256), nn.Linear(256, 128), nn.Linear(128, 9))
    model[0].bias[0], model[1].weight[:, 0] = 500, 0
    noise, inputs = torch.randn(2, 20, 128)

    def cosine(exact):
        return F.cosine_similarity(int8.in_int8(model, exact)(inputs), model(inputs)).min()

    assert int8.spoiled_layers(model, noise) == ["1"]
    assert cosine([]) < 0.95
    assert cosine([model[1]]) > 0.998


@needs_int8
@torch.no_grad()
def test_the_largest_products_do_not_overflow():
    linear = nn.Linear(128, 4, bias=False)
    linear.weight.fill_(1)
    inputs = F.pad(torch.ones(2, 127), (0, 1))
    assert int8.Int8Linear(linear)(inputs).flatten().tolist() == pytest.approx([127] * 8)
