"""Labelled inputs of any kind, as batches that a network takes directly."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute.seeding import seeded
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.methods.batch import Batch
from rotaframe.models.backbone import Expects
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.sampling import Draw, Sampler

_BATCH_WITHOUT_GRADIENTS = 128


@dataclass(frozen=True)
class Feed:
    labels: np.ndarray
    load: Callable[[Draw], Tensor]
    """The inputs of a draw's rows."""
    full_batches: int = 0
    """If not zero, an epoch is this many steps that each take every sample."""

    @classmethod
    def of_array(
        cls, inputs: Any, labels: np.ndarray, augment: Callable[[Tensor], Tensor] = torch.clone
    ) -> Self:
        def load(draw: Draw) -> Tensor:
            with seeded(draw.seed):
                return augment(torch.as_tensor(inputs)[draw.rows])

        return cls(labels, load)

    @classmethod
    def of_images(cls, samples: Samples, size: int, augment: str = "none") -> Self:
        usual = Expects(size)
        preprocessing = Preprocessing(size, usual.mean, usual.std, usual.interpolation, 1.0)
        make_batch = BatchMaker(samples, preprocessing, augment)
        mean, std = (torch.tensor(each)[:, None, None] for each in (usual.mean, usual.std))
        return cls(samples.labels, lambda draw: (make_batch(draw).inputs / 255 - mean) / std)

    @classmethod
    def of_drawings(cls, samples: Samples, size: int, reach: int = 0) -> Self:
        """Images on a plain ground, moved by up to `reach` pixels and never mirrored.

        They are shrunk once and kept, since decoding them takes longer than a small network does.
        """
        inputs = cls.of_images(samples, size)._inputs(np.arange(len(samples))).contiguous()
        return cls.of_array(inputs, samples.labels, partial(_moved, reach=reach))

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        return Sampler(np.tile(self.labels, self.full_batches or 1), batch_size, seed)

    def __call__(self, draw: Draw) -> Batch:
        if self.full_batches:
            draw = replace(draw, rows=np.arange(len(self.labels)))
        return Batch(self.load(draw), torch.from_numpy(self.labels[draw.rows]))

    @torch.no_grad()
    def through(self, module: nn.Module, device: torch.device) -> Tensor:
        """The module's output for every sample, on the CPU."""
        batches = torch.arange(len(self.labels)).split(_BATCH_WITHOUT_GRADIENTS)
        return torch.cat([module(self._inputs(rows.numpy()).to(device)).cpu() for rows in batches])

    def digest(self) -> bytes:
        """Every label, and a few of the inputs: enough to tell one data set from another."""
        rows = np.linspace(0, len(self.labels) - 1, 16, dtype=np.int64)
        return (
            np.append(self.labels, self.full_batches).tobytes()
            + self._inputs(rows).numpy().tobytes()
        )

    def _inputs(self, rows: np.ndarray) -> Tensor:
        return self.load(Draw(rows, rows, seed=0))


def _moved(images: Tensor, reach: int) -> Tensor:
    """Each of the (B, 3, side, side) images by its own offset, with its edges carried on."""
    side, padded = images.shape[-1], F.pad(images, [reach] * 4, mode="replicate")
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    crops = [
        image[:, top : top + side, left : left + side]
        for image, (top, left) in zip(padded, corners, strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last)
