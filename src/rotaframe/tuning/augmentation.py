"""Random changes to training images. Every image gets its own draw, from torch's generator."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from PIL import Image

from rotaframe.data.kinds.preprocessing import Preprocessing

Change = Callable[[Image.Image], Image.Image]

_LARGEST_SIZE_TO_SHIFT = 64


def _v2() -> ModuleType:
    """torchvision's transforms. They take two seconds to import, which a frozen run is spared."""
    return import_module("torchvision.transforms.v2")


# torchvision has these three, but on a small image its dispatch outweighs the work.
def flip(image: Image.Image) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if torch.rand(1) < 0.5 else image


def _move_over_black(image: Image.Image, reach: int) -> Image.Image:
    top, left = _offsets(reach)
    return image.crop((left, top, left + image.width, top + image.height))


def _move_over_reflection(image: Image.Image, reach: int) -> Image.Image:
    pixels = np.asarray(image)
    for axis, offset in enumerate(_offsets(reach)):
        side = pixels.shape[axis]
        places = np.arange(offset, offset + side) % (2 * side)
        pixels = pixels.take(np.minimum(places, 2 * side - 1 - places), axis)
    return Image.fromarray(pixels)


def _offsets(reach: int) -> list[int]:
    return torch.randint(-reach, reach + 1, (2,)).tolist()


def _shift(preprocessing: Preprocessing) -> list[Change]:
    """The papers' pad-4 crop, scaled to the image size."""
    return [preprocessing.fit, partial(_move_over_black, reach=max(1, preprocessing.size // 8))]


def _crop(preprocessing: Preprocessing) -> list[Change]:
    if preprocessing.size <= _LARGEST_SIZE_TO_SHIFT:
        return [*_shift(preprocessing), flip]
    return [_v2().RandomResizedCrop(preprocessing.size, scale=(0.25, 1)), flip]


def _nudge(preprocessing: Preprocessing) -> list[Change]:
    """A smaller shift than the papers', with mirrored edges in place of black ones."""
    if (size := preprocessing.size) > _LARGEST_SIZE_TO_SHIFT:
        return _crop(preprocessing)
    return [preprocessing.fit, partial(_move_over_reflection, reach=max(1, size // 10)), flip]


def _cut_out(image: Image.Image) -> Image.Image:
    """Black out a square of half the side, centred anywhere, so that it may overhang the edge."""
    x, y = torch.randint(image.width, (2,)).tolist()
    reach = image.width // 4
    image = image.copy()
    image.paste(0, (x - reach, y - reach, x + reach, y + reach))
    return image


NEVER_MIRRORED = ("none", "shift")

AUGMENTATIONS: dict[str, Callable[[Preprocessing], list[Change]]] = {
    "none": lambda preprocessing: [preprocessing.fit],
    "flip": lambda preprocessing: [preprocessing.fit, flip],
    "shift": _shift,
    "nudge": _nudge,
    "crop": _crop,
    "jitter": lambda preprocessing: [*_crop(preprocessing), _v2().ColorJitter(0.4, 0.4, 0.4)],
    "autoaugment": lambda preprocessing: [
        *_crop(preprocessing),
        _v2().AutoAugment(_v2().AutoAugmentPolicy.CIFAR10, fill=128),
        _cut_out,
    ],
}
