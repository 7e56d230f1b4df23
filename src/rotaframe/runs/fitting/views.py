"""Which views of an image, such as its mirror image, are worth averaging with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotaframe.compute.machine import Machine
from rotaframe.console import quietly, say
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.data.splits import assign_folds, at_most_per_class, rank_within_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.extraction import extract_all, store
from rotaframe.encoders.images import PLAIN, VIEWS, ImageEncoder
from rotaframe.heads.folds import FOLDS
from rotaframe.heads.weighting import fit_weights
from rotaframe.methods.learning_curve import quick_head

# What a further view must take off the held-out loss: this share of it, and these nats.
_LEAST_SHARE, _LEAST_NATS = 0.03, 0.02
_SAMPLE_SIZES = (128, 256, 512)
# Of a class's n images, chance moves about 0.5 √n to the class that is most like it.
_MOST_MOVED = 1.7
_NEIGHBOURS, _IMAGES_OF_EACH = 3, 16
_LOGITS_AT_ONCE = 2**25


@dataclass
class _Trial:
    """Each fold's head learns from plain images, and is asked about views of those held out."""

    encoders: Sequence[ImageEncoder]
    samples: Samples
    machine: Machine
    cache: Path | None
    seed: int

    def __post_init__(self) -> None:
        samples, labels = self.samples, self.samples.labels
        self._fold_of = assign_folds(labels, FOLDS, self.seed, samples.groups)
        rows, plain = np.flatnonzero(self._fold_of >= 0), self._features("plain", samples)
        ties = np.random.default_rng(0).random(len(rows))
        self.rows = rows[np.argsort(rank_within_class(labels[rows], seed=0) + ties)]
        """Those that are held out, with the classes in turn."""
        self._heads = {
            fold: quick_head(samples, plain, np.flatnonzero(self._fold_of != fold))
            for fold in np.unique(self._fold_of[rows])
        }

    def helps(self, views: Sequence[str], further: str) -> bool:
        """Whether it lowers the loss of their mean logits. The sample grows until that is clear."""
        if not len(self.rows):
            return False
        for size in _SAMPLE_SIZES:
            labels = self.samples.labels[rows := self.rows[:size]]
            shares = balanced_weights(labels)
            known = np.sum([self._logits(view, rows) for view in views], axis=0)
            before = fit_weights([known], labels, shares)
            needed = max(_LEAST_SHARE * before.loss, _LEAST_NATS)
            if self.machine.agree(before.loss < needed):
                return False
            after = fit_weights([known + self._logits(further, rows)], labels, shares)
            gain = before.loss - after.loss
            error = float(np.linalg.norm(shares * (before.losses - after.losses - gain)))
            is_clear = not -error < gain - needed < 2 * error
            if self.machine.agree(is_clear) or size >= len(self.rows):
                break
        return self.machine.agree(bool(gain > max(needed, error)))

    def confuses(self, view: str) -> bool:
        """Whether it makes one class look like another, as a mirror does left and right arrows."""
        if not len(self.rows):
            return False
        labels, names = self.samples.labels[self.rows], self.samples.classes
        parts = np.array_split(self.rows, 1 + len(labels) * len(names) // _LOGITS_AT_ONCE)
        plain, seen = (
            np.concatenate([self._logits(each, rows).argmax(1) for rows in parts])
            for each in ("plain", view)
        )
        lost = (plain == labels).astype(int) - (seen == labels)
        pairs = np.c_[labels, np.where(lost > 0, seen, plain)]
        pairs, index = np.unique(pairs, axis=0, return_inverse=True)
        moved = np.bincount(index, lost) / np.sqrt(np.bincount(labels)[pairs[:, 0]])
        if is_harmful := self.machine.agree(bool(moved.max() > _MOST_MOVED)):
            own, other = (names[label] for label in pairs[moved.argmax()])
            say(f"A {view} makes {own} look like {other}, so that view is not used")
        return is_harmful

    def keep_mean(self, views: Sequence[str]) -> None:
        """Put the mean of these views in the cache, so that training need not compute it again."""
        for encoder in self.encoders:
            singles = [encoder.with_views([view]) for view in views]
            where = self.machine, self.cache
            mean = np.mean([extract_all([each], self.samples, *where) for each in singles], axis=0)
            store(encoder.with_views(views), self.samples, mean, *where)

    def _features(self, view: str, samples: Samples) -> np.ndarray:
        encoders = [each.with_views([view]) for each in self.encoders]
        return extract_all(encoders, samples, self.machine, self.cache)

    def _logits(self, view: str, rows: np.ndarray) -> np.ndarray:
        with quietly(len(rows) <= _SAMPLE_SIZES[-1]):
            features = self._features(view, self.samples.take(rows))
        logits = np.empty((len(rows), len(self.samples.classes)), np.float32)
        for fold, head in self._heads.items():
            is_own = self._fold_of[rows] == fold
            logits[is_own] = head(features[is_own])
        # A class without samples is barred by a logit that would swamp the others' spread.
        return logits.clip(min=logits[:, self.samples.counts > 0].min())


def with_best_views(
    encoders: Sequence[Encoder],
    samples: Samples,
    most: int,
    machine: Machine,
    cache: Path | None,
    seed: int,
) -> list[Encoder]:
    """The encoders, with those of images averaging at `most` so many views: those that pay."""
    trial, views = _Trial(_of_images(encoders), samples, machine, cache, seed), [*PLAIN]
    for view in list(VIEWS)[1:]:
        is_ruled_out = view == "quarter turn" and "half turn" not in views
        if len(views) < most and not is_ruled_out and trial.helps(views, view):
            views += [] if trial.confuses(view) else [view]
    if len(views) > 1:
        say(
            f"Averaging {len(views)} views of each image ({', '.join(views)}), so each takes "
            f"{len(views)} times as long to learn or predict. --mirror never would use one."
        )
        with quietly():
            trial.keep_mean(views)
    return _with_views(encoders, views)


def with_safe_views(
    encoders: Sequence[Encoder],
    samples: Samples,
    is_new: np.ndarray,
    machine: Machine,
    cache: Path | None,
) -> Sequence[Encoder]:
    """The encoders, without any view that confuses one of these (C,) classes with a neighbour."""
    if len(views := views_of(encoders)) == 1 or not is_new.any():
        return encoders
    images, present = _of_images(encoders), np.flatnonzero(samples.counts)
    few = samples.take(at_most_per_class(samples.labels, _IMAGES_OF_EACH, seed=0))
    with quietly():
        features = extract_all(images, few, machine, cache)
        means = np.stack([features[few.labels == label].mean(0) for label in present])
        # Classes that the views merge have nearly one mean.
        nearest = [np.linalg.norm(means - own, axis=1).argsort() for own in means[is_new[present]]]
        is_near = np.isin(few.labels, present[np.array(nearest)[:, : 1 + _NEIGHBOURS]])
        trial = _Trial(images, few.take(np.flatnonzero(is_near)), machine, cache, seed=0)
    return _with_views(encoders, [view for view in views if not trial.confuses(view)])


def views_of(encoders: Sequence[Encoder]) -> tuple[str, ...]:
    """All of a model's image encoders have the same."""
    return next((each.views for each in _of_images(encoders)), PLAIN)


def _of_images(encoders: Sequence[Encoder]) -> list[ImageEncoder]:
    return [each for each in encoders if isinstance(each, ImageEncoder)]


def _with_views(encoders: Sequence[Encoder], views: Sequence[str]) -> list[Encoder]:
    return [each.with_views(views) if isinstance(each, ImageEncoder) else each for each in encoders]
