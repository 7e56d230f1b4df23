"""Images, through a backbone."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rotaframe.compute import int8
from rotaframe.compute.arrays import read_arrays, write_arrays
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.data.kinds.preprocessing import ChannelsLast, Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.encoders.backbones import BackboneEncoder, numbered
from rotaframe.encoders.encoder import Portable
from rotaframe.models.backbone import Backbone, BaseBackbone, block_widths
from rotaframe.models.catalog import open_backbone
from rotaframe.models.class_names import NameVectors
from rotaframe.models.copies import for_trial
from rotaframe.models.saved_dinov2 import SavedDinov2

# Raise this whenever decoding, resizing or pooling changes, so that cached features are not reused.
_FEATURES_VERSION = 1
_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23, "mps": 2**21}

VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "plain": lambda images: images,
    "half turn": lambda images: images.flip(2, 3),
    "mirror": lambda images: images.flip(3),
    "quarter turn": lambda images: images.flip(3).transpose(2, 3),
}
"""Of (B, 3, size, size) images, in the order to try them. Saved models hold these names."""
PLAIN, MIRRORED = ("plain",), ("plain", "mirror")


class ImageEncoder(BackboneEncoder):
    """Maps (B, 3, size, size) pixels from 0 to 255 to (B, width) features.

    Eval mode gives the mean of the features of an image's `views`, which are keys of `VIEWS`.
    """

    kind = "image"
    optional_blocks = ("inner",)
    backbone: Backbone
    preprocess: Preprocessing
    mean: Tensor
    std: Tensor
    title = "backbone"
    class_names: NameVectors | None = None

    def __init__(
        self, backbone: Backbone, preprocess: Preprocessing, views: Sequence[str] = PLAIN
    ) -> None:
        super().__init__()
        self.backbone, self.preprocess, self.views = backbone, preprocess, tuple(views)
        self.blocks = block_widths(backbone, preprocess.size)
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def of_copy(
        cls, backbone: Backbone, preprocess: Preprocessing, *, frozen: bool = False
    ) -> Self:
        """An encoder that leaves `backbone` as it is. A `frozen` one shares its weights."""
        backbone = for_trial(backbone) if frozen else copy.deepcopy(backbone)
        backbone.resize(preprocess.size)
        return cls(backbone, preprocess)

    def with_views(self, views: Sequence[str]) -> Self:
        """An encoder that shares this one's weights, rounded ones included."""
        other = copy.copy(self)
        vars(other).update(vars(self), views=tuple(views))
        vars(other).pop("cost", None)
        return other

    def names_of(self, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        if (names := self.class_names) is None or set(classes).isdisjoint(names.labels):
            return None
        return names.projection.numpy(), names.of_classes(tuple(classes)).numpy()

    def described(self) -> dict[str, Any]:
        return super().described() | {"image_size": self.preprocess.size}

    def batch_size(self, machine: Machine) -> int:
        pixels = _PIXELS_PER_BATCH[machine.device.type]
        if machine.precision == "int8":
            pixels //= 2  # Rounding makes more temporary tensors, which should stay in the cache.
        return min(512, max(1, pixels // self.preprocess.size**2))

    def cache_keys(self, samples: Samples) -> list[bytes]:
        assert samples.images is not None
        return list(map(bytes, samples.images.content))

    def cache_name(self, machine: Machine) -> str:
        return self._cache_name((_FEATURES_VERSION, asdict(self.preprocess), self.views), machine)

    def save(self, folder: Path) -> dict[str, Any]:
        self.backbone.save(folder / numbered("backbone", self.place))
        if names := self.class_names:
            file = folder / f"{numbered('class_names', self.place)}.safetensors"
            write_arrays(file, projection=names.projection.numpy(), vectors=names.vectors.numpy())
        return {
            "title": self.title,
            "place": self.place,
            "preprocessing": asdict(self.preprocess),
            "views": self.views,
            "inner_features": "inner" in self.blocks,
            "as_first_released": self.backbone.as_first_released,
            "named_classes": names and names.labels,
        }

    @classmethod
    @default_torch_modes()
    @seeded(0)  # Building a network draws weights, which should not move the caller's generator.
    def open(cls, folder: Path, description: dict[str, Any]) -> Self:
        place = int(description.get("place", 0))
        if not (weights := folder / numbered("backbone", place)).is_dir():
            raise FileNotFoundError(f"{weights} is missing")
        preprocess = TypeAdapter(Preprocessing).validate_python(description["preprocessing"])
        backbone = (
            SavedDinov2(weights, preprocess.size)
            if SavedDinov2.can_open(weights)
            else open_backbone(weights, as_first_released=description["as_first_released"])
        )
        if description["inner_features"]:
            backbone.add_inner_features()
        views = description.get("views") or (MIRRORED if description["mirror"] else PLAIN)
        if unknown := set(views) - set(VIEWS):
            raise ValueError(f"there is no view called {min(unknown)!r}")
        encoder = cls(backbone, preprocess, views)
        encoder.title, encoder.place = description.get("title", cls.title), place
        if labels := description.get("named_classes"):
            arrays = read_arrays(folder / f"{numbered('class_names', place)}.safetensors")
            tensors = {name: torch.tensor(array) for name, array in arrays.items()}
            encoder.class_names = NameVectors(labels=tuple(labels), **tensors)
        return encoder.checked()

    def portable(self) -> Portable:
        size = self.preprocess.size
        return Portable(
            numbered("images", self.place),
            nn.Sequential(_ChannelsFirst(), self),
            lambda generator, count: generator.integers(0, 256, (count, size, size, 3), np.uint8),
            {numbered("preprocessing", self.place): asdict(self.preprocess)},
            preprocess=ChannelsLast(self.preprocess),
        )

    def _through(self, backbone: BaseBackbone, inputs: Tensor) -> Tensor:
        images, views = (inputs - self.mean) / self.std, PLAIN if self.training else self.views
        first, *others = (backbone(VIEWS[view](images)) for view in views)
        return sum(others, first.float()) / len(views) if others else first

    def _exact_under_int8(self) -> list[nn.Module]:
        shape = (1, 3, self.preprocess.size, self.preprocess.size)
        noise = 255 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
        spoiled = int8.spoiled_layers(for_trial(self.backbone), (noise - self.mean) / self.std)
        return [*super()._exact_under_int8(), *map(self.backbone.get_submodule, spoiled)]


class _ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2).float()
