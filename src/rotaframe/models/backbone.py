"""What every feature extractor offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn


@dataclass(frozen=True)
class Expects:
    """The input that a backbone was made for."""

    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    """The share of the shorter side that its own centre crop keeps."""
    size_step: int | None = 1
    """Other input sizes must be multiples of this. None if only `size` will do."""


class Backbone(nn.Module, ABC):
    """Maps normalised (B, 3, H, W) images to (B, width) features."""

    expects: Expects
    pretrained: bool
    network: nn.Module
    has_inner_features = False

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write safetensors and JSON, from which `open_backbone(folder)` needs no network."""

    @abstractmethod
    def describe(self) -> str:
        """Everything besides the weights that decides the features."""

    def add_inner_features(self) -> None:
        """Widen the features with those of an earlier block, if this kind of network can."""

    def without_inner(self, features: Tensor) -> Tensor:
        """The columns of (N, width) features that the last block gave. They come first."""
        return features.chunk(2, dim=1)[0] if self.has_inner_features else features

    def resize(self, size: int) -> None:
        """Prepare for images of this side. Most networks need nothing."""

    def blocks(self) -> list[str]:
        """The names within `network` of its repeated blocks, in order."""
        stacks = (nn.Sequential, nn.ModuleList)
        found: list[str] = []
        for name, module in self.network.named_modules():
            inside_block = any(name.startswith(f"{block}.") for block in found)
            if inside_block or not isinstance(module, stacks):
                continue
            for child_name, child in module.named_children():
                parts = list(child.children())
                # A stage is a stack of blocks, or a thin wrapper around such a stack.
                is_stage = isinstance(child, stacks) or "Stage" in type(child).__name__
                if parts and not is_stage:
                    found.append(f"{name}.{child_name}".lstrip("."))
        return found
