"""What every kind of input has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

Kind = Literal["image", "text", "vector", "number", "date", "category"]


class Form(NamedTuple):
    """What a model needs to know of a column, to tell whether another can take its place."""

    kind: Kind
    width: int = 1
    is_truth: bool = False
    """Whether these categories are True and False, which have many spellings."""

    def __str__(self) -> str:
        return f"embeddings of width {self.width}" if self.kind == "vector" else f"{self.kind}s"


Schema = Mapping[str, Form]
"""The columns that a model takes, by name."""


@dataclass(frozen=True)
class Column(ABC):
    """One value for each of N samples."""

    kind: ClassVar[Kind]
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def form(self) -> Form:
        return Form(self.kind, *self.values.shape[1:])

    @property
    @abstractmethod
    def content(self) -> np.ndarray:
        """(N, k) bytes, the same for two samples only if their values are."""

    def take(self, rows: np.ndarray) -> Self:
        """A kind's further fields are also arrays with a row a sample, or None."""
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})


def as_bytes(array: np.ndarray) -> np.ndarray:
    width = math.prod(array.shape[1:])
    return np.ascontiguousarray(array).reshape(len(array), width).view(np.uint8)
