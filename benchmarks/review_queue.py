"""Simulate labelling a pile from nothing on the review page, against labelling it at random.

    python benchmarks/review_queue.py FEATURES.npz [--blocks N]

The file has the pile as `x_train` and `y_train`, and test data as `x_test` and `y_test`. The
features are those of `rotaframe embed`, in N blocks of equal width. Each draw takes 95% of the
pile. Naming a group is one action, and each of its strays one more, as is each single label.

Every score is that of `RotatedFrameClassifier`. "Most useful" needs a new model for each page,
and goes by a shrunk linear discriminant, which is quicker to fit.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize

from rotaframe import RotatedFrameClassifier
from rotaframe.review.choosing import most_useful
from rotaframe.review.grouping import groups_to_name
from rotaframe.review.queues import PAGE_SIZE
from rotaframe.review.scores import CANDIDATES
from rotaframe.review.similarity import Similarity

DRAWS, ACTIONS, SHARE_DRAWN, INVERSE_TEMPERATURE = 3, 750, 0.95, 14


def name_groups(groups, labels, actions, *, name_strays):
    """The rows that get labels, and the actions that are left."""
    rows = []
    for group in groups:
        is_typical = labels[group] == np.bincount(labels[group]).argmax()
        if (cost := 1 + np.count_nonzero(~is_typical)) > actions:
            break
        actions -= cost
        rows += group[is_typical | name_strays].tolist()
    return np.array(rows), actions


def discriminant(vectors, labels, rows):
    """Every row's likeliest classes and their probabilities, by cosines to whitened class means."""
    classes, own = np.unique(labels[rows], return_inverse=True)
    means = np.array([vectors[rows[own == each]].mean(0) for each in range(len(classes))])
    covariance = np.cov((vectors[rows] - means[own]).T)
    covariance += np.eye(len(covariance)) * covariance.diagonal().mean()
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
    samples, means = (normalize((each - means.mean(0)) @ whitener) for each in (vectors, means))
    probabilities = softmax(INVERSE_TEMPERATURE * samples @ means.T, axis=1)
    best = np.argsort(-probabilities)[:, :CANDIDATES]
    return classes[best], np.take_along_axis(probabilities, best, 1)


def then_most_useful(vectors, labels, rows, actions):
    while actions and len(waiting := np.setdiff1d(np.arange(len(labels)), rows)):
        candidates, probabilities = discriminant(vectors, labels, rows)
        counts, size = np.bincount(labels[rows]), min(actions, PAGE_SIZE)
        chosen = most_useful(candidates[waiting], probabilities[waiting], counts, size)
        rows, actions = np.r_[rows, waiting[chosen]], actions - size
    return rows


def ways_to_label(features, labels, blocks):
    """The rows that each way labels, of a pile in a random order."""
    everything, half = np.arange(len(labels)), ACTIONS // 2
    similarity = Similarity(len(labels), [features.shape[1] // blocks] * blocks)
    similarity.add(everything, features)
    vectors = similarity.vectors
    groups = groups_to_name(vectors, everything, everything[:0])

    def from_groups(actions, name_strays):
        rows, left = name_groups(groups, labels, actions, name_strays=name_strays)
        return then_most_useful(vectors, labels, rows, ACTIONS - actions + left)

    return {
        f"{ACTIONS:,} at random": everything[:ACTIONS],
        f"{2 * ACTIONS:,} at random": everything[: 2 * ACTIONS],
        "half at random, half Most useful": then_most_useful(
            vectors, labels, everything[:half], ACTIONS - half
        ),
        "half Groups, half Most useful": from_groups(half, name_strays=True),
        "the same, strays only left out": from_groups(half, name_strays=False),
        "Groups while any are left": from_groups(ACTIONS, name_strays=True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features")
    parser.add_argument("--blocks", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    data, found = dict(np.load(arguments.features)), defaultdict(list)
    classes, labels = np.unique(data["y_train"], return_inverse=True)
    for draw in range(DRAWS):
        pile = np.random.default_rng(draw).permutation(len(labels))
        pile = pile[: int(SHARE_DRAWN * len(pile))]
        features = data["x_train"][pile]
        for name, rows in ways_to_label(features, labels[pile], arguments.blocks).items():
            model = RotatedFrameClassifier().fit(features[rows], classes[labels[pile][rows]])
            score = 100 * balanced_accuracy_score(data["y_test"], model.predict(data["x_test"]))
            found[name].append((score, len(rows), len(model.classes_)))
    print(f"A pile of {len(pile):,} in {len(classes)} classes")
    for name, values in found.items():
        (score, size, met), spread = np.mean(values, 0), np.std(values, 0, ddof=1)[0]
        print(f"{name:36}{score:5.1f} ± {spread:.1f}  {size:6,.0f} labels, {met:.0f} classes")


if __name__ == "__main__":
    main()
