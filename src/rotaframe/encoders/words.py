"""Texts, by their words and characters. These tell apart jargon that a backbone hardly knows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotaframe.compute.arrays import (
    Array,
    ArrayRecord,
    namespace,
    read_arrays,
    unit_rows,
    write_arrays,
)
from rotaframe.data.kinds.digests import digest
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.kinds.words import CharacterCounting, WordCounting
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import ArrayEncoder, Portable

_MOST_WORDS = 16_000
_MOST_AXES = 768
_TEXTS_PER_AXIS = 4
_MOST_TEXTS_TO_FIT = 20_000


@dataclass(frozen=True, eq=False)
class TfIdfAxes(ArrayRecord):
    """Maps (B, V) counts c to TF-IDF's leading axes: unit((1 + log c) · rarity) · axes."""

    rarity: Array
    """(V,)"""
    axes: Array
    """(V, width)"""

    def __call__(self, counts: Array) -> Array:
        damped = counts.clip(max=1) + namespace(counts).log(counts.clip(min=1))
        return unit_rows(damped * self.rarity) @ self.axes


class WordEncoder(ArrayEncoder):
    """It knows words only by their digests, so a saved model spells out no name or number."""

    kind = "words"
    optional_blocks = ("words",)
    counting, input_name, vocabulary_name = WordCounting, "word_counts", "vocabulary"
    least_texts = 2
    """That a term must occur in."""
    preprocess: WordCounting
    transform: TfIdfAxes

    def __init__(self, vocabulary: tuple[str, ...], transform: TfIdfAxes) -> None:
        if not len(vocabulary) == len(transform.rarity) == len(transform.axes):
            raise ValueError("its words do not match its weights")
        self.preprocess, self.transform = self.counting(vocabulary), transform
        self.blocks = {self.kind: transform.axes.shape[1]}
        # Its axes are far larger than its rows, so small batches would only read them more often.
        self.numbers_per_sample = 1 + len(vocabulary) // 4

    @classmethod
    def fit(cls, train: Samples, weights: np.ndarray | None, seed: int) -> Self | None:
        """None if there are too few texts, or they share too few words."""
        rows = np.random.default_rng(seed).permutation(len(train))[:_MOST_TEXTS_TO_FIT]
        if not (texts := texts_of(train.take(rows))):
            return None
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfVectorizer

        tfidf = TfidfVectorizer(
            analyzer=lambda text: list(map(digest, cls.counting.terms(text))),
            min_df=cls.least_texts,
            max_features=_MOST_WORDS,
            sublinear_tf=True,
            dtype=np.float32,
        )
        try:
            weighted = tfidf.fit_transform(texts)
        except ValueError:  # No term occurs in enough texts.
            return None
        if not (width := min(_MOST_AXES, len(rows) // _TEXTS_PER_AXIS, weighted.shape[1] // 2)):
            return None
        svd = TruncatedSVD(width, n_iter=3, random_state=seed % 2**32).fit(weighted)
        arrays = (np.ascontiguousarray(each, "f4") for each in (tfidf.idf_, svd.components_.T))
        return cls(tuple(tfidf.get_feature_names_out()), TfIdfAxes(*arrays))

    def save(self, folder: Path) -> dict[str, Any]:
        write_arrays(folder / f"{self.kind}.safetensors", **vars(self.transform))
        return {"vocabulary": self.preprocess.vocabulary}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        transform = TfIdfAxes(**read_arrays(folder / f"{cls.kind}.safetensors"))
        return cls(tuple(description["vocabulary"]), transform)

    def portable(self) -> Portable:
        words = self.preprocess.vocabulary
        return Portable(
            self.input_name,
            self.transform,
            lambda generator, count: generator.integers(3, size=(count, len(words))).astype("f4"),
            {self.vocabulary_name: words},
        )


class CharacterEncoder(WordEncoder):
    """For scripts without spaces, inflections, typing errors and emoji.

    A word could be pieced together from its n-grams, so those of a rare word are not kept.
    """

    kind = "characters"
    optional_blocks = ("characters",)
    counting, input_name, vocabulary_name = CharacterCounting, "character_counts", "characters"
    least_texts = 3
