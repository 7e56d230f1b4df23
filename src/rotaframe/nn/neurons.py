"""A layer's frozen neurons together with the rotation that turns them: W = V R.

V is (n, d), one neuron a row. The poster writes the transpose, R V.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rotaframe.geometry import maps
from rotaframe.geometry.precision import precise, without_autocast
from rotaframe.nn.rotations import Rotation, ThinRotation

# Beyond this and its inverse, a rotation's Gram matrix could leave single precision's range.
_SAFE_LENGTH = 1e10

SquareFactory = Callable[[tuple[int, ...]], Rotation]
"""Builds a square rotation that starts at I from its shape, (..., size)."""


class Neurons(nn.Module, ABC):
    @abstractmethod
    def forward(self) -> Tensor:
        """The turned (n, d) neurons, in at least single precision."""

    @abstractmethod
    def rotation_sizes(self) -> list[int]:
        """The size of each square rotation that is being learned."""

    @abstractmethod
    def assign(self, neurons: Tensor) -> None:
        """Start again from these (n, d) neurons, not turned."""


class ThinNeurons(Neurons):
    """With V = S Q for Q (k, d) orthonormal and k = min(n, d), V R is S (Q R).

    Q R can be any orthonormal (k, d) matrix, so that is what is learned. V itself is not kept.
    """

    coordinates: Tensor

    def __init__(self, neurons: Tensor) -> None:
        super().__init__()
        self.fan_in = neurons.shape[1]
        coordinates, basis = _factored(neurons)
        self.register_buffer("coordinates", coordinates)
        # At V's typical singular value, a step moves W about as far as it would a plain layer's.
        length = float(neurons.norm()) / len(basis) ** 0.5
        self.rotation = ThinRotation(basis, min(max(length, 1 / _SAFE_LENGTH), _SAFE_LENGTH))

    def forward(self) -> Tensor:
        return self.rotation(precise(self.coordinates))

    def rotation_sizes(self) -> list[int]:
        return [self.fan_in]

    @torch.no_grad()
    def assign(self, neurons: Tensor) -> None:
        coordinates, basis = _factored(neurons)
        self.coordinates.copy_(coordinates)
        self.rotation.assign(basis)


def _factored(neurons: Tensor) -> tuple[Tensor, Tensor]:
    """S and Q of V = S Q."""
    count, fan_in = neurons.shape
    if count >= fan_in:
        return neurons.clone(), torch.eye(fan_in).to(neurons)
    basis = maps.householder(neurons)
    with without_autocast(neurons):
        return neurons @ basis.T, basis


class BlockNeurons(Neurons):
    """V times a block-diagonal rotation. One block as wide as the fan-in is the poster's OPT."""

    vectors: Tensor

    def __init__(
        self, neurons: Tensor, make_square: SquareFactory, block_size: int, *, trainable: bool
    ) -> None:
        super().__init__()
        if trainable:
            self.vectors = nn.Parameter(neurons.clone())
        else:
            self.register_buffer("vectors", neurons.clone())
        fan_in = neurons.shape[1]
        size = min(block_size, fan_in)
        self.shapes = [(fan_in // size, size)] + ([(1, fan_in % size)] if fan_in % size else [])
        self.rotations = nn.ModuleList(map(make_square, self.shapes))

    def forward(self) -> Tensor:
        parts = precise(self.vectors).split([count * size for count, size in self.shapes], dim=1)
        turned = [
            rotation(part.unflatten(1, shape).transpose(0, 1)).transpose(0, 1).flatten(1)
            for rotation, part, shape in zip(self.rotations, parts, self.shapes, strict=True)
        ]
        return turned[0] if len(turned) == 1 else torch.cat(turned, dim=1)

    def turn_back(self, inputs: Tensor) -> Tensor:
        """x Rᵀ for (..., d) inputs, where one block spans the whole fan-in."""
        (rotation,) = self.rotations
        assert isinstance(rotation, Rotation)
        return rotation.project(inputs.reshape(1, -1, inputs.shape[-1])).reshape(inputs.shape)

    def rotation_sizes(self) -> list[int]:
        return [size for count, size in self.shapes for _ in range(count)]

    @torch.no_grad()
    def assign(self, neurons: Tensor) -> None:
        self.vectors.copy_(neurons)
        for rotation in self.rotations:
            assert isinstance(rotation, Rotation)
            rotation.reset()
