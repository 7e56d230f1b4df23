"""Embeddings, which are features already."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotaframe.compute.arrays import Array, ArrayRecord, cast, read_arrays, write_arrays
from rotaframe.data.kinds.scaling import Scaling
from rotaframe.data.kinds.stacking import Stacking
from rotaframe.data.limits import check_width
from rotaframe.data.matching import as_matrix
from rotaframe.data.samples import Samples
from rotaframe.encoders.columns import dead_columns, is_table
from rotaframe.encoders.encoder import ArrayEncoder, Portable

# In units, so as a multiple of the furthest that training saw.
_FURTHEST = 2.0
# Single precision has 24 bits. An offset of this many units leaves 10 of them for the differences.
_LARGEST_OFFSET_IN_SINGLE_PRECISION = 2**14


@dataclass(frozen=True, eq=False)
class Scaled(ArrayRecord):
    """x ↦ (x − centre) / unit for each column, computed in float64 and clipped.

    So a later value keeps its side however far out it lies, and cannot swamp the other columns.
    A column whose unit is 0 always gives 0.
    """

    centre: Array
    unit: Array
    furthest: float = _FURTHEST

    def __call__(self, numbers: Array) -> Array:
        scaled = (cast(numbers, "float64") - self.centre) / (self.unit + (self.unit == 0))
        return cast(scaled.clip(-self.furthest, self.furthest) * (self.unit > 0), "float32")


class VectorEncoder(ArrayEncoder):
    """Centres and scales each column in double precision, so that single precision can follow."""

    kind = "vector"
    transform: Scaled

    def __init__(self, transform: Scaled) -> None:
        self.preprocess, self.transform = Stacking(), transform
        self.blocks, self.numbers_per_sample = {"numbers": len(transform.unit)}, len(transform.unit)

    @classmethod
    def fit(cls, train: Samples, weights: np.ndarray | None, seed: int) -> Self | None:
        are_numbers = all(column.kind in ("number", "vector") for column in train.columns.values())
        if not are_numbers or is_table(train):
            return None
        numbers = as_matrix(train.columns.values())
        check_width(numbers.shape[1])
        scaling = Scaling.fit(numbers)
        scaling.unit[dead_columns(numbers, train.labels)] = 0
        return cls(Scaled(**asdict(scaling)))

    def save(self, folder: Path) -> dict[str, Any]:
        scaled = self.transform
        write_arrays(folder / "scaling.safetensors", centre=scaled.centre, unit=scaled.unit)
        return {"width": self.width, "scaled": scaled.furthest == _FURTHEST}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        if description["scaled"]:
            arrays = read_arrays(folder / "scaling.safetensors")
            return cls(Scaled(arrays["centre"], arrays["unit"]))
        # Models of formats 1 to 3 take their numbers as they are.
        return cls(Scaled(np.zeros(description["width"]), np.ones(description["width"]), 3e38))

    def portable(self) -> Portable:
        centre, unit = self.transform.centre, self.transform.unit

        def example(generator: np.random.Generator, count: int) -> np.ndarray:
            numbers = centre + unit * generator.normal(size=(count, self.width))
            return numbers.astype(dtype_for(centre, unit))

        return Portable("embeddings", self.transform, example, {})


def dtype_for(centre: np.ndarray, unit: np.ndarray) -> type[np.floating]:
    """The least precision that tells apart the values of columns with these centres and spreads."""
    needs_double = (abs(centre) > _LARGEST_OFFSET_IN_SINGLE_PRECISION * unit)[unit > 0].any()
    return np.float64 if needs_double else np.float32
