"""What every head offers. A new one is a file of this folder, and a line in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rotaframe.compute.arrays import Array, ArrayRecord
from rotaframe.data.splits import rank_within_class
from rotaframe.heads.folds import Folds
from rotaframe.heads.search import Space

Setting = Mapping[str, float]

_ROWS_AT_ONCE = 512


class Block(NamedTuple):
    """Some columns of the features, such as a backbone's inner ones."""

    name: str
    columns: range
    encoder: int = 0
    """The index of the encoder that they come from."""
    is_optional: bool = False
    """Whether it helps with some data and only adds noise to others. If so it is also a setting
    of its name: 0 to leave it out, 1 to use it."""


class Scorer(ArrayRecord, ABC):
    """A fitted head. Being an `ArrayRecord`, it is saved, opened and exported as it stands."""

    @abstractmethod
    def __call__(self, features: Array) -> Array:
        """The (B, C) logits of (B, d) features, for equally likely classes."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        """The same for any number of rows, in bounded memory."""
        starts = range(0, len(features), _ROWS_AT_ONCE)
        return np.concatenate([self(features[at : at + _ROWS_AT_ONCE]) for at in starts])

    def embed(self, features: np.ndarray) -> np.ndarray:
        """The features in a space where distance follows class, if it has one."""
        return features

    @property
    def class_vectors(self) -> np.ndarray | None:
        """(C, e) each class's direction in that space."""
        return None


@dataclass(frozen=True)
class TrainingRows:
    """What one fit may see: some of the features' columns, for the rows outside one fold."""

    folds: Folds
    fold: int
    columns: np.ndarray
    seed: int

    @property
    def classes(self) -> int:
        return len(self.folds.counts)

    def balanced(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(n, k) features, (n,) labels, and (n,) weights that are 1 on average and even in total
        over the classes. Common classes are cut, as far as is needed for n to be about `most`.
        """
        rows = self.folds.training_rows(self.fold)
        if len(rows) > most:
            ranks = rank_within_class(self.folds.labels[rows], self.seed)
            rows = rows[ranks <= np.partition(ranks, most)[most]]
        labels = self.folds.labels[rows]
        weights = np.ones(len(rows)) if self.folds.weights is None else self.folds.weights[rows]
        weights = weights / np.bincount(labels, weights)[labels]
        return self.folds.features[np.ix_(rows, self.columns)], labels, weights / weights.mean()


class Head(ABC):
    """A way to learn logits from some blocks of the features."""

    name: str
    space: Space = {}  # noqa: RUF012
    """The settings to search. Heads of one backbone share any that have the same name."""
    own_settings: tuple[str, ...] = ()
    """Those that its `cross_validate` chooses by itself."""
    needed_evidence: float | None = 0
    """The standard errors by which it must improve a stack to stay in it. None always stays."""
    is_balanced = True
    """False if its logits keep an unknown share of the training prior, for the stack to remove."""
    named: np.ndarray | None = None
    """(C,) if it knows classes by their names and not by their samples: those that it knows."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = tuple(blocks)
        self._of_first_fold: dict[Hashable, Scorer] = {}

    @abstractmethod
    def fit(self, data: TrainingRows, setting: Setting) -> Scorer:
        """For features of `data.columns`. What it gives a class without samples is ignored."""

    @property
    def full_space(self) -> Space:
        """With a setting for each optional block."""
        return {block.name: (0, 1) for block in self.blocks if block.is_optional} | {**self.space}

    def columns(self, setting: Setting) -> np.ndarray:
        """The indices of the features that it reads."""
        used = [b.columns for b in self.blocks if not b.is_optional or setting[b.name]]
        return np.concatenate(used)

    def cross_validate(self, folds: Folds, setting: Setting, seed: int) -> tuple[dict, np.ndarray]:
        """The setting, with any that it chose along the way, and logits for `folds.held_out`."""
        columns = self.columns(setting)
        logits = [
            self.fit_without(folds, fold, setting, seed).logits(
                folds.features[np.ix_(folds.held_out_rows(fold), columns)]
            )
            for fold in folds.used
        ]
        return dict(setting), np.concatenate(logits)

    def fit_without(self, folds: Folds, fold: int, setting: Setting, seed: int) -> Scorer:
        """Fitted to the other folds. That for the first fold is kept, since it is needed again."""
        key = seed, *(setting[name] for name in self.full_space)
        kept = self._of_first_fold if fold == folds.used[0] else {}
        if key not in kept:
            kept[key] = self.fit(TrainingRows(folds, fold, self.columns(setting), seed), setting)
        return kept[key]
