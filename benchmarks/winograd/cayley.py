"""The library's Cayley rotation, with its indices kept and its gradient written out.

This halves its time, at the price of second derivatives and of any shape but one block.
"""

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


class TurnByCayley(torch.autograd.Function):
    """With S = V (I − A/2)⁻¹, the result is 2 S − V.

    With T = gradient (I − A/2)⁻ᵀ, the entries' gradient is the lower triangle of SᵀT − TᵀS.
    """

    @staticmethod
    def forward(ctx, vectors, entries):
        (vectors,), (entries,), size = vectors, entries, vectors.shape[-1]
        values = torch.empty(2 * len(entries) + 1)
        values[-1] = 1
        torch.outer(torch.tensor([0.5, -0.5]), entries, out=values[:-1].view(2, -1))
        # This is I + A/2. Its transpose is I − A/2, in the column-major order that LAPACK wants.
        system = values.index_select(0, _places(size)[1]).view(size, size).T
        pivots, info = torch.empty(size, dtype=torch.int), torch.empty((), dtype=torch.int)
        ctx.factors = torch.linalg.lu_factor_ex(system, out=(system, pivots, info))[:2]
        ctx.solved = torch.linalg.lu_solve(*ctx.factors, vectors, left=False)
        return (2 * ctx.solved - vectors)[None]

    @staticmethod
    def backward(ctx, gradient):
        back = torch.linalg.lu_solve(*ctx.factors, gradient[0], left=False, adjoint=True)
        both = torch.cat([ctx.solved, back]).T @ torch.cat([back, -ctx.solved])
        return None, both.flatten().index_select(0, _places(len(both))[0])[None]
