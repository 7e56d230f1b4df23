"""From texts to how often they use each word, or each short run of characters."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotaframe.data.kinds.digests import Index
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.samples import Samples

_WORD = re.compile(r"\w\w+")
_LONGEST_RUN, _MOST_CHARACTERS = 4, 512


@dataclass(frozen=True)
class WordCounting:
    vocabulary: tuple[str, ...]
    """Terms, or their digests."""

    @staticmethod
    def terms(text: str) -> list[str]:
        return _WORD.findall(text.lower())

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, V) counts of the vocabulary. Other terms are passed over."""
        counts = np.zeros((len(samples), len(self.vocabulary)), dtype=np.float32)
        for row, text in zip(counts, texts_of(samples), strict=True):
            places = map(self._index.__getitem__, self.terms(text))
            np.add.at(row, [place for place in places if place >= 0], 1)
        return counts

    @cached_property
    def _index(self) -> Index:
        return Index(self.vocabulary)


@dataclass(frozen=True)
class CharacterCounting(WordCounting):
    @staticmethod
    def terms(text: str) -> list[str]:
        """The character n-grams of each word near the start, with a space on either side of it."""
        words = unicodedata.normalize("NFKC", text[:_MOST_CHARACTERS]).lower().split()
        return [
            word[start : start + length]
            for word in (f" {word} " for word in words)
            for length in range(1, _LONGEST_RUN + 1)
            for start in range(len(word) - length + 1)
        ]
