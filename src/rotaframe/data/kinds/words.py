"""From texts to how often they use each word."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotaframe.data.kinds.digests import Index
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.samples import Samples

_WORD = re.compile(r"\w\w+")


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@dataclass(frozen=True)
class WordCounting:
    vocabulary: tuple[str, ...]
    """Words, or their digests."""

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, V) counts over the whole of each text. Other words are passed over."""
        counts = np.zeros((len(samples), len(self.vocabulary)), dtype=np.float32)
        for row, text in zip(counts, texts_of(samples), strict=True):
            places = map(self._index.__getitem__, words_in(text))
            np.add.at(row, [place for place in places if place >= 0], 1)
        return counts

    @cached_property
    def _index(self) -> Index:
        return Index(self.vocabulary)
