"""Which heads are worth keeping in a stack, and how much each should count."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.splits import classes_in_turn
from rotaframe.decide.logits import NEVER
from rotaframe.heads.folds import Folds
from rotaframe.heads.head import Head
from rotaframe.heads.weighting import Weighted, fit_weights

_MOST_LOGITS = 2**20
_STANDARD_ERRORS_FOR_A_BACKBONE = 1
_GROUPS_OF_HIDDEN_CLASSES = 4


class BaseLearner(NamedTuple):
    head: Head
    backbone: int
    """The index of the backbone whose features it reads, with which it would be dropped."""
    centre: np.ndarray
    """(C,) as for a `Member`."""
    logits: np.ndarray
    """(N, C) for the held-out samples, less their mean under `centre`."""


class Weights(NamedTuple):
    """The stack's logits are Σ_k `times`[k] · logits of learner k + `bias`."""

    times: np.ndarray
    """(K, C)"""
    bias: np.ndarray
    """(C,)"""


class Stacking:
    """Fits weights to the out-of-fold logits of `learners`. If `balanced`, classes count equally.

    A head has one weight, and the log prior another if a head may have kept some of it. The name
    of a class with n samples has a + b / √n, so names can count for more where samples are few. If
    only some classes have names, each head gets a second weight for the others, which would
    otherwise lose every close call.
    """

    def __init__(self, learners: Sequence[BaseLearner], folds: Folds, *, balanced: bool) -> None:
        self.learners, self.counts = learners, folds.counts
        self._seen = self.counts > 0
        self._names = [k for k, each in enumerate(learners) if each.head.named is not None]
        labels = folds.labels[folds.held_out]
        order = classes_in_turn(labels)
        rows = order[: max(1, _MOST_LOGITS // len(self.counts))]
        self._logits = [each.logits[rows][:, self._seen] for each in learners]
        self._labels = (self._seen.cumsum() - 1)[labels[rows]]
        shares = balanced_weights(self._labels) * folds.held_out_weights[rows]
        shares *= 1 if balanced else np.bincount(labels)[labels[rows]]
        self._shares = shares / shares.sum()
        self._prior = np.log(self.counts.clip(min=1) / self.counts.max())
        self._fitted: dict[tuple[int, ...], Weighted] = {}

    def fit(self, kept: Collection[int]) -> Weighted:
        """The best sum of the learners at these indices."""
        if (key := tuple(kept)) not in self._fitted:
            terms = self._terms(kept)
            logits = [self._logits[k] * factor[self._seen] for k, factor in terms]
            if not all(self.learners[k].head.is_balanced for k in kept):
                prior = np.broadcast_to(self._prior[self._seen], logits[0].shape)
                logits += [prior, -prior]
            heads = [
                n for n, (k, factor) in enumerate(terms) if k not in self._names and factor.all()
            ]
            self._fitted[key] = fit_weights(logits, self._labels, self._shares, pulled=heads)
        return self._fitted[key]

    def choose(self, droppable: Sequence[int]) -> tuple[list[int], Weights]:
        """The indices of the learners that add something, and every learner's weights.

        `droppable` backbones are tried in order. One whose names speak for unseen classes stays.
        """
        speakers = [k for k in self._names if (self._named(k) & ~self._seen).any()][:1]
        needed = [self.learners[k].backbone for k in speakers]
        kept = self._useful([backbone for backbone in droppable if backbone not in needed])
        weights = self.weights(kept)
        for speaker in speakers:
            weights = self._with_unseen(weights, speaker)
        is_used = [
            each.head.needed_evidence is None and k in kept for k, each in enumerate(self.learners)
        ]
        return np.flatnonzero(np.array(is_used) | weights.times.any(1)).tolist(), weights

    def weights(self, kept: Sequence[int]) -> Weights:
        """For the classes that have samples. The others are ruled out."""
        times = np.zeros((len(self.learners), len(self.counts)))
        terms, found = self._terms(kept), self.fit(kept).weights
        for (k, factor), weight in zip(terms, found, strict=False):
            times[k] += weight * factor * self._seen
        up, down = found[len(terms) :].tolist() or (0, 0)
        if not times.any():  # Nothing beats guessing, which the run goes on to say.
            times[kept[0]] = self._seen
        return Weights(times, np.where(self._seen, (up - down) * self._prior, NEVER))

    def _useful(self, droppable: Sequence[int]) -> list[int]:
        """Try the stack without the names, without each backbone, and without each other head."""
        heads, kept = [each.head for each in self.learners], list(range(len(self.learners)))

        def drop_unless_it_helps(tried: Collection[int], standard_errors: float) -> None:
            if (rest := [k for k in kept if k not in tried]) and rest != kept:
                best, without = self.fit(kept), self.fit(rest)
                harms = tried is self._names and best.accuracy < without.accuracy
                if harms or not best.beats(without, standard_errors):
                    kept[:] = rest

        if self._names:
            drop_unless_it_helps(self._names, heads[self._names[0]].needed_evidence or 0)
        for backbone in droppable:
            own = [k for k, each in enumerate(self.learners) if each.backbone == backbone]
            drop_unless_it_helps(own, _STANDARD_ERRORS_FOR_A_BACKBONE)
        for k, head in reversed(list(enumerate(heads))):
            if head.needed_evidence is not None and k not in self._names:
                drop_unless_it_helps([k], head.needed_evidence)
        return kept

    def _with_unseen(self, weights: Weights, speaker: int) -> Weights:
        """Give each class that has only a name the logit γ z + δ, for z that of its name.

        γ and δ are those that work best when named classes, a quarter at a time, are treated in
        that way. If their names then say nothing, the class stays ruled out.
        """
        named, seen = self._named(speaker), self._seen
        stacked = sum(t[seen] * z for t, z in zip(weights.times, self._logits, strict=True))
        candidates = np.flatnonzero(named[seen])
        if not (groups := min(_GROUPS_OF_HIDDEN_CLASSES, len(candidates))):
            return weights
        hidden = np.zeros((groups, 1, seen.sum()))
        hidden[np.arange(len(candidates)) % groups, 0, candidates] = 1
        parts = (hidden * self._logits[speaker], hidden * np.ones_like(stacked))
        names, ones = map(np.concatenate, parts)
        offset = np.concatenate((1 - hidden) * (stacked + weights.bias[seen]))
        samples = np.tile(self._labels, groups), np.tile(self._shares, groups) / groups
        found = fit_weights([names, ones, -ones], *samples, offset=offset)
        without = fit_weights([ones, -ones], *samples, offset=offset)
        if not found.beats(without, self.learners[speaker].head.needed_evidence or 0):
            return weights
        (slope, up, down), times = found.weights, weights.times.copy()
        times[speaker, named & ~seen] = slope
        return Weights(times, np.where(named & ~seen, up - down, weights.bias))

    def _terms(self, kept: Collection[int]) -> list[tuple[int, np.ndarray]]:
        """Each has one weight: a learner's index, and the (C,) factors of its logits."""
        masks = [self._named(k) for k in kept if k in self._names]
        nameless = [~mask for mask in masks[:1] if not mask[self._seen].all()]
        terms = []
        for k in kept:
            factors = [np.ones(len(self.counts)), *nameless]
            if k in self._names:
                factors = [self._named(k), self._named(k) / np.sqrt(self.counts.clip(min=1))]
            terms += [(k, factor) for factor in factors]
        return terms

    def _named(self, learner: int) -> np.ndarray:
        return np.asarray(self.learners[learner].head.named)
