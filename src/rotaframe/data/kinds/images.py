"""A column of images."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rotaframe.data.kinds.column import Column, as_bytes
from rotaframe.data.kinds.pictures import ImageInMemory, Picture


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
    thumbnails: np.ndarray | None = None
    """(N, 8, 8, 3) bytes, for telling which images are alike."""

    @classmethod
    def of(cls, pictures: Iterable[Picture]) -> Self:
        return cls(np.fromiter(pictures, dtype=object))

    def in_notation(self, notation: str | None) -> Self:
        if notation == self.notation:
            return self
        white = int((notation or "").removeprefix("grey") or 0)
        pictures = (
            replace(each, least_white=white) if isinstance(each, ImageInMemory) else each
            for each in self.values
        )
        return replace(self, values=np.fromiter(pictures, dtype=object), notation=notation)

    @property
    def content(self) -> np.ndarray:
        assert self.digests is not None, "The images have not been screened."
        return as_bytes(self.digests)
