"""Finding out what a Hugging Face image processor does to an image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rotaframe.models.backbone import Expects, stretched

# ConvNeXt's processor crops below this size, and stretches from it on.
_LEAST_STRETCHED_SIZE = 384
_WIDTH, _HEIGHT = 384, 256
# Processors round their crops to whole pixels, and levels to whole numbers.
_CROP_TOLERANCE = 0.025


def declared_input(processor: Any, config: Any) -> Expects:
    """What the processor's commonest settings say, with every resizing taken for a centre crop."""
    patch = getattr(config, "patch_size", None)
    if patches := getattr(processor, "max_num_patches", None):
        size = math.isqrt(patches) * processor.patch_size
    else:
        size = _side(processor.size)
    crop_fraction = 1.0
    if getattr(processor, "do_center_crop", False):
        crop_fraction = min(_side(processor.crop_size) / size, 1.0)
        size = _side(processor.crop_size)
    elif getattr(processor, "crop_pct", None) and size < _LEAST_STRETCHED_SIZE:
        crop_fraction = processor.crop_pct
    normalises = getattr(processor, "do_normalize", False)
    return Expects(
        size=size,
        mean=tuple(processor.image_mean) if normalises else (0.0, 0.0, 0.0),
        std=tuple(processor.image_std) if normalises else (1.0, 1.0, 1.0),
        interpolation=Image.Resampling(processor.resample).name.lower(),
        crop_fraction=crop_fraction,
        size_step=patch if isinstance(patch, int) and patch >= 8 else 32,
    )


def measured_input(processor: Any, config: Any) -> tuple[Expects, bool]:
    """What the processor really does, and whether it puts the channels in BGR order.

    Each family has settings of its own, so the processor is shown a few images instead. Black comes
    out as −mean / std and white as (1 − mean) / std. Red shows the order, and two ramps the crop.
    Declared numbers that prove right are kept to the last digit: they are in the cache's key.
    """
    expects = declared_input(processor, config)
    plain = (Image.new("RGB", (_WIDTH, _HEIGHT), name) for name in ("black", "white", "red"))
    black, white, red = (_middle(_processed(processor, image)) for image in plain)
    ramps = (_processed(processor, _ramps()) - black[:, None, None]) / (white - black)[
        :, None, None
    ]
    is_bgr = bool(((red - black) / (white - black)).argmax() == 2)
    if is_bgr:
        black, white, ramps = black.flip(0), white.flip(0), ramps.flip(0)
    measured = torch.stack([-black, torch.ones(3)]) / (white - black)
    if not torch.allclose(measured, measured.new_tensor([expects.mean, expects.std]), atol=1e-5):
        mean, std = (tuple(float(f"{value:.5g}") for value in row) for row in measured.tolist())
        expects = replace(expects, mean=mean, std=std)
    assert isinstance(expects.crop_fraction, int | float)
    return replace(expects, crop_fraction=_crop_of(ramps, expects.crop_fraction)), is_bgr


def _side(size: Any) -> int:
    return size.get("shortest_edge") or size.get("height")


def _ramps() -> Image.Image:
    """Red rises from left to right, and green from top to bottom."""
    across, down = np.meshgrid(*((np.arange(n) + 0.5) / n for n in (_WIDTH, _HEIGHT)))
    return Image.fromarray(np.rint(255 * np.dstack([across, down, 0 * down])).astype(np.uint8))


def _processed(processor: Any, image: Image.Image) -> Tensor:
    """The (3, H, W) pixels of the image, or of its first tile."""
    pixels = processor(images=image, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 3:  # NaFlex's flattened patches, of which one pixel is taken.
        return pixels[0, 0, :3, None, None]
    return pixels.reshape(-1, *pixels.shape[-3:])[0]


def _middle(pixels: Tensor) -> Tensor:
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]


def _crop_of(ramps: Tensor, declared: float) -> float | tuple[float, float] | None:
    """The `crop_fraction` that leaves this much of the ramps."""
    if ramps.shape[1] == 1:  # NaFlex keeps the whole image.
        return None
    width = _rise(ramps[0, ramps.shape[1] // 2])
    height = _rise(ramps[1, :, ramps.shape[2] // 2])
    share = declared if abs(height - declared) < _CROP_TOLERANCE else min(round(height, 3), 1.0)
    is_square = abs(width * _WIDTH / _HEIGHT - height) < 2 * _CROP_TOLERANCE
    # Padding to a square keeps the whole image, and stretching it comes nearest to that.
    return share if is_square and height < 1 + _CROP_TOLERANCE else stretched(share)


def _rise(levels: Tensor) -> float:
    """How far a ramp rises from edge to edge, judged by its middle half."""
    places = (np.arange(len(levels)) + 0.5) / len(levels)
    middle = abs(places - 0.5) < 0.25
    return float(np.polyfit(places[middle], levels.numpy()[middle], 1)[0])
