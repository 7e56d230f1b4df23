"""A backbone with its preprocessing: pictures in, features out."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rotaframe.compute import int8
from rotaframe.compute.machine import Machine
from rotaframe.compute.prefetch import prefetch
from rotaframe.console import say, track
from rotaframe.data.cache import Cache
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.manifest import Manifest
from rotaframe.data.splits import rank_within_class
from rotaframe.errors import Diverged
from rotaframe.models.backbone import Backbone, block_widths

Job = TypeVar("Job")

# Raise this whenever decoding, resizing or pooling changes, so that cached features are not reused.
_FEATURES_VERSION = 1
_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23, "mps": 2**21}


class Encoder(nn.Module):
    """Maps (B, 3, size, size) pixels from 0 to 255 to (B, width) features.

    With `mirror`, eval mode gives the mean of an image's features and its mirror image's. With
    `int8`, `infer` runs the linear layers in 8 bits wherever the processor can.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        preprocessing: Preprocessing,
        *,
        mirror: bool = False,
        int8: bool = False,
    ) -> None:
        super().__init__()
        self.mirror, self.int8 = mirror, int8
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.block_widths = block_widths(backbone, preprocessing.size)
        self.width = sum(self.block_widths.values())
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be copied, and are quick to make again.
        return {name: value for name, value in vars(self).items() if name != "_int8_backbone"}

    def forward(self, pixels: Tensor) -> Tensor:
        return self._through(self.backbone, pixels)

    @property
    def batch_size(self) -> int:
        """How many images to encode at once when no gradient is needed."""
        pixels = _PIXELS_PER_BATCH.get(self.mean.device.type, _PIXELS_PER_BATCH["cpu"])
        if self.int8 and self.mean.is_cpu:
            pixels //= 2  # Rounding makes more temporary tensors, which should stay in the cache.
        return min(512, max(1, pixels // self.preprocessing.size**2))

    @torch.no_grad()
    def infer(self, pixels: Tensor, machine: Machine) -> Tensor:
        """One batch's features, in single precision on the CPU."""
        backbone = self._int8_backbone if self._uses_int8(machine) else self.backbone
        with machine.autocast():
            features = self._through(backbone, pixels.to(machine.device)).float().cpu()
        if not features.isfinite().all():
            raise Diverged(
                "The backbone gave features that are not finite. If it was being tuned, lower --lr."
            )
        return features

    def encode(self, manifest: Manifest, machine: Machine, *, flipped: bool = False) -> Tensor:
        """The (N, width) features of every image, or of its mirror image."""
        load = _PlainLoader(manifest, self.preprocessing, flipped)
        return self.encode_with(load, len(manifest), machine)

    def encode_with(
        self, load: Callable[[np.ndarray], Tensor], count: int, machine: Machine
    ) -> Tensor:
        """The features of rows 0 to `count`, whose pixels `load` supplies."""
        features = torch.empty(count, self.width)
        self._fill(features, np.arange(count), load, machine)
        return features

    def encode_cached(
        self,
        manifest: Manifest,
        machine: Machine,
        folder: Path | None,
        out_of_time: Callable[[], bool] = lambda: False,
    ) -> tuple[Tensor, np.ndarray]:
        """As `encode`, through a cache keyed by each file's content, the weights and the settings.

        Also returns which rows were reached in time. Classes take turns, so stopping early costs
        only the common ones, and every class gets at least one image.
        """
        keys = [bytes(digest) for digest in np.asarray(manifest.digests)]
        features = torch.empty(len(manifest), self.width)
        known = np.zeros(len(manifest), dtype=bool)
        with closing(Cache(folder, f"features-{self._fingerprint(machine)}")) as cache:
            for row, key in enumerate(keys):
                if (value := cache.get(key)) is not None:
                    features.numpy()[row], known[row] = np.frombuffer(value, np.float32), True
            # Machines may have different caches, but must share out the same work.
            known = np.logical_and.reduce(machine.gather(known))
            say(f"Features of {manifest.origin}: {known.sum():,} of {len(keys):,} cached")
            turns = rank_within_class(manifest.labels, seed=0)
            order = np.argsort(turns, kind="stable")

            def keep_and_look_at_the_time(rows: np.ndarray) -> bool:
                known[rows] = True
                if machine.accelerator.is_local_main_process:
                    cache.put((keys[row], features[row].numpy().tobytes()) for row in rows)
                return turns[rows[-1]] > 0 and machine.agree(out_of_time())

            load = _PlainLoader(manifest, self.preprocessing)
            self._fill(features, order[~known[order]], load, machine, keep_and_look_at_the_time)
        return features, known

    def _through(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        images = (pixels - self.mean) / self.std
        if self.mirror and not self.training:
            return (backbone(images) + backbone(images.flip(3))) / 2
        return backbone(images)

    def _uses_int8(self, machine: Machine) -> bool:
        return self.int8 and machine.device.type == "cpu" and int8.is_available()

    @cached_property
    def _int8_backbone(self) -> Backbone:
        # On flat backgrounds, the first block alone makes four fifths of DINOv2's rounding error.
        first = map(self.backbone.network.get_submodule, self.backbone.blocks()[:1])
        return int8.in_int8(self.backbone, exact=first).eval()

    def _fill(
        self,
        features: Tensor,
        rows: np.ndarray,
        load: Callable[[np.ndarray], Tensor],
        machine: Machine,
        is_enough: Callable[[np.ndarray], bool] = lambda done: False,
    ) -> None:
        """Encode `rows` into `features`, a batch a process at a time, until `is_enough`."""
        batches = _chunks(rows, self.batch_size)
        rounds = _chunks(batches, machine.processes)
        loaded = prefetch(load, batches[machine.process :: machine.processes], machine.workers)
        self.eval()
        # Judged by all the rows, so that a resumed pass rounds as an unbroken one does.
        are_many = len(features) > self.batch_size
        encoded = machine.map(partial(self.infer, machine=machine), loaded, are_many=are_many)
        with closing(encoded):
            for dealt in track(rounds, "Extracting features", len(rounds)):
                mine = next(encoded) if machine.process < len(dealt) else None
                for batch, result in zip(dealt, machine.gather(mine), strict=False):
                    features[batch] = result
                if is_enough(np.concatenate(dealt)):
                    break

    def _fingerprint(self, machine: Machine) -> str:
        settings = (
            _FEATURES_VERSION,
            self.preprocessing,
            "int8" if self._uses_int8(machine) else machine.precision,
            self.backbone.describe(),
        )
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()[:24]


@dataclass(frozen=True)
class _PlainLoader:
    manifest: Manifest
    preprocessing: Preprocessing
    flipped: bool = False

    def __call__(self, rows: np.ndarray) -> Tensor:
        pixels = self.preprocessing.pixels([self.manifest.pictures[row] for row in rows])
        return pixels.flip(3) if self.flipped else pixels


def _chunks(items: Sequence[Job] | np.ndarray, size: int) -> list:
    return [items[start : start + size] for start in range(0, len(items), size)]
