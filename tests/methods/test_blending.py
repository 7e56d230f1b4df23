import numpy as np
import pytest
import torch
from support import blobs

from rotaframe.methods.blending import blend
from rotaframe.methods.classifier import Classifier
from rotaframe.nn.prior import bar_empty

FEATURES, LABELS = map(torch.tensor, blobs([60, 10, 3], width=5, noise=1.5))
COUNTS = LABELS.bincount()


def slow_closed_form(features, labels):
    means = np.stack([features[labels == c].mean(0) for c in range(3)])
    covariance = np.cov((features - means[labels]).T, ddof=0)
    deviations = np.sqrt(np.diag(covariance))
    shrunk = 0.7 * covariance / np.outer(deviations, deviations) + 0.3 * np.eye(5)

    def whitened(rows):
        centred = (rows - means.mean(0)) / deviations
        return np.c_[centred @ np.linalg.cholesky(np.linalg.inv(shrunk)), np.full(len(rows), 4)]

    unit = whitened(means) / np.linalg.norm(whitened(means), axis=1, keepdims=True)
    left, values, right = np.linalg.svd(unit, full_matrices=False)
    return whitened(features) @ (left * np.sqrt(values) @ right).T


def test_the_blend_follows_its_formula():
    trained = Classifier([(torch.randn(3, 5), torch.randn(3))])
    z, c = trained(FEATURES).numpy(), slow_closed_form(FEATURES.numpy(), LABELS.numpy())
    c *= z.std(1).mean() / c.std(1).mean()
    expected = 0.75 * z + 0.25 * c - 0.2 * np.log(COUNTS.numpy() / 73)
    blended = blend(trained, FEATURES, LABELS, COUNTS)
    assert blended(FEATURES).numpy() == pytest.approx(expected, abs=0.02)


def test_a_class_without_samples_does_not_set_the_scale():
    counts = torch.tensor([60, 10, 3, 0])
    trained = Classifier([(torch.randn(4, 5), bar_empty(counts))])
    logits = blend(trained, FEATURES, LABELS, counts)(FEATURES)
    assert logits[:, :3].abs().max() < 30
    assert (logits.argmax(1) < 3).all()


def test_features_that_are_all_alike_give_finite_logits():
    trained = Classifier([(torch.randn(3, 5), torch.randn(3))])
    assert blend(trained, 0 * FEATURES, LABELS, COUNTS)(FEATURES).isfinite().all()


def test_a_neuron_that_barely_fires_gets_no_weight():
    barely = torch.zeros(len(FEATURES), 1)
    barely[-1] = 1e-4
    trained = Classifier([(torch.cat([torch.randn(3, 5), torch.zeros(3, 1)], 1), torch.randn(3))])
    blended = blend(trained, torch.cat([FEATURES, barely], 1), LABELS, COUNTS)
    assert not blended.layers[0][0][:, -1].any()
