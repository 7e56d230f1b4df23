"""Texts, by the words that they use. These tell apart jargon that a backbone has hardly met."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn import functional as F

from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.kinds.words import WordCounting, words_in
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder, Portable, read_tensors, write_tensors

_MOST_WORDS = 16_000
_MOST_AXES = 768
_TEXTS_PER_AXIS = 4
_MOST_TEXTS_TO_FIT = 20_000
_TEXTS_PER_BATCH = 256


class WordEncoder(Encoder):
    """Maps (B, V) counts c to TF-IDF's leading axes: unit((1 + log c) · rarity) · axes."""

    kind = "words"
    optional_blocks = ("words",)
    preprocess: WordCounting

    def __init__(self, vocabulary: tuple[str, ...], rarity: Tensor, axes: Tensor) -> None:
        """`rarity` is (V,) and `axes` (V, width)."""
        super().__init__()
        if not len(vocabulary) == len(rarity) == len(axes):
            raise ValueError("its words do not match its weights")
        self.preprocess, self.rarity, self.axes = WordCounting(vocabulary), rarity, axes
        self.blocks = {"words": axes.shape[1]}

    @classmethod
    def fit(cls, train: Samples, seed: int) -> Self | None:
        """None if there are too few texts, or they share too few words."""
        rows = np.random.default_rng(seed).permutation(len(train))[:_MOST_TEXTS_TO_FIT]
        tfidf = TfidfVectorizer(
            analyzer=words_in,
            min_df=2,
            max_features=_MOST_WORDS,
            sublinear_tf=True,
            dtype=np.float32,
        )
        try:
            weighted = tfidf.fit_transform(texts_of(train.take(rows)))
        except ValueError:  # No word occurs twice.
            return None
        if not (width := min(_MOST_AXES, len(rows) // _TEXTS_PER_AXIS, weighted.shape[1] // 2)):
            return None
        svd = TruncatedSVD(width, n_iter=3, random_state=seed % 2**32).fit(weighted)
        tensors = (torch.tensor(each).float() for each in (tfidf.idf_, svd.components_.T))
        return cls(tuple(tfidf.get_feature_names_out()), *tensors)

    def forward(self, counts: Tensor) -> Tensor:
        damped = counts.clamp(max=1) + counts.clamp(min=1).log()
        return F.normalize(damped * self.rarity) @ self.axes

    def batch_size(self, machine: Machine) -> int:
        return _TEXTS_PER_BATCH

    def save(self, folder: Path) -> dict[str, Any]:
        write_tensors(folder / "words.safetensors", rarity=self.rarity, axes=self.axes)
        return {"vocabulary": self.preprocess.vocabulary}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        return cls(tuple(description["vocabulary"]), **read_tensors(folder / "words.safetensors"))

    def portable(self) -> Portable:
        words = self.preprocess.vocabulary
        return Portable(
            "word_counts",
            self,
            lambda count: torch.randint(3, (count, len(words))).float(),
            {"vocabulary": words},
        )
