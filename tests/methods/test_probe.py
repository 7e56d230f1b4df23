import torch
from sklearn.linear_model import LogisticRegression
from support import blobs

from rotaframe.methods.on_features import TrainingSet
from rotaframe.methods.whitening import Spread


def training_set(features, labels, shrinkage):
    features, labels = torch.tensor(features), torch.tensor(labels)
    return TrainingSet(features, labels, Spread(features, labels, 4), shrinkage)


def test_the_probe_answers_as_balanced_logistic_regression_does_whatever_the_whitening():
    (features, labels), (new, _) = blobs([400, 60, 20, 12], noise=1), blobs([100] * 4, seed=1)
    features[:, 1:] += features[:, :1] / 2
    new[:, 1:] += new[:, :1] / 2
    expected = LogisticRegression(class_weight="balanced").fit(features, labels).predict(new)
    for shrinkage in (0.05, 0.8):
        data = training_set(features, labels, shrinkage)
        weight = data.with_probe(torch.randn(4, 17), share=1)
        found = (data.conditioner(torch.tensor(new)) @ weight.T).argmax(1)
        assert (found.numpy() == expected).mean() > 0.95


def test_mixing_keeps_the_spread_of_the_heads_logits():
    data = training_set(*blobs([40, 20, 10, 5]), 0.3)
    head, (features, _) = torch.randn(4, 17), data.samples
    spreads = [(features @ each.T).std(1).mean() for each in (head, data.with_probe(head, 1))]
    torch.testing.assert_close(*spreads)
