"""What every feature extractor offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from rotaframe.errors import InputError, first_line
from rotaframe.models.copies import for_trial


@dataclass(frozen=True)
class Expects:
    """The input that a backbone was made for."""

    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    crop_fraction: float | tuple[float, float] | None = 1.0
    """The share of the shorter side that its own centre crop keeps. A pair is the share of the
    width and of the height, stretched to a square. None stretches the whole image."""
    size_step: int | None = 1
    """Other input sizes must be multiples of this. None if only `size` will do."""


def stretched(share: float) -> tuple[float, float] | None:
    """The `crop_fraction` of stretching an image to a square and keeping this share of a side."""
    return None if share == 1 else (share, share)


class BaseBackbone(nn.Module, ABC):
    """Maps a batch of images or of texts to (B, width) features."""

    pretrained: bool
    network: nn.Module

    @abstractmethod
    def feature_blocks(self, inputs: Tensor, /) -> dict[str, Tensor]:
        """Named (B, width) blocks of features: "last", then "inner" if they were added."""

    def forward(self, inputs: Tensor) -> Tensor:
        """The blocks of features, side by side."""
        return torch.cat(list(self.feature_blocks(inputs).values()), dim=1)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write safetensors and JSON, from which it can be opened again without a network."""

    @abstractmethod
    def describe(self) -> str:
        """Everything besides the weights that decides the features."""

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


class Backbone(BaseBackbone):
    """Maps normalised (B, 3, H, W) images to (B, width) features."""

    expects: Expects
    has_inner_features = False
    as_first_released = False
    """As it was given to `open_backbone`."""
    text_tower: tuple[str, str | None] | None = None
    """The source and revision of a model that can also read the names of classes."""

    def add_inner_features(self) -> None:
        """Add a block of features from an earlier layer, if this kind of network can."""

    def resize(self, size: int) -> None:
        """Prepare for images of this side. Most networks need nothing."""

    def size_near(self, wanted: float) -> int:
        """The nearest input size, or the backbone's own size if it turns out not to take that."""
        if (step := self.expects.size_step) is None:
            return self.expects.size
        size, trial = max(1, round(wanted / step)) * step, for_trial(self)
        try:
            trial.resize(size)
            block_widths(trial, size)
        except InputError:
            return self.expects.size
        return size


def block_widths(backbone: Backbone, size: int) -> dict[str, int]:
    """The width of each block of features, found by running one blank image of this size."""
    blank = torch.zeros(1, 3, size, size, device=next(backbone.parameters()).device)
    try:
        with torch.no_grad():
            blocks = for_trial(backbone).feature_blocks(blank)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        if size == backbone.expects.size:
            fault = f"The backbone does not run on images alone ({first_line(error)})."
            raise InputError(f"{fault} Choose another.") from error
        raise InputError(
            f"The backbone cannot take {size} px images ({first_line(error)}). "
            f"Try --image-size {backbone.expects.size}."
        ) from error
    return {name: block.shape[1] for name, block in blocks.items()}
