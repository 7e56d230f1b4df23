"""Trees as arrays must answer as the scikit-learn models that they were copied from."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from support import blobs

from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.samples import Samples
from rotaframe.heads.folds import EVERYTHING, Folds
from rotaframe.heads.head import Block, TrainingRows
from rotaframe.heads.registry import HEADS
from rotaframe.heads.trees import Boosting, ExtraTrees, Forest
from rotaframe.methods.copies import merge_copies


def rows_of(features, labels, classes):
    folds = Folds(features, labels, classes, np.arange(len(labels)) % 4)
    return TrainingRows(folds, EVERYTHING, np.arange(features.shape[1]), seed=0)


@pytest.mark.parametrize("counts", [[150, 30], [150, 60, 0, 12]], ids=str)
@pytest.mark.parametrize("head", [Forest, ExtraTrees, Boosting])
def test_saved_trees_give_scikit_learns_probabilities(head, counts, monkeypatch):
    features, labels = blobs(counts, width=5, noise=1.5)
    new, _ = blobs([20] * len(counts), width=5, noise=2, seed=1)
    head, models = head([Block("columns", range(5))]), []
    kind = HistGradientBoostingClassifier if head.name == "boosting" else type(head.estimator())
    fit = kind.fit
    monkeypatch.setattr(kind, "fit", lambda self, *data: models.append(self) or fit(self, *data))
    trees = head.fit(rows_of(features, labels, len(counts)), {})
    logits = trees.logits(new)[:, np.flatnonzero(counts)]
    found = softmax(logits, 1) if trees.floor is None else np.exp(logits) - trees.floor
    assert found == pytest.approx(models[0].predict_proba(new), abs=1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_every_head_of_a_table_finds_a_rare_class(head):
    generator = np.random.default_rng(0)
    codes = generator.integers(20, size=(1200, 3)).astype(np.float32)
    labels = (codes[:, 1] == 7).astype(int)
    scorer = head([Block("any", range(3))]).fit(rows_of(codes[:800], labels[:800], 2), {})
    assert (scorer.logits(codes[800:]).argmax(1) == labels[800:]).mean() > 0.97


def test_merging_adds_weights_and_leaves_rows_with_two_labels_apart():
    rows, labels = np.array([[3.0], [1], [3], [1], [2]]), np.array([0, 0, 0, 1, 1])
    merged = merge_copies(Samples.of("X", Vectors(rows), labels), np.array([1.0, 2, 3, 1, 1]))
    values = merged.samples.columns["vector"].values[:, 0]
    found = sorted(zip(values, merged.samples.labels, merged.weights, strict=True))
    assert found == [(1, 0, 2), (1, 1, 1), (2, 1, 1), (3, 0, 4)]
    assert (values[merged.rows] == rows[:, 0]).all()
