"""Differentiable maps from free numbers to matrices with orthonormal rows.

All take leading batch dimensions. `free` is (..., k, m) with k ≤ m. They compute and return at
least single precision, under autocast too.
"""

from typing import Any

import torch
from torch import Tensor

from rotaframe.geometry.precision import in_full_precision, on_cpu_for_mps

_PANEL_ROWS = 64
_SQUARINGS = 8


@on_cpu_for_mps
@in_full_precision
def householder(free: Tensor) -> Tensor:
    """The orthonormal factor of a Householder QR. Exact however ill-whitened `free` is.

    Signs are chosen to make the triangular factor's diagonal positive. LAPACK's own signs jump as
    `free` moves, which would flip neurons in mid-training.
    """
    basis, triangle = torch.linalg.qr(free.mT)
    flipped = triangle.diagonal(dim1=-2, dim2=-1) < 0
    return torch.where(flipped.unsqueeze(-2), -basis, basis).mT


@in_full_precision
def gram_schmidt(free: Tensor, passes: int = 1) -> Tensor:
    """Gram-Schmidt on the rows, with each projection repeated `passes` times against rounding.

    Rows are taken a panel at a time, which is the same function as one row at a time and runs as
    matrix products.
    """
    rows = free.shape[-2]
    if rows <= _PANEL_ROWS:
        return householder(free)
    done = gram_schmidt(free[..., : rows // 2, :], passes)
    rest = free[..., rows // 2 :, :]
    for _ in range(passes):
        rest = rest - (rest @ done.mT) @ done
    return torch.cat([done, gram_schmidt(rest, passes)], dim=-2)


@on_cpu_for_mps
@in_full_precision
def polar(matrix: Tensor) -> Tensor:
    """The nearest matrix with orthonormal rows or columns: U Vᵀ from the SVD U Σ Vᵀ.

    This solves the orthogonal Procrustes problem. Use `lowdin` where a gradient is needed.
    """
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


class _Lowdin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, free: Tensor) -> Tensor:
        # LAPACK's SVD can fail to converge near an orthogonal matrix, whose singular values all
        # coincide. The Gram matrix's eigenvectors are safe there, but need twice the digits.
        exact = free.double()
        squares, left = torch.linalg.eigh(exact @ exact.mT)
        factors = left, squares.sqrt(), left.mT @ exact / squares.sqrt()[..., None]
        left, values, right = (factor.to(free) for factor in factors)
        ctx.save_for_backward(left, values, right)
        return left @ right

    @staticmethod
    @in_full_precision
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        left, values, right = ctx.saved_tensors
        inner = left.mT @ gradient @ right.mT
        return left @ ((inner - inner.mT) / (values[..., :, None] + values[..., None, :])) @ right


@on_cpu_for_mps
@in_full_precision
def lowdin(free: Tensor) -> Tensor:
    """Löwdin's symmetric orthogonalisation of a square matrix: its polar factor.

    Autograd through an SVD divides by σᵢ² − σⱼ², which is zero at every orthogonal matrix. The
    polar factor's own derivative divides only by σᵢ + σⱼ, so it is written out.
    """
    return _Lowdin.apply(free)


def skew(entries: Tensor, size: int) -> Tensor:
    """B − Bᵀ, where B is strictly lower triangular and holds (..., size (size − 1) / 2) entries."""
    rows, columns = torch.tril_indices(size, size, -1, device=entries.device)
    lower = entries.new_zeros(*entries.shape[:-1], size * size)
    lower = torch.index_copy(lower, -1, rows * size + columns, entries).unflatten(-1, (size, size))
    return lower - lower.mT


@in_full_precision
def exponential(generator: Tensor) -> Tensor:
    """exp(A). On a GPU torch's own stalls, to read A's norm and choose its series."""
    return torch.matrix_exp(generator) if generator.is_cpu else exponential_by_squaring(generator)


@in_full_precision
def exponential_by_squaring(generator: Tensor) -> Tensor:
    """exp(A / 2⁸) from five terms, squared eight times. Exact to rounding while ‖A‖₂ < 20.

    The identity is kept out until the end, or it would swallow the small terms' digits.
    """
    small = change = generator / 2**_SQUARINGS
    for order in (5, 4, 3, 2):
        change = small + small @ change / order
    for _ in range(_SQUARINGS):
        change = 2 * change + change @ change
    return change + torch.eye(change.shape[-1], dtype=change.dtype, device=change.device)


@on_cpu_for_mps
@in_full_precision
def cayley(generator: Tensor) -> Tensor:
    """(I + A/2)(I − A/2)⁻¹ for a skew-symmetric A.

    The poster writes A for A/2. Halving it makes the map agree with exp(A) for small angles, so
    one learning rate suits both.
    """
    identity = torch.eye(generator.shape[-1], dtype=generator.dtype, device=generator.device)
    return 2 * torch.linalg.inv_ex(identity - generator / 2).inverse - identity


@in_full_precision
def turn_by_cayley(vectors: Tensor, generator: Tensor) -> Tensor:
    """`vectors @ cayley(generator)`, from one LU factorisation that the backward pass reuses."""
    identity = torch.eye(generator.shape[-1], dtype=generator.dtype, device=generator.device)
    # I − A/2 is the transpose of I + A/2.
    return 2 * solve(identity + generator / 2, vectors.mT).mT - vectors


@on_cpu_for_mps
@in_full_precision
def solve(matrix: Tensor, targets: Tensor, *, left: bool = True) -> Tensor:
    """A⁻¹ B, or B A⁻¹ if not `left`, without making a GPU wait to report a singular A."""
    return torch.linalg.solve_ex(matrix, targets, left=left).result


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return rows @ rows.mT

    @staticmethod
    @in_full_precision
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.mT) @ ctx.saved_tensors[0]


@in_full_precision
def gram(rows: Tensor) -> Tensor:
    """P Pᵀ, with one large product in the backward pass where autograd would spend two."""
    return _Gram.apply(rows)


@in_full_precision
def squared_condition(factor: Tensor) -> Tensor:
    """Estimate 1/λ_min of L Lᵀ scaled to a unit diagonal, by two steps of inverse iteration.

    Cholesky-QR loses orthogonality in proportion to this number. `factor` is L, (..., k, k).
    """
    unit = factor / factor.norm(dim=-1, keepdim=True)
    # The probe is irregular so that no structured matrix is orthogonal to it.
    probe = torch.arange(1, unit.shape[-1] + 1, dtype=unit.dtype, device=unit.device).sin()
    probe = probe[:, None].expand(*unit.shape[:-1], 1)
    for _ in range(2):
        probe = probe / probe.norm(dim=-2, keepdim=True)
        probe = torch.linalg.solve_triangular(unit, probe, upper=False)
        probe = torch.linalg.solve_triangular(unit.mT, probe, upper=True)
    return probe.norm(dim=(-2, -1))
