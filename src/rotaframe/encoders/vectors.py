"""Embeddings and columns of numbers, which are features already."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.scaling import Scaling, scale
from rotaframe.data.kinds.stacking import Stacking
from rotaframe.data.limits import check_width
from rotaframe.data.matching import as_matrix
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder, Portable

_NUMBERS_PER_BATCH = 2**22
# Single precision has 24 bits. An offset of this many units leaves 10 of them for the differences.
_LARGEST_OFFSET_IN_SINGLE_PRECISION = 2**14


class VectorEncoder(Encoder):
    """Centres and scales each column in double precision, so that single precision can follow."""

    kind = "vector"

    def __init__(self, width: int, scaling: Scaling | None) -> None:
        """Models of formats 1 to 3 have no scaling."""
        super().__init__()
        self.scaling, self.blocks = scaling, {"numbers": width}
        self.preprocess = partial(_scaled, scaling)

    @classmethod
    def fit(cls, train: Samples) -> Self:
        numbers = as_matrix(train.columns.values())
        check_width(numbers.shape[1])
        return cls(numbers.shape[1], Scaling.fit(numbers))

    def batch_size(self, machine: Machine) -> int:
        return max(1, _NUMBERS_PER_BATCH // self.width)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs

    def save(self, folder: Path) -> dict[str, Any]:
        if self.scaling is not None:
            save_file(asdict(self.scaling), folder / "scaling.safetensors")
        return {"width": self.width, "scaled": self.scaling is not None}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        arrays = load_file(folder / "scaling.safetensors") if description["scaled"] else {}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("its scaling is not finite")
        return cls(description["width"], Scaling(**arrays) if arrays else None)

    def portable(self) -> Portable:
        if self.scaling is None:
            return Portable(
                "embeddings",
                nn.Identity(),
                lambda n: torch.randn(n, self.width),
                {},
                preprocess=Stacking(),
            )
        centre, unit = map(torch.from_numpy, (self.scaling.centre, self.scaling.unit))
        dtype = dtype_for(centre, unit)
        return Portable(
            "embeddings",
            _Scale(centre, unit),
            lambda count: (centre + unit * torch.randn(count, self.width)).to(dtype),
            {},
            preprocess=Stacking(),
        )


def dtype_for(centre: Tensor, unit: Tensor) -> torch.dtype:
    """The least precision that tells apart the values of columns with these centres and spreads."""
    needs_double = (centre.abs() > _LARGEST_OFFSET_IN_SINGLE_PRECISION * unit)[unit > 0].any()
    return torch.float64 if needs_double else torch.float32


class _Scale(nn.Module):
    centre: Tensor
    unit: Tensor

    def __init__(self, centre: Tensor, unit: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("unit", unit)

    def forward(self, numbers: Tensor) -> Tensor:
        return scale(numbers.double(), self.centre, self.unit).float()


def _scaled(scaling: Scaling | None, samples: Samples) -> np.ndarray:
    numbers = Stacking()(samples)
    return numbers.astype(np.float32) if scaling is None else scaling(numbers)
