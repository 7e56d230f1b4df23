"""From texts to how often they use each word."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.samples import Samples

_WORD = re.compile(r"\w\w+")


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@dataclass(frozen=True)
class WordCounting:
    vocabulary: tuple[str, ...]

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, V) counts over the whole of each text. Other words are passed over."""
        counts = np.zeros((len(samples), len(self.vocabulary)), dtype=np.float32)
        for row, text in zip(counts, texts_of(samples), strict=True):
            np.add.at(row, [self._index[w] for w in words_in(text) if w in self._index], 1)
        return counts

    @cached_property
    def _index(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.vocabulary)}
