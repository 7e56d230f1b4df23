"""Features with which a linear head can draw curved boundaries."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch import Tensor

from rotaframe.compute.machine import Machine
from rotaframe.encoders.encoder import Encoder, Portable, read_tensors, write_tensors
from rotaframe.encoders.tables import TableEncoder
from rotaframe.encoders.texts import TextEncoder

_BASES: dict[str, type[Encoder]] = {each.kind: each for each in (TableEncoder, TextEncoder)}
_LANDMARKS = {"table": 300, "text": 400}
# scikit-learn's Nystroem goes down to 10⁻¹², which in single precision only magnifies rounding.
_LEAST_EIGENVALUE = 1e-3
_ROWS_AT_ONCE = 4096


class WithKernel(Encoder):
    """Another encoder's features x, and beside them Nyström's: K(x, L) K(L, L)^−½.

    L are the features of m random training samples, and K(a, b) = exp(−γ ‖a − b‖²), where γ is
    half the reciprocal of their total variance.
    """

    kind = "kernel"

    def __init__(self, base: Encoder, landmarks: Tensor, gamma: Tensor, mixing: Tensor) -> None:
        super().__init__()
        self.base, self.preprocess = base, base.preprocess
        self.landmarks, self.gamma, self.mixing = landmarks, gamma, mixing
        self.optional_blocks = (f"{base.kind}_kernel",)
        self.blocks = base.blocks | dict.fromkeys(self.optional_blocks, len(mixing))

    @classmethod
    def fit(cls, base: Encoder, features: Tensor, seed: int) -> Self | None:
        """Given `base`'s (N, d) features. None if it is of another kind, or they do not vary."""
        if base.kind not in _BASES:
            return None
        rows = np.random.default_rng(seed).permutation(len(features))[: _LANDMARKS[base.kind]]
        landmarks = features[rows].double().numpy()
        if not (variance := landmarks.var(0).sum()) > 0:
            return None
        values, vectors = np.linalg.eigh(rbf_kernel(landmarks, gamma=0.5 / variance))
        mixing = vectors / np.sqrt(values.clip(min=_LEAST_EIGENVALUE)) @ vectors.T
        return cls(base, *(torch.tensor(x).float() for x in (landmarks, 0.5 / variance, mixing)))

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.base(inputs)
        return torch.cat([features, self._nystroem(features)], dim=1)

    def extend(self, features: Tensor) -> Tensor:
        """All of its features, given any number of `base`'s."""
        extended = torch.empty(len(features), self.width)
        for target, rows in zip(
            *(x.split(_ROWS_AT_ONCE) for x in (extended, features)), strict=True
        ):
            torch.cat([rows, self._nystroem(rows)], dim=1, out=target)
        return extended

    @property
    def cost(self) -> float:
        return self.base.cost

    def batch_size(self, machine: Machine) -> int:
        return min(self.base.batch_size(machine), _ROWS_AT_ONCE)

    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        return self.extend(self.base.infer(inputs, machine))

    def without(self, unused: Collection[str]) -> Encoder:
        return self.base if self.optional_blocks[0] in unused else self

    def save(self, folder: Path) -> dict[str, Any]:
        tensors = {"landmarks": self.landmarks, "gamma": self.gamma, "mixing": self.mixing}
        write_tensors(folder / f"{self.base.kind}_kernel.safetensors", **tensors)
        return {"base": {"kind": self.base.kind, **self.base.save(folder)}}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        base = _BASES[description["base"]["kind"]].open(folder, description["base"])
        return cls(base, **read_tensors(folder / f"{base.kind}_kernel.safetensors"))

    def portable(self) -> Portable:
        return self.base.portable()._replace(network=self)

    def _nystroem(self, features: Tensor) -> Tensor:
        # Distances come from products, which are exact only near the origin.
        centre = self.landmarks.mean(0)
        rows, landmarks = features - centre, self.landmarks - centre
        squares = rows.square().sum(1, True) + landmarks.square().sum(1) - 2 * rows @ landmarks.T
        return (-self.gamma * squares).exp() @ self.mixing


def add_kernels(
    encoders: Sequence[Encoder], features: Tensor, seed: int
) -> tuple[list[Encoder], Tensor]:
    """The encoders and their (N, d) features, with kernel features for those that may gain."""
    widened: list[Encoder] = []
    parts = []
    for encoder, own in zip(encoders, features.split([e.width for e in encoders], 1), strict=True):
        kernel = WithKernel.fit(encoder, own, seed)
        widened.append(kernel or encoder)
        parts.append(kernel.extend(own) if kernel else own)
    return widened, parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
