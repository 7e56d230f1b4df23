from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from support import blobs, fitted_to
from torch.nn import functional as F

from rotaframe import InputError
from rotaframe.heads.head import Block
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.method import Method
from rotaframe.methods.on_features import FeatureFitter
from rotaframe.methods.registry import METHODS
from rotaframe.methods.whitening import Whitener, WithinClassCovariance


class NearestMean(FeatureFitter):
    space: ClassVar = {}

    def fit(self, data, setting):
        return Classifier([(F.normalize(data.means), torch.zeros(len(data.means)))])


NEAREST_MEAN = replace(METHODS["rbl"], name="nearest", on_frozen=(NearestMean(), Method.decision))


def test_each_optional_block_is_chosen_for_a_fitter_with_no_settings():
    signal, labels = blobs([60, 40, 20], width=8, noise=1.0)
    noise = np.random.default_rng(1).normal(size=(120, 101))
    optional = {"signal": range(8), "noise": range(9, 109)}
    blocks = [Block("needed", range(8, 9))]
    blocks += [Block(name, columns, is_optional=True) for name, columns in optional.items()]
    blocks.sort(key=lambda block: block.columns.start)
    fitted, _ = fitted_to(np.c_[signal, noise], labels, NEAREST_MEAN, blocks)
    assert fitted.settings == [{"signal": 1, "noise": 0}]
    assert fitted.stack.members[0].columns.tolist() == list(range(9))


@pytest.mark.parametrize("width", [5, 90])
def test_the_whitening_follows_its_formula_and_keeps_its_shape(width):
    features, labels = blobs([20, 9, 4], width)
    means = np.stack([features[labels == c].mean(0) for c in range(3)])
    covariance = np.cov((features - means[labels]).T, ddof=0)
    shrunk = 0.7 * covariance + 0.3 * np.diag(np.diag(covariance) + 1e-3 * means.var(0))
    centred = features - means.mean(0)
    padded = torch.from_numpy(np.c_[features, features[:, 0], np.ones(33)]).float()
    spread = WithinClassCovariance(padded, torch.from_numpy(labels), 3)
    assert spread.whitening(0.3)[0].shape == Whitener.blank(width + 2).weight.shape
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
    fitted, folds = fitted_to(features + nuisance, labels, NEAREST_MEAN)
    assert fitted.stack.class_vectors.shape[1] <= 44
    assert folds.accuracy(fitted.logits) > 0.9


def test_features_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="not all finite"):
        WithinClassCovariance(torch.tensor([[0.0], [torch.nan]]), torch.arange(2), 2)
