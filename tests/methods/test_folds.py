from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from support import blobs
from torch.nn import functional as F

from rotaframe import InputError
from rotaframe.compute.clock import Clock
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.folds import Folds
from rotaframe.methods.method import Method
from rotaframe.methods.on_features import FeatureFitter
from rotaframe.methods.registry import METHODS
from rotaframe.methods.selection import select_and_fit
from rotaframe.methods.whitening import Conditioner, Spread


class NearestMean(FeatureFitter):
    space: ClassVar = {}

    def fit(self, data, setting):
        return Classifier([(F.normalize(data.means), torch.zeros(len(data.means)))])


NEAREST_MEAN = replace(METHODS["rbl"], on_frozen=(NearestMean(), Method.decision))


def test_each_optional_block_is_chosen_for_a_fitter_with_no_settings():
    signal, labels = blobs([60, 40, 20], width=8, noise=1.0)
    noise = np.random.default_rng(1).normal(size=(120, 101))
    features = torch.from_numpy(np.c_[signal, noise]).float()
    optional = {"signal": slice(0, 8), "noise": slice(9, None), "empty": slice(109, None)}
    selected = select_and_fit(
        NEAREST_MEAN, Folds(features, labels, 3, 0, optional=optional), 0, Clock()
    )
    assert selected.chosen == {"signal": 1, "noise": 0}
    assert selected.classifier.weights[0].any(0).tolist() == [True] * 9 + [False] * 100


@pytest.mark.parametrize("width", [5, 90])
def test_the_whitening_follows_its_formula_and_keeps_its_shape(width):
    features, labels = blobs([20, 9, 4], width)
    means = np.stack([features[labels == c].mean(0) for c in range(3)])
    covariance = np.cov((features - means[labels]).T, ddof=0)
    shrunk = 0.7 * covariance + 0.3 * np.diag(np.diag(covariance) + 1e-3 * means.var(0))
    centred = features - means.mean(0)
    padded = torch.from_numpy(np.c_[features, features[:, 0], np.ones(33)]).float()
    spread = Spread(padded, torch.from_numpy(labels), 3)
    assert spread.whitening(0.3)[0].shape == Conditioner.blank(width + 2).weight.shape
    assert len(spread.compact_whitening(0.3)[0]) == min(width, 32) + 1
    for whitening in (spread.whitening(0.3), spread.compact_whitening(0.3)):
        white = F.linear(padded, *whitening)[:, :-1].numpy()
        assert white @ white.T == pytest.approx(
            centred @ np.linalg.solve(shrunk, centred.T), abs=0.05
        )


def test_many_rows_of_many_columns_are_reduced_to_their_main_directions(monkeypatch):
    monkeypatch.setattr("rotaframe.methods.whitening._MOST_AXES", 40)
    features, labels = blobs([300, 100, 30], width=200, noise=3)
    generator = np.random.default_rng(1)
    nuisance = 10 * generator.normal(size=(430, 5)) @ generator.normal(size=(5, 200))
    folds = Folds(torch.from_numpy(features + nuisance).float(), labels, 3, 0)
    selected = select_and_fit(NEAREST_MEAN, folds, 0, Clock())
    assert len(selected.classifier.weights[0]) <= 44
    assert folds.accuracy(selected.logits) > 0.9


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="not all finite"):
        Spread(torch.tensor([[0.0], [torch.nan]]), torch.arange(2), 2)
