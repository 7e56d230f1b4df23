"""Images, through a backbone."""

import copy
import hashlib
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute import int8
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.encoders.encoder import Encoder, Portable
from rotaframe.errors import Diverged
from rotaframe.models.backbone import Backbone, block_widths
from rotaframe.models.catalog import open_backbone

# Raise this whenever decoding, resizing or pooling changes, so that cached features are not reused.
_FEATURES_VERSION = 1
_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23, "mps": 2**21}
_IMAGES_TO_TRY_IN_INT8 = 4


class ImageEncoder(Encoder):
    """Maps (B, 3, size, size) pixels from 0 to 255 to (B, width) features.

    With `mirror`, eval mode gives the mean of an image's features and its mirror image's.
    """

    kind = "image"
    optional_blocks = ("inner",)
    preprocess: Preprocessing
    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, preprocess: Preprocessing, *, mirror: bool = False
    ) -> None:
        super().__init__()
        self.backbone, self.preprocess, self.mirror = backbone, preprocess, mirror
        self.blocks = block_widths(backbone, preprocess.size)
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def of_copy(cls, backbone: Backbone, preprocess: Preprocessing) -> Self:
        """An encoder that leaves `backbone` as it is."""
        backbone = copy.deepcopy(backbone)
        backbone.resize(preprocess.size)
        return cls(backbone, preprocess)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be copied, and are quick to make again.
        return {name: value for name, value in vars(self).items() if name != "_int8_backbone"}

    def forward(self, pixels: Tensor) -> Tensor:
        return self._through(self.backbone, pixels)

    def batch_size(self, machine: Machine) -> int:
        pixels = _PIXELS_PER_BATCH[machine.device.type]
        if machine.precision == "int8":
            pixels //= 2  # Rounding makes more temporary tensors, which should stay in the cache.
        return min(512, max(1, pixels // self.preprocess.size**2))

    @torch.no_grad()
    def infer(self, inputs: Tensor, machine: Machine) -> Tensor:
        backbone = self._int8_backbone if machine.precision == "int8" else self.backbone
        with machine.autocast():
            features = self._through(backbone, inputs.to(machine.device)).float().cpu()
        if not features.isfinite().all():
            raise Diverged(
                "The backbone gave features that are not finite. If it was being tuned, lower --lr."
            )
        return features

    def int8_cosine(self, samples: Samples, machine: Machine) -> float:
        """How well a few images keep their features in int8."""
        rows = np.linspace(0, len(samples) - 1, _IMAGES_TO_TRY_IN_INT8, dtype=np.int64)
        pixels = torch.from_numpy(self.preprocess(samples.take(rows)))
        # Inner features have had less rounding, and would hide what became of the last block's.
        exact, rounded = (
            self.eval().infer(pixels, machine.working_in(precision))[:, : self.blocks["last"]]
            for precision in ("fp32", "int8")
        )
        return float(F.cosine_similarity(exact, rounded).mean())

    def cache_keys(self, samples: Samples, machine: Machine) -> tuple[str, np.ndarray]:
        assert samples.images is not None
        settings = (_FEATURES_VERSION, self.preprocess, machine.precision, self.backbone.describe())
        digest = hashlib.sha256(repr(settings).encode())
        if self.preprocess.grey_range:
            digest.update(repr(self.preprocess.grey_range).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()[:24], samples.images.content

    def save(self, folder: Path) -> dict[str, Any]:
        self.backbone.save(folder / "backbone")
        return {
            "preprocessing": asdict(self.preprocess),
            "mirror": self.mirror,
            "inner_features": "inner" in self.blocks,
            "as_first_released": self.backbone.as_first_released,
        }

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        if not (weights := folder / "backbone").is_dir():
            raise FileNotFoundError(f"{weights} is missing")
        backbone = open_backbone(weights, as_first_released=description["as_first_released"])
        if description["inner_features"]:
            backbone.add_inner_features()
        preprocess = TypeAdapter(Preprocessing).validate_python(description["preprocessing"])
        return cls(backbone, preprocess, mirror=description["mirror"])

    def portable(self) -> Portable:
        size = self.preprocess.size
        return Portable(
            "images",
            nn.Sequential(_ChannelsFirst(), self),
            lambda count: torch.randint(256, (count, size, size, 3), dtype=torch.uint8),
            {"preprocessing": asdict(self.preprocess)},
        )

    def _through(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        images = (pixels - self.mean) / self.std
        if self.mirror and not self.training:
            return (backbone(images) + backbone(images.flip(3))) / 2
        return backbone(images)

    @cached_property
    def _int8_backbone(self) -> Backbone:
        # On flat backgrounds, the first block alone makes four fifths of DINOv2's rounding error.
        first = map(self.backbone.network.get_submodule, self.backbone.blocks()[:1])
        return int8.in_int8(self.backbone, exact=first).eval()


class _ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2).float()
