"""The studies that need no data, whose claims can be checked outright."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from rotaframe.geometry.frames import simplex
from rotaframe.studies.lab import Lab
from rotaframe.studies.opt.factorization import least_nuclear_norm
from rotaframe.studies.rbl import bound, stability
from rotaframe.studies.reproduce import reproduce

pytestmark = pytest.mark.usefixtures("blank_plots")


def verdicts(name, out):
    reproduce(name, lab := Lab(out, seed_count=1))
    assert len(lab.seconds) == lab.expected
    claims = json.loads((out / f"{name}-small.json").read_text())["claims"]
    return [claim["verdict"] == "held" for claim in claims]


def test_optimisation_meets_the_corrected_bounds_and_not_the_printed_ones(tmp_path):
    assert verdicts("rbl-bound", tmp_path) == [False, True, False, True, True]
    assert bound.least_loss(3, 8, 2) == pytest.approx(0.136110, abs=1e-6)
    assert bound.least_loss(3, 8, 2, printed=True) == pytest.approx(0.185153, abs=1e-6)


def test_free_features_collapse_onto_the_frame(tmp_path, shrink):
    shrink(steps=400, starts=1)
    assert verdicts("rbl-toy", tmp_path)[2:4] == [True, True]
    assert len(list(tmp_path.glob("rbl-toy-small-figure-*.png"))) == 3


def test_the_stability_bounds_are_above_the_twins(tmp_path, shrink):
    shrink(sizes=(5, 10), steps=6, draws=20)
    assert verdicts("rbl-stability", tmp_path)[:3] == [True] * 3


def test_twins_differ_in_one_sample_and_step_as_the_papers_rule_does():
    twins = stability.train_twins(size=4, steps=1, draws=1, is_rotation=True)
    differs = (twins.inputs[0, 1:] != twins.inputs[0, 0]).any(-1)
    assert torch.equal(differs, torch.eye(4, dtype=torch.bool))
    steps = []
    for sample, label in zip(twins.inputs[0, 0], twins.labels[0, 0], strict=True):
        free = torch.zeros(3, 3, dtype=torch.float64, requires_grad=True)
        features = torch.matrix_exp(free - free.T) @ twins.path[0, 0, 0, 1] @ sample
        F.cross_entropy(simplex(3, 3).double() @ features, label).backward()
        steps.append(-stability._RATE / 4 * (free.grad - free.grad.T))
    assert any(torch.allclose(step, twins.path[1, 0, 0, 0]) for step in steps)


def test_the_least_nuclear_norm_recovers_a_low_rank_matrix():
    truth = torch.randn(20, 1).double() @ torch.randn(1, 20).double()
    mask = torch.rand(20, 20) < 0.7
    np.testing.assert_allclose(least_nuclear_norm(truth * mask, mask), truth, atol=1e-3)


def test_only_the_posters_narrowest_oracle_is_miscounted(tmp_path):
    assert verdicts("opt-counts", tmp_path) == [True, False]
    assert "7 of 8 agree" in (tmp_path / "opt-counts-small.md").read_text(encoding="utf-8")
