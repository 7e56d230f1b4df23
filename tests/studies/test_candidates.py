"""The ways of training a rotation that only the studies have."""

import pytest
import torch
from support import cosines, take_steps
from torch import nn
from torch.testing import assert_close

from rotaframe import merge, rotate
from rotaframe.nn import parameter_groups
from rotaframe.studies.opt.candidates import Candidate


def prepared(candidate, **options):
    """A layer, its first weight, and its optimiser."""
    layer = nn.Linear(12, 6, bias=False)
    first = layer.weight.detach().clone()
    if options:
        rotate(layer, classifier="rotate", **options)
    candidate.change_layers(layer)
    optimizer = torch.optim.SGD(parameter_groups(layer), lr=0.1, momentum=0.9)
    return layer, first, candidate.change_optimizer(optimizer, layer)


def test_two_sides_keep_the_singular_values_and_not_the_angles():
    layer, first, optimizer = prepared(Candidate(two_sided=True), method="thin")
    assert_close(layer.weight, first)
    take_steps(layer, optimizer, torch.randn(8, 12), 20)
    last = merge(layer).weight.detach()
    assert_close(torch.linalg.svdvals(last), torch.linalg.svdvals(first))
    assert (cosines(last) - cosines(first)).abs().max() > 0.01


def test_the_authors_start_is_a_random_rotation_whose_matrix_decays():
    candidate = Candidate(gaussian_start=True, rotation_decay=0.5)
    layer, first, optimizer = prepared(candidate, method="gram-schmidt")
    assert (layer.weight - first).abs().max() > 0.1
    assert_close(cosines(layer.weight), cosines(first), atol=1e-5, rtol=0)
    (free,) = layer.parameters()
    before, free.grad = free.detach().clone(), torch.zeros_like(free)
    optimizer.step()
    assert_close(free.detach(), 0.95 * before)


@pytest.mark.parametrize("options", [{}, {"method": "thin"}])
def test_muons_step_ignores_the_size_of_the_gradient(options):
    weights = []
    for size in (1e-3, 1.0):
        torch.manual_seed(0)
        layer, first, optimizer = prepared(Candidate(muon_lr=0.1), **options)
        (size * torch.randn(6, 12) * layer.weight).sum().backward()
        optimizer.step()
        weights.append(layer.weight.detach())
    assert_close(*weights)
    assert (weights[0] - first).abs().max() > 0.01


def test_muon_refuses_a_square_map():
    with pytest.raises(ValueError, match="only the thin form"):
        prepared(Candidate(muon_lr=0.1), method="gram-schmidt")


@pytest.mark.parametrize("keep", [False, True])
def test_momentum_can_outlive_a_round(keep):
    layer, _, optimizer = prepared(Candidate(keep_momentum=keep), sample=4, round_steps=3)
    take_steps(layer, optimizer, torch.randn(8, 12), 3)
    assert bool(optimizer.state) == keep
