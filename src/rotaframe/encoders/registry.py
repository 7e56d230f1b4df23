"""Every encoder. A new kind of input is a `Column`, a file of this folder, and a line here."""

from pkgutil import resolve_name

import numpy as np

from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import ArrayEncoder, Encoder
from rotaframe.encoders.tables import TableEncoder
from rotaframe.encoders.vectors import VectorEncoder
from rotaframe.encoders.words import CharacterEncoder, WordEncoder

ARRAY_ENCODERS: tuple[type[ArrayEncoder], ...] = (
    WordEncoder,
    CharacterEncoder,
    TableEncoder,
    VectorEncoder,
)
# By name, because importing these takes seconds.
_WITH_BACKBONES = {
    "image": "rotaframe.encoders.images:ImageEncoder",
    "text": "rotaframe.encoders.texts:TextEncoder",
}


def encoder_type(kind: str) -> type[Encoder]:
    if kind in _WITH_BACKBONES:
        return resolve_name(_WITH_BACKBONES[kind])
    return {each.kind: each for each in ARRAY_ENCODERS}[kind]


def fit_array_encoders(train: Samples, weights: np.ndarray | None, seed: int) -> list[ArrayEncoder]:
    """Those that these samples have something for."""
    return [encoder for each in ARRAY_ENCODERS if (encoder := each.fit(train, weights, seed))]
