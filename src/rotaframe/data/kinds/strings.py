"""Columns of strings."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from rotaframe.data.kinds.column import Column, Form

_DIGEST_BYTES = 16


@dataclass(frozen=True)
class _Strings(Column):
    @property
    def content(self) -> np.ndarray:
        digests = {
            each: blake2b(each.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()
            for each in set(self.values)
        }
        joined = b"".join(map(digests.__getitem__, self.values))
        return np.frombuffer(joined, np.uint8).reshape(-1, _DIGEST_BYTES)


@dataclass(frozen=True)
class Texts(_Strings):
    """(N,) strings of prose, as objects. A gap is the empty string."""

    kind = "text"
    files: np.ndarray | None = None
    """(N,) the path of each text, if each is a file."""


@dataclass(frozen=True)
class Categories(_Strings):
    """(N,) names from a set, as objects. A gap is the empty string."""

    kind = "category"


@dataclass(frozen=True)
class Truths(Categories):
    """Categories that are "True" and "False", however they were spelt."""

    @property
    def form(self) -> Form:
        return Form(self.kind, is_truth=True)
