"""Ensembles of decision trees for a table's columns. scikit-learn grows them; arrays keep them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rotaframe.compute.arrays import Array, namespace
from rotaframe.heads.folds import EVERYTHING
from rotaframe.heads.head import Head, Scorer, Setting, TrainingRows

# The forests of the folds only weigh the heads, and half as many trees do for that.
_TREES, _TREES_IN_A_FOLD, _DEEPEST = 100, 50, 28
_MOST_ROWS_FOR_A_FOREST = 40_000
# A forest's leaf has a number for every class, so with many classes there are fewer leaves.
_MOST_NUMBERS_IN_A_TREE = 2**18
_MOST_LOGITS_TO_BOOST = 2**22
_ROWS_FOR_SMALL_TREES, _BINS = 4000, 255
# A value may lie exactly on a threshold, and must take one side whatever computed its last bit.
_PAST_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Trees(Scorer):
    """The sum of the leaves that a sample reaches in T × K trees, each leaf holding V numbers.

    In a forest K is 1 and a leaf has every class's share. In boosting each class has its own trees.
    """

    roots: Array
    """(T, K)"""
    feature: Array
    """(nodes,) the column that each tests."""
    threshold: Array
    children: Array
    """(2 × nodes,) for values up to the threshold, and above it. A leaf is its own child."""
    leaf: Array
    """(nodes,) a row of `values`."""
    values: Array
    """(distinct leaves, V)"""
    depth: int
    outputs: Array
    """(C,) each class's place among the K × V sums."""
    floor: float | None = None
    """If the sums are probabilities p, the logits are log(p + floor)."""

    def __call__(self, features: Array) -> Array:
        xp, (rows, width) = namespace(features), features.shape
        cells, starts = features.reshape(-1), width * xp.arange(rows)[:, None, None]
        nodes = self.roots + 0 * starts
        for _ in range(self.depth):
            is_above = cells[starts + self.feature[nodes]] > self.threshold[nodes]
            nodes = self.children[2 * nodes + is_above]
        sums = self.values[self.leaf[nodes]].sum(1).reshape(rows, -1)[:, self.outputs]
        return sums if self.floor is None else xp.log(sums + self.floor)


class Forest(Head):
    """A random forest, with all classes weighing the same."""

    name = "forest"
    is_balanced = False

    def fit(self, data: TrainingRows, setting: Setting) -> Trees:
        features, labels, weights = data.balanced(_MOST_ROWS_FOR_A_FOREST)
        leaves = _MOST_NUMBERS_IN_A_TREE // data.classes
        count = _TREES if data.fold == EVERYTHING else _TREES_IN_A_FOLD
        model = self.estimator().set_params(
            n_estimators=count,
            max_depth=_DEEPEST,
            # Any limit slows the growing, so there is none where it could not be reached.
            max_leaf_nodes=leaves if 2 * leaves < len(labels) else None,
            random_state=data.seed,
        )
        model.fit(features, labels, weights)
        trees = [
            _Tree(t.feature, t.threshold, t.children_left, t.children_right, t.value[:, 0] / count)
            for t in (each.tree_ for each in model.estimators_)
        ]
        depth = max(each.get_depth() for each in model.estimators_)
        return _packed(trees, 1, depth, model.classes_, data.classes, floor=0.1 / data.classes)

    def estimator(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(min_samples_leaf=3)


class ExtraTrees(Forest):
    """Extremely randomised trees, whose random thresholds give smoother boundaries."""

    name = "extra-trees"

    def estimator(self) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier(min_samples_leaf=2, max_features=0.5)


class Boosting(Head):
    """Gradient boosting, with all classes weighing the same.

    More rows bear larger trees and longer steps, which cost less time than more rounds would.
    """

    name = "boosting"
    is_balanced = False

    def fit(self, data: TrainingRows, setting: Setting) -> Trees:
        from sklearn.ensemble import HistGradientBoostingClassifier

        most = _MOST_LOGITS_TO_BOOST // data.classes
        size = np.clip(min(most, len(data.folds.labels)) / _ROWS_FOR_SMALL_TREES, 1, 2.5)
        model = HistGradientBoostingClassifier(
            max_iter=45,
            max_leaf_nodes=int(15 * size),
            max_depth=8,  # The deepest tree sets the time that predicting takes.
            learning_rate=0.12 * size,
            min_samples_leaf=10,
            l2_regularization=1,
            max_features=0.5,
            early_stopping=False,
            random_state=data.seed,
        )
        features, labels, weights = data.balanced(most)
        model.fit(np.column_stack([_binned(each, weights) for each in features.T]), labels, weights)
        # scikit-learn has no public way to its trees. With equal classes they start from zero.
        nodes = [tree.nodes for trees in model._predictors for tree in trees]
        # For two classes there is one tree a round, which gives the log odds of the second.
        shares = np.array([-0.5, 0.5] if len(model.classes_) == 2 else [1.0])
        trees = [
            _Tree(n["feature_idx"], n["num_threshold"], n["left"], n["right"], values)
            for n, values in ((n, n["value"][:, None] * shares) for n in nodes)
        ]
        depth = int(max(each["depth"].max() for each in nodes))
        return _packed(trees, model.n_trees_per_iteration_, depth, model.classes_, data.classes)


def _binned(column: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each value moved to the nearest of 255 weighted quantiles, which keeps its side of any split.

    scikit-learn would find those one at a time, which takes longer than growing the trees.
    """
    if len(np.unique(column)) <= _BINS:
        return column
    shares = (np.arange(_BINS) + 0.5) / _BINS
    levels = np.unique(np.quantile(column, shares, weights=weights, method="inverted_cdf"))
    return levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, column)]


class _Tree(NamedTuple):
    """Arrays with a row for each node, from the root. A leaf's children are 0 or less."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray


def _packed(
    trees: Sequence[_Tree],
    at_once: int,
    depth: int,
    present: np.ndarray,
    classes: int,
    floor: float | None = None,
) -> Trees:
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left, right, values = map(np.concatenate, zip(*trees, strict=True))
    is_leaf = left <= 0
    children = np.stack([left, right], 1) + np.repeat(roots, sizes)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    # Most of a forest's leaves hold a single class, so few of them differ.
    values = np.ascontiguousarray(values[is_leaf], np.float32)
    _, firsts, rows = np.unique(values.view(f"V{values[0].nbytes}")[:, 0], True, True)
    leaf = np.zeros(len(left), np.int32)
    leaf[is_leaf] = rows
    return Trees(
        roots.reshape(-1, at_once),
        np.where(is_leaf, 0, feature).astype(np.int32),
        np.where(is_leaf, 0, threshold + _PAST_ROUNDING).astype(np.float32),
        children.ravel().astype(np.int32),
        leaf,
        values[firsts],
        depth,
        np.searchsorted(present, np.arange(classes)).clip(max=len(present) - 1),
        floor,
    )
