"""What every kind of input has in common."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np


class Form(NamedTuple):
    """A column's type, and how training read it. Models store this as a list, in this order."""

    kind: str
    width: int = 1
    is_truth: bool = False
    """Whether these categories are True and False, which have many spellings."""
    notation: str | None = None
    """What settles a value that could be read in two ways. For numbers "point" or "comma", for
    dates "day-first" or "month-first", for texts "cells" or "files", and for arrays of pixels
    "grey", the value of white, or both. It is "either" where training could not tell, and None
    where it had no need."""

    def __str__(self) -> str:
        return f"embeddings of width {self.width}" if self.kind == "vector" else f"{self.kind}s"


Schema = Mapping[str, Form]
"""The columns that a model takes, by name."""


@dataclass(frozen=True)
class Column:
    """One value for each of N samples."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Column"]]] = {}
    """Every subclass that names a kind."""
    values: np.ndarray
    notation: str | None = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.kinds[cls.kind] = cls

    @classmethod
    def of_cells(cls, cells: np.ndarray) -> Self:
        """From a table's (N,) strings, for a kind that needs no more than those to read them."""
        return cls(cells)

    def preview(self, row: int) -> str:
        """One value, as a report or the review page shows it. A missing one is empty."""
        return str(self.values[row])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def form(self) -> Form:
        return Form(self.kind, math.prod(self.values.shape[1:]), notation=self.notation)

    @property
    def content(self) -> np.ndarray:
        """(N, k) bytes, the same for two samples only if their values are."""
        return as_bytes(self.values)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: array[rows] for name, array in self._arrays.items()})

    def followed_by(self, others: Sequence[Self]) -> Self:
        """These columns end to end. An array that one of them lacks is dropped."""
        joined: dict[str, Any] = dict.fromkeys(self._arrays)
        for name in set(joined).intersection(*(each._arrays for each in others)):
            joined[name] = np.concatenate([each._arrays[name] for each in (self, *others)])
        return replace(self, **joined)

    def in_notation(self, notation: str | None) -> Self:
        """The same column, as one of a model that was trained in this notation."""
        return self if notation == self.notation else replace(self, notation=notation)

    @property
    def _arrays(self) -> dict[str, Any]:
        """The fields that have a row for each sample."""
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


def as_bytes(array: np.ndarray) -> np.ndarray:
    width = math.prod(array.shape[1:])
    return np.ascontiguousarray(array).reshape(len(array), width).view(np.uint8)
