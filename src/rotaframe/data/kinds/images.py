"""A column of images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotaframe.data.kinds.column import Column, as_bytes
from rotaframe.data.kinds.pictures import Picture


@dataclass(frozen=True)
class Images(Column):
    """(N,) pictures. Screening fills in the rest."""

    kind = "image"
    digests: np.ndarray | None = None
    """(N,) hashes of their content."""
    sides: np.ndarray | None = None
    """(N, 2) their widths and heights."""
    levels: np.ndarray | None = None
    """(N, 3) the `Levels` of those that are deep, and NaN for the others."""

    @classmethod
    def of(cls, pictures: Iterable[Picture]) -> Self:
        return cls(np.fromiter(pictures, dtype=object))

    @property
    def content(self) -> np.ndarray:
        assert self.digests is not None, "The images have not been screened."
        return as_bytes(self.digests)
