"""Trainable orthogonal matrices: the one mechanism behind both RBL and OPT.

A rotation holds a matrix U, (..., k, m), with orthonormal rows. U is a function of free parameters,
so it stays orthonormal whatever an optimiser or weight decay does to them. It is always computed in
at least single precision; callers switch autocast off.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rotaframe.geometry import maps
from rotaframe.geometry.precision import precise as precise

# Cholesky-QR's loss of orthogonality is about this times the machine epsilon.
_WORST_SQUARED_CONDITION = 50.0
_LEAST_LENGTH = 1 / 8
_GREATEST_LENGTH = 1e6
_SHIFT = 1e-4


class Rotation(nn.Module, ABC):
    """A trainable matrix U with orthonormal rows."""

    @abstractmethod
    def matrix(self) -> Tensor:
        """U itself."""

    @abstractmethod
    def reset(self) -> None:
        """Return to the identity, or to its first k rows."""

    def forward(self, vectors: Tensor) -> Tensor:
        """Turn (..., n, k) vectors: x U."""
        return vectors @ self.matrix()

    def project(self, vectors: Tensor) -> Tensor:
        """The coordinates of (..., n, m) vectors along the rows: x Uᵀ."""
        return vectors @ self.matrix().mT


class ThinRotation(Rotation):
    """Cholesky-QR: U = L⁻¹ P with L = chol(P Pᵀ), for a free P of U's own shape.

    It costs k² m where the papers' maps cost m³, and the triangular solve is applied to the k-wide
    side of each product, so U is not built either.

    Squaring P's condition number is the price. When P grows ill-whitened, or decay has shrunk
    it, it is replaced by a multiple of U. That leaves U as it was.

    P starts at `length` times `start`. U ignores P's scale, so `length` only sets how far a step of
    a given size turns it.
    """

    length: Tensor

    def __init__(self, start: Tensor, length: float = 1.0) -> None:
        super().__init__()
        self.free = nn.Parameter((length * start).contiguous())
        self.register_buffer("length", start.new_tensor(length))

    def matrix(self) -> Tensor:
        factor = self._factor()
        return torch.linalg.solve_triangular(factor, precise(self.free), upper=False)

    def forward(self, vectors: Tensor) -> Tensor:
        mixed = torch.linalg.solve_triangular(self._factor(), vectors, upper=False, left=False)
        return mixed @ precise(self.free)

    def project(self, vectors: Tensor) -> Tensor:
        factor = self._factor()
        scores = vectors @ precise(self.free).mT
        return torch.linalg.solve_triangular(factor.mT, scores, upper=True, left=False)

    @torch.no_grad()
    def assign(self, rows: Tensor) -> None:
        self.free.copy_(self.length * rows)

    def reset(self) -> None:
        self.assign(torch.eye(*self.free.shape[-2:], device=self.free.device))

    def _factor(self) -> Tensor:
        if self.free.device.type == "cpu":
            factor, failed = torch.linalg.cholesky_ex(maps.gram(precise(self.free)))
            if self._is_sound(factor.detach(), failed):
                return factor
            self.assign(self._sound_length() * maps.householder(precise(self.free.detach())))
        else:
            self.recondition_without_looking()
        return torch.linalg.cholesky_ex(maps.gram(precise(self.free))).L

    @torch.no_grad()
    def recondition_without_looking(self) -> None:
        """The same guard with no branch, because asking a GPU for the answer would stall it.

        Solving with any triangular factor leaves U as it is, so the Gram matrix can be shifted to
        make sure that the factorisation succeeds.
        """
        free = precise(self.free)
        gram = maps.gram(free)
        gram.diagonal(dim1=-2, dim2=-1).mul_(1 + _SHIFT)
        factor, failed = torch.linalg.cholesky_ex(gram)
        rows = torch.linalg.solve_triangular(factor, free, upper=False)
        fresh = self.length * self._sound_length() * rows
        # A sound P is written over itself, which a graph that already holds it need not hear of.
        self.free.data.copy_(torch.where(self._is_sound(factor, failed), free, fresh))

    def _is_sound(self, factor: Tensor, failed: Tensor) -> Tensor:
        lengths = factor.norm(dim=-1) / self.length
        return (
            (failed == 0).all()
            & (maps.squared_condition(factor) < _WORST_SQUARED_CONDITION).all()
            & ((lengths > _LEAST_LENGTH) & (lengths < _GREATEST_LENGTH)).all()
        )

    def _sound_length(self) -> Tensor:
        """Keeping P's length, if it is sound, keeps the step size that training has settled on."""
        length = precise(self.free.detach()).norm(dim=-1).median() / self.length
        return torch.where(
            (length > 2 * _LEAST_LENGTH) & (length < _GREATEST_LENGTH / 2), length, 1
        )


class OrthogonalisedRotation(Rotation):
    """U = orthogonalise(P) for a free square P that starts at I: the poster's GS, HR and LS.

    The authors start P from N(0, 1). These maps ignore P's scale, so that start divides the
    learning rate by about d, and it also changes the layer's output.
    """

    def __init__(self, shape: tuple[int, ...], orthogonalise: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.orthogonalise = orthogonalise
        self.free = nn.Parameter(torch.eye(shape[-1]).repeat(*shape[:-1], 1, 1))

    def matrix(self) -> Tensor:
        return self.orthogonalise(precise(self.free))

    @torch.no_grad()
    def reset(self) -> None:
        self.free.copy_(torch.eye(self.free.shape[-1]))


class SkewRotation(Rotation):
    """U = retract(B − Bᵀ) for a strictly triangular B that starts at 0: Cayley or exponential.

    `shape` is (..., d). Only B's d (d − 1) / 2 entries are stored.
    """

    def __init__(self, shape: tuple[int, ...], retract: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.retract = retract
        self.size = shape[-1]
        self.free = nn.Parameter(torch.zeros(*shape[:-1], self.size * (self.size - 1) // 2))

    def generator(self) -> Tensor:
        """The skew-symmetric matrix that is retracted."""
        return maps.skew(precise(self.free), self.size)

    def matrix(self) -> Tensor:
        return self.retract(self.generator())

    @torch.no_grad()
    def reset(self) -> None:
        self.free.zero_()


class CayleyRotation(SkewRotation):
    """Turns fewer vectors than it has dimensions by one solve, which is cheaper than building U."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape, maps.cayley)

    def forward(self, vectors: Tensor) -> Tensor:
        if vectors.shape[-2] >= self.size:
            return super().forward(vectors)
        return maps.turn_by_cayley(vectors, self.generator())


class PosterRotation(CayleyRotation):
    """U = (I + A)(I − A)⁻¹, where A starts from N(0, 1): the poster's CP as its authors train it.

    A is not halved, so that it can share the rate and the weight decay of the other parameters.
    It turns slowly until that decay has shrunk it.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        nn.init.normal_(self.free)

    def generator(self) -> Tensor:
        return 2 * super().generator()


class RelaxedRotation(OrthogonalisedRotation):
    """U = P, held near orthogonal only by the penalty β ‖PᵀP − I‖²: the poster's OR.

    With β = 0 this is its unconstrained ablation, UPT. It is the one rotation that is not exact.
    """

    power = 2
    """Of the norm. The poster has 2, and its authors' code has 1."""

    def __init__(self, shape: tuple[int, ...], beta: float) -> None:
        super().__init__(shape, orthogonalise=precise)
        self.beta = beta

    def penalty(self) -> Tensor:
        identity = torch.eye(self.free.shape[-1], device=self.free.device)
        return self.beta * (maps.gram(self.matrix()) - identity).square().sum() ** (self.power / 2)


class AnchoredRotation(Rotation):
    """U = U₀ R: fixed orthonormal rows times a square rotation, or U₀ alone if there is none."""

    anchor: Tensor

    def __init__(self, start: Tensor, square: Rotation | None) -> None:
        super().__init__()
        self.square = square
        self.register_buffer("anchor", start.contiguous())

    def matrix(self) -> Tensor:
        anchor = precise(self.anchor)
        return anchor if self.square is None else self.square(anchor)

    @torch.no_grad()
    def assign(self, rows: Tensor) -> None:
        self.anchor.copy_(rows)
        if self.square is not None:
            self.square.reset()

    def reset(self) -> None:
        self.assign(torch.eye(*self.anchor.shape, device=self.anchor.device))
