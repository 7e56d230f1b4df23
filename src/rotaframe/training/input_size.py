"""Choosing how large, and how much of each image, a backbone sees."""

import math

import numpy as np

from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.manifest import Manifest
from rotaframe.errors import InputError
from rotaframe.models.backbone import Backbone

# What two CPU cores can put through a small vision transformer, in single precision.
_CPU_PIXELS_PER_SECOND = 5300 * 224**2 / 600
USUAL_SECONDS = 600
USUAL_EPOCHS = 3
_LEAST_FROZEN_SIZE = 112
_LEAST_TUNED_SIZE = 84
_USUAL_SIZE = 224


def choose_preprocessing(
    backbone: Backbone,
    images: Manifest,
    *,
    size: int | None,
    frozen: bool,
    on_cpu: bool,
    seconds: float = math.inf,
) -> Preprocessing:
    """The backbone's own preprocessing, at a size that suits the images and the device.

    Its centre crop is meant for photographs. Images smaller than its input are usually cropped to
    their subject already, so they are stretched whole instead. On a CPU the size is one at which
    the frozen pass, or `USUAL_EPOCHS` of tuning, take about `seconds`: by default ten minutes.
    """
    expects = backbone.expects
    sides = np.asarray(images.sides)
    step = expects.size_step
    if size is None:
        typical_side = float(np.median(np.sqrt(sides.prod(1))))
        pixels = _CPU_PIXELS_PER_SECOND * (USUAL_SECONDS if math.isinf(seconds) else seconds)
        affordable = math.sqrt(pixels / len(images))
        wanted = _ideal_size(backbone, typical_side, affordable, frozen=frozen, on_cpu=on_cpu)
        size = backbone.size_near(wanted)
    elif step is None and size != expects.size:
        raise InputError(f"This backbone takes only {expects.size} px images, not {size}.")
    are_photographs = np.median(sides.min(1)) >= min(expects.size, _USUAL_SIZE)
    crop_fraction = expects.crop_fraction if are_photographs else None
    return Preprocessing(size, expects.mean, expects.std, expects.interpolation, crop_fraction)


def _ideal_size(
    backbone: Backbone, side: float, affordable: float, *, frozen: bool, on_cpu: bool
) -> float:
    native = backbone.expects.size
    if not backbone.pretrained:
        return min(max(side, 8), native)
    if not on_cpu:
        return native
    # Even 32 px images gain from being enlarged towards the size that the weights were trained at.
    if frozen:
        return min(max(affordable, _LEAST_FROZEN_SIZE), native, _USUAL_SIZE)
    # Tuning passes over each image several times, forwards and backwards.
    return min(max(affordable / 3, _LEAST_TUNED_SIZE), native, _USUAL_SIZE)
