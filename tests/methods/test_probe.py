from sklearn.linear_model import LogisticRegression
from support import blobs, fitted_to

from rotaframe.compute.clock import Clock
from rotaframe.heads.engine import fit_heads
from rotaframe.heads.head import Block
from rotaframe.methods.head import Probe
from rotaframe.methods.registry import METHODS


def test_the_probe_answers_as_balanced_logistic_regression_does():
    (features, labels), (new, _) = blobs([400, 60, 20, 12], noise=1), blobs([100] * 4, seed=1)
    features[:, 1:] += features[:, :1] / 2
    new[:, 1:] += new[:, :1] / 2
    expected = LogisticRegression(class_weight="balanced").fit(features, labels).predict(new)
    probe = Probe([Block("all", range(16))], METHODS["rbl"], Clock())
    fitted = fit_heads([[probe]], fitted_to(features, labels)[1])
    assert (fitted.stack(new).argmax(1) == expected).mean() > 0.95
