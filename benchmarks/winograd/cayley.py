"""The library's Cayley rotations, with their indices kept and their gradient written out.

With S = V (I − A/2)⁻¹, the turned neurons are 2 S − V. With T = gradient (I − A/2)⁻ᵀ, the gradient
of A's entries is the lower triangle of SᵀT − TᵀS. This has no second derivative.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch


@cache
def _places(size):
    """Where a matrix has its lower triangle, and where each of its cells is in [b, -b, 1]."""
    rows, columns = torch.tril_indices(size, size, -1)
    count = len(rows)
    sources = torch.full((size, size), 2 * count)
    sources[rows, columns] = torch.arange(count)
    sources[columns, rows] = torch.arange(count, 2 * count)
    return (rows * size + columns).int(), sources.flatten().int()


def _solve(vectors, entries):
    """S, and the LU factors of I − A/2."""
    size, entries = vectors.shape[1], entries.detach().flatten()
    values = torch.empty(2 * len(entries) + 1)
    values[-1] = 1
    torch.outer(torch.tensor([0.5, -0.5]), entries, out=values[:-1].view(2, -1))
    # This is I + A/2. Its transpose is I − A/2, in the column-major order that LAPACK wants.
    system = values.index_select(0, _places(size)[1]).view(size, size).T
    pivots, info = torch.empty(size, dtype=torch.int), torch.empty((), dtype=torch.int)
    factors = torch.linalg.lu_factor_ex(system, out=(system, pivots, info))[:2]
    return torch.linalg.lu_solve(*factors, vectors, left=False), factors


def _gradient(solved, factors, gradient):
    back = torch.linalg.lu_solve(*factors, gradient, left=False, adjoint=True)
    both = torch.cat([solved, back]).T @ torch.cat([back, -solved])
    return both.flatten().index_select(0, _places(len(both))[0])[None]


def _use_one_thread():
    torch.get_num_threads()  # A thread's first call to torch would undo the next line.
    torch.set_num_threads(1)


@cache
def _pool():
    """One layer for each thread, since threads share a small factorisation badly."""
    return ThreadPoolExecutor(torch.get_num_threads(), initializer=_use_one_thread)


class TurnByCayley(torch.autograd.Function):
    """Turns a list of layers' (n, d) neurons, each by its own (1, d (d − 1) / 2) entries."""

    @staticmethod
    def forward(ctx, vectors, *entries):
        ctx.solved, ctx.factors = zip(*_pool().map(_solve, vectors, entries), strict=True)
        return tuple(2 * solved - each for solved, each in zip(ctx.solved, vectors, strict=True))

    @staticmethod
    def backward(ctx, *gradients):
        return None, *_pool().map(_gradient, ctx.solved, ctx.factors, gradients)
