"""Columns of strings."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from rotaframe.data.kinds.column import Column

_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Texts(Column):
    """(N,) strings of prose, as objects. A gap is the empty string."""

    kind = "text"

    @property
    def content(self) -> np.ndarray:
        return _digests(self.values)


@dataclass(frozen=True)
class Categories(Column):
    """(N,) names from a small set, as objects. A gap is the empty string."""

    kind = "category"

    @property
    def content(self) -> np.ndarray:
        return _digests(self.values)


def _digests(strings: np.ndarray) -> np.ndarray:
    encoded = (string.encode(errors="surrogatepass") for string in strings)
    joined = b"".join(blake2b(each, digest_size=_DIGEST_BYTES).digest() for each in encoded)
    return np.frombuffer(joined, np.uint8).reshape(-1, _DIGEST_BYTES)
