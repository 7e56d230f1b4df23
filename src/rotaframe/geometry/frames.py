"""Fixed sets of well-spread directions. Every frame has one vector per row."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def simplex(classes: int, width: int) -> Tensor:
    """RBL's frame M: the first C rows of √(m/(m−1)) (I − 11ᵀ/m), with m = max(C, d).

    The result is (C, m). Its rows have unit length and meet at cosine −1/(m−1).
    """
    size = max(classes, width)
    return math.sqrt(size / (size - 1)) * (torch.eye(classes, size) - 1 / size)


def mix_into_simplex(scores: Tensor, width: int) -> Tensor:
    """Multiply (..., C) scores by S = √(m/(m−1)) (I − a 11ᵀ/C), a = 1 − √(1 − C/m).

    S is the symmetric square root of M Mᵀ. So the classifiers M R are exactly the matrices S U
    with U orthonormal and (C, d), and neither M nor R has to be built.
    """
    classes = scores.shape[-1]
    size = max(classes, width)
    centring = 1 - math.sqrt(1 - classes / size)
    return math.sqrt(size / (size - 1)) * (scores - centring * scores.mean(-1, keepdim=True))


def tight_frame(classes: int, width: int, *, swaps: int = 2000) -> Tensor:
    """C > d ≥ 2 unit vectors in Rᵈ with FᵀF = (C/d) I and low coherence.

    This is a real harmonic frame: row j holds cos and sin of 2π f j / C for d // 2 frequencies f.
    Any frequencies give equal norms and tightness exactly; `swaps` tries to lower the coherence.
    """
    if not classes > width >= 2:
        raise ValueError(f"A tight frame needs classes > width >= 2, not {classes} and {width}.")
    # An odd width takes one more column: alternating signs if C allows, otherwise constant.
    lone = [] if width % 2 == 0 else [classes // 2 if classes % 2 == 0 else 0]
    frequencies = _low_coherence_frequencies(classes, width // 2, lone, swaps)
    turns = torch.arange(classes, dtype=torch.float64)[:, None] * (2 * math.pi / classes)
    columns = [(turns * frequencies).cos(), (turns * frequencies).sin()]
    columns += [(turns * frequency).cos() / math.sqrt(2) for frequency in lone]
    return (torch.cat(columns, dim=1) * math.sqrt(2 / width)).float()


def _low_coherence_frequencies(classes: int, count: int, lone: list[int], swaps: int) -> Tensor:
    def crowding(frequencies: Tensor) -> float:
        spectrum = torch.zeros(classes, dtype=torch.float64)
        spectrum[frequencies] = 2
        spectrum[lone] = 1
        # Inner products depend only on the gap between rows, so one FFT gives them all.
        cosines = torch.fft.rfft(spectrum).real[1:] / spectrum.sum()
        # A high power stands in for the maximum; the last term prefers opposite to equal rows.
        return float(cosines.norm(p=16) + 0.1 * cosines.max())

    generator = torch.Generator().manual_seed(0)
    pool = 1 + torch.randperm((classes - 1) // 2, generator=generator)
    best = crowding(pool[:count])
    for _ in range(min(swaps, 4 * count * (len(pool) - count))):
        inside = int(torch.randint(count, (), generator=generator))
        outside = int(torch.randint(count, len(pool), (), generator=generator))
        trial = pool.clone()
        trial[[inside, outside]] = pool[[outside, inside]]
        if (score := crowding(trial[:count])) < best:
            pool, best = trial, score
    return pool[:count]


def coherence(frame: Tensor) -> float:
    """The largest absolute cosine between two different rows."""
    unit = F.normalize(frame, dim=1)
    return float((unit @ unit.T).fill_diagonal_(0).abs().max())


def welch_bound(classes: int, width: int) -> float:
    """The least coherence that C vectors in Rᵈ can have: √((C − d) / (d (C − 1)))."""
    return math.sqrt(max(classes - width, 0) / (width * (classes - 1)))
