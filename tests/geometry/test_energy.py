import math
from itertools import permutations

import pytest
import torch
from torch.nn import functional as F

from rotaframe.geometry import energy, hyperspherical_energy


def slow_energy(neurons, s, distance, half_space):
    points = list(F.normalize(neurons))
    points += [-point for point in points] if half_space else []
    total = 0.0
    for first, second in permutations(points, 2):
        chord = float((first - second).norm())
        apart = chord if distance == "euclidean" else 2 * math.asin(min(chord / 2, 1))
        total += -math.log(apart) if s == 0 else math.copysign(apart**-s, s)
    return total


@pytest.mark.parametrize("s", [-1, 0, 0.5, 2])
@pytest.mark.parametrize("distance", ["euclidean", "angular"])
@pytest.mark.parametrize("half_space", [False, True])
def test_energy_in_blocks_matches_the_sum_over_pairs(s, distance, half_space, monkeypatch):
    monkeypatch.setattr(energy, "_PAIRS_AT_ONCE", 30)
    neurons = torch.randn(7, 5, dtype=torch.float64)
    found = hyperspherical_energy(
        neurons, s, distance=distance, half_space=half_space, reduction="sum"
    )
    assert float(found) == pytest.approx(slow_energy(neurons, s, distance, half_space), rel=1e-6)


def test_many_neurons_keep_no_pairs_for_the_backward_pass():
    neurons, saved = torch.randn(2500, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        total = hyperspherical_energy(neurons, s=1)
    assert total.isfinite()
    assert sum(saved) < 2500**2 / 20


def test_equal_neurons_give_a_finite_gradient():
    neurons = torch.ones(3, 4, requires_grad=True)
    hyperspherical_energy(neurons, distance="angular", half_space=True).backward()
    assert neurons.grad.isfinite().all()
