"""How alike two samples are, in memory that does not grow with the width of their features."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from rotaframe.encoders.encoder import Encoder

_MOST_AXES = 512


class Similarity:
    """A unit vector for each sample, whose products are cosine similarities.

    They are the features less a centre, with each of the encoders' blocks at the same scale. They
    owe nothing to the labels, so they tell apart classes that the model has never met.
    """

    def __init__(self, count: int, encoders: Sequence[Encoder]) -> None:
        self._blocks = [block for each in encoders for block in each.blocks.items()]
        width = sum(each.width for each in encoders)
        self.is_known = np.zeros(count, bool)
        self.vectors = np.zeros((count, min(width, _MOST_AXES)), np.float32)
        self._centre_and_scale: tuple[np.ndarray, np.ndarray] | None = None
        self._projection = None
        if width > _MOST_AXES:
            directions = np.random.default_rng(0).standard_normal((width, _MOST_AXES), np.float32)
            self._projection = np.linalg.qr(directions)[0]

    def add(self, rows: np.ndarray, features: np.ndarray) -> None:
        """The first features that are added settle the centre and the scales."""
        if self._centre_and_scale is None:
            centre, (names, widths) = features.mean(0), zip(*self._blocks, strict=True)
            blocks = np.split(features - centre, np.cumsum(widths)[:-1], axis=1)
            sizes = np.array([np.linalg.norm(block) or 1 for block in blocks], np.float32)
            # Codes are only for looking up, so the distance between two means nothing.
            self._centre_and_scale = centre, ((np.array(names) != "codes") / sizes).repeat(widths)
        centre, scale = self._centre_and_scale
        vectors = (features - centre) * scale
        if self._projection is not None:
            vectors = vectors @ self._projection
        self.vectors[rows] = normalize(vectors)
        self.is_known[rows] = True

    def to(self, rows: np.ndarray) -> np.ndarray:
        """(N,) every sample's mean similarity to these."""
        return self.vectors @ self.vectors[rows].mean(0)
