"""Finding out what a Hugging Face image processor does to an image."""

import math
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from rotaframe.models.backbone import Expects, stretched

# ConvNeXt's processor crops below this size, and stretches from it on.
_LEAST_STRETCHED_SIZE = 384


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

    Each family has colour settings of its own, so the processor is shown three plain images. Black
    comes out as −mean / std and white as (1 − mean) / std, and red shows the order.
    """
    expects = declared_input(processor, config)
    black, white, red = (_colour_after(processor, name) for name in ("black", "white", "red"))
    is_bgr = bool(((red - black) / (white - black)).argmax() == 2)
    if is_bgr:
        black, white = black.flip(0), white.flip(0)
    measured = torch.stack([-black, torch.ones(3)]) / (white - black)
    # Declared numbers that are right are kept to the last digit: they are in the cache's key.
    if not torch.allclose(measured, measured.new_tensor([expects.mean, expects.std]), atol=1e-5):
        mean, std = (tuple(float(f"{value:.5g}") for value in row) for row in measured.tolist())
        expects = replace(expects, mean=mean, std=std)
    if not _keeps_proportions(processor, expects.size):
        assert isinstance(expects.crop_fraction, float)
        expects = replace(expects, crop_fraction=stretched(expects.crop_fraction))
    return expects, is_bgr


def _side(size: Any) -> int:
    return size.get("shortest_edge") or size.get("height")


def _keeps_proportions(processor: Any, size: int) -> bool:
    if getattr(processor, "crop_pct", None):
        return size < _LEAST_STRETCHED_SIZE
    return bool(processor.size and processor.size.get("shortest_edge"))


def _colour_after(processor: Any, colour: str) -> Tensor:
    """The three numbers that the processor makes of a colour."""
    image = Image.new("RGB", (64, 64), colour)
    pixels = processor(images=image, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 3:  # Flattened patches, with the channels innermost.
        return pixels[0, 0, :3]
    return pixels.flatten(0, -4)[0, :, pixels.shape[-2] // 2, pixels.shape[-1] // 2]
