"""How much each backbone's head, and the classes' names, should count in a sum of logits."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rotaframe.data.splits import rank_within_class
from rotaframe.decide.logits import NEVER
from rotaframe.methods.joining.opinions import Opinion
from rotaframe.methods.joining.weighing import Weighed, weigh

_MOST_LOGITS = 2**20
# Names are on trial even when they mean nothing, so chance must not let them in.
_STANDARD_ERRORS_FOR_NAMES, _STANDARD_ERRORS_FOR_A_PART = 2, 1
_GROUPS_OF_HIDDEN_CLASSES = 4


class Shares(NamedTuple):
    """The joined logits are Σ_k `times`[k] · opinion k + `plus`."""

    times: np.ndarray
    """(K, C)"""
    plus: np.ndarray
    """(C,)"""


class Panel:
    """Weights for `opinions` of samples with these (N,) labels, from classes of (C,) `counts`.

    A head has one weight. The name of a class with n samples has a + b / √n, so names can count
    for more where images are few. If only some classes have names, each head gets a second weight
    for the others, which would otherwise lose every close call.
    """

    def __init__(
        self, opinions: Sequence[Opinion], labels: np.ndarray, counts: np.ndarray, *, balanced: bool
    ) -> None:
        self.opinions, self.counts, self.balanced = opinions, counts, balanced
        self._seen = counts > 0
        is_named = np.any([o.named for o in opinions if o.named is not None], axis=0)
        self.unseen = is_named & ~self._seen
        """(C,) the classes that have a name and no sample."""
        turns = rank_within_class(labels, seed=0)
        rows = np.argsort(turns, kind="stable")[: max(1, _MOST_LOGITS // len(counts))]
        self._logits = [opinion.logits[rows][:, self._seen] for opinion in opinions]
        self._labels = (self._seen.cumsum() - 1)[labels[rows]]

    def weighed(self, kept: Collection[int]) -> Weighed:
        """The best sum of the opinions at these indices."""
        terms = [self._logits[k] * factor[self._seen] for k, factor in self._terms(kept)]
        return weigh(terms, self._labels, balanced=self.balanced)

    def choose(self, droppable: Sequence[int]) -> tuple[list[int], Shares]:
        """The parts that are worth keeping, and every opinion's share.

        `droppable` parts are tried in order. One whose names speak for unseen classes stays.
        """
        speakers = [k for k, o in enumerate(self.opinions) if _names_any(o, self.unseen)][:1]
        needed = [self.opinions[k].part for k in speakers]
        kept = self._useful([part for part in droppable if part not in needed])
        shares = self._shares(kept)
        for speaker in speakers:
            shares = self._with_unseen(shares, speaker)
        return sorted({self.opinions[k].part for k in kept}), shares

    def _useful(self, droppable: Sequence[int]) -> list[int]:
        """The indices of the opinions that add something. Parts are tried for dropping in order."""
        kept = list(range(len(self.opinions)))
        best = self.weighed(kept)
        heads = [k for k in kept if self.opinions[k].named is None]
        if heads != kept:
            plain = self.weighed(heads)
            if not best.beats(plain, _STANDARD_ERRORS_FOR_NAMES) or best.accuracy < plain.accuracy:
                kept, best = heads, plain
        for part in droppable:
            if rest := [k for k in kept if self.opinions[k].part != part]:
                without = self.weighed(rest)
                if not best.beats(without, _STANDARD_ERRORS_FOR_A_PART):
                    kept, best = rest, without
        return kept

    def alone(self, head: int) -> Opinion:
        """A head under the weight that suits it when it answers by itself."""
        times, plus = self._shares([head])
        return self.opinions[head].adjusted(times[head], plus)

    def _shares(self, kept: Sequence[int]) -> Shares:
        """For the classes that have samples. The others are ruled out."""
        times = np.zeros((len(self.opinions), len(self.counts)))
        weights = self.weighed(kept).weights
        for (k, factor), weight in zip(self._terms(kept), weights, strict=True):
            times[k] += weight * factor * self._seen
        if not times.any():  # Nothing beats guessing, which the run goes on to say.
            times[kept[0]] = self._seen
        return Shares(times, np.where(self._seen, 0.0, NEVER))

    def _with_unseen(self, shares: Shares, by_names: int) -> Shares:
        """Give each class that has only a name the logit γ z + δ, for z that of its name.

        γ and δ are those that work best when named classes, a quarter at a time, are treated in
        that way. If their names then say nothing, the class stays ruled out.
        """
        named = self.opinions[by_names].named
        assert named is not None
        joined = sum(t[self._seen] * z for t, z in zip(shares.times, self._logits, strict=True))
        candidates = np.flatnonzero(named[self._seen])
        if not (groups := min(_GROUPS_OF_HIDDEN_CLASSES, len(candidates))):
            return shares
        hidden = np.zeros((groups, 1, self._seen.sum()))
        hidden[np.arange(len(candidates)) % groups, 0, candidates] = 1
        ones = hidden * np.ones_like(joined)
        names, ones, offset = map(
            np.concatenate, (hidden * self._logits[by_names], ones, (1 - hidden) * joined)
        )
        labels = np.tile(self._labels, groups)
        found = weigh([names, ones, -ones], labels, offset=offset)
        if not found.beats(weigh([ones, -ones], labels, offset=offset), _STANDARD_ERRORS_FOR_NAMES):
            return shares
        (slope, up, down), unseen = found.weights, named & ~self._seen
        times = shares.times.copy()
        times[by_names, unseen] = slope
        return Shares(times, np.where(unseen, up - down, shares.plus))

    def _terms(self, kept: Collection[int]) -> list[tuple[int, np.ndarray]]:
        """Each has one weight: an opinion's index, and the (C,) factors of its logits."""
        masks = [mask for k in kept if (mask := self.opinions[k].named) is not None]
        nameless = [~mask for mask in masks[:1] if not mask[self._seen].all()]
        terms = []
        for k in kept:
            if (named := self.opinions[k].named) is None:
                factors = [np.ones(len(self.counts)), *nameless]
            else:
                factors = [named, named / np.sqrt(self.counts.clip(min=1))]
            terms += [(k, factor) for factor in factors]
        return terms


def _names_any(opinion: Opinion, classes: np.ndarray) -> bool:
    return opinion.named is not None and bool(opinion.named[classes].any())
