"""Grey images of more than 8 bits: scaled by their data set or their format, never one by one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin

from rotaframe.console import warn

GreyRange = tuple[float, float]
"""The samples that stand for black and for white."""
OWN_RANGE: GreyRange = (0.0, 0.0)
"""Asks for an image's own darkest and brightest samples, to check it or to show it."""

_WHITE_IS_ZERO = 0
_SIGNED = 2
# Resizing a float image overshoots its range at sharp edges.
OVERSHOOT = 0.25
_LEAST_SHARE_OF_A_RANGE = 0.25
_USUAL_TOPS = (255, 65535)
# An outlier that would stretch a range this many times over is clipped.
_MOST_STRETCH = 8
_OUTLYING_IMAGES = 0.05


class Levels(NamedTuple):
    """The darkest and brightest samples of one or more images, and the top of their format."""

    low: float
    high: float
    top: float

    def fit_within(self, white: float) -> bool:
        slack = OVERSHOOT if self.top == 1 else 0
        return -slack * white <= self.low and self.high <= (1 + slack) * white

    def fill(self, white: float) -> bool:
        return self.fit_within(white) and self.high - self.low > _LEAST_SHARE_OF_A_RANGE * white


def choose_grey_range(levels: np.ndarray) -> GreyRange | None:
    """One range for images with these (N, 3) `Levels`. None leaves each to its format."""
    deep = levels[~np.isnan(levels[:, 0])]
    if len(tops := np.unique(deep[:, 2])) != 1:
        return None
    lows, highs = np.sort(deep[:, :2], axis=0).T
    odd = math.ceil(_OUTLYING_IMAGES * len(deep)) if len(deep) > 4 else 0
    ends = _unstretched((lows[0], highs[-1]), (lows[odd], highs[-1 - odd]))
    whole = Levels(*ends, float(tops[0]))
    if whole.fill(whole.top) or whole.low == whole.high:
        return None
    usual = ((0.0, float(white)) for white in _USUAL_TOPS if whole.fill(white))
    return next(usual, (whole.low, whole.high))


@dataclass(frozen=True)
class Depth:
    top: int
    """The sample that stands for white, or for black if `is_inverted`."""
    is_inverted: bool = False

    def to_8_bits(self, image: Image.Image, grey_range: GreyRange | None) -> Image.Image:
        """Pillow's own conversion clips at 255, which turns most 16-bit images white."""
        samples = np.asarray(image)
        if not np.isfinite(samples).all():
            raise ValueError("some pixel values are not finite")
        found = Levels(*_without_hot_pixels(samples), self.top)
        if grey_range == OWN_RANGE:
            grey_range = (found.low, found.high if found.high > found.low else found.low + 1)
        black, white = grey_range or (0, self._white_for(found, image.mode))
        levels = np.rint((samples.astype(np.float32) - black) * (255 / (white - black)))
        if grey_range and ((levels < 0) | (levels > 255)).mean() > 0.5:
            warn(f"Most of an image lies outside {black:g} to {white:g}, the range in training.")
        levels = levels.clip(0, 255)
        grey = Image.fromarray((255 - levels if self.is_inverted else levels).astype(np.uint8))
        if (clear := image.info.get("transparency")) is not None:
            grey.putalpha(Image.fromarray(samples != clear))
        grey.info["levels"] = found
        return grey

    def _white_for(self, found: Levels, mode: str) -> int:
        """For a model that has no range of its own."""
        is_brightness = mode == "F" and found.low >= -OVERSHOOT * found.high
        whites = (self.top, *_USUAL_TOPS) if is_brightness else (self.top,)
        if (white := next(filter(found.fit_within, whites), None)) is None:
            raise ValueError(
                f"pixel values run from {found.low:g} to {found.high:g}, where its format has 0 "
                f"to {self.top}; rescale all the images alike"
            )
        if white != self.top:
            warn(f"An image of floats goes beyond 1, so {white} is taken for its white.")
        elif mode == "I" and 0 < found.high <= 255:
            warn(
                "An image of wide integers stays below 256, so it is read as almost black. "
                "If its white is 255, save it in 8 bits."
            )
        return white


def grey_depth(image: Image.Image) -> Depth | None:
    """Floats run to 1, and integers to the top of their bits, 16 at most. None if not deep."""
    if not (image.mode.startswith("I") or image.mode == "F"):
        return None
    # Pillow stretches a PGM's own maximum to 16 bits, but leaves a deep TIFF's samples as stored.
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    bits -= tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == _SIGNED
    return Depth(
        top=1 if image.mode == "F" else 2 ** min(bits, 16) - 1,
        is_inverted=tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO,
    )


def _without_hot_pixels(samples: np.ndarray) -> GreyRange:
    """The image's range. A faulty pixel, row or column stands out from its diagonal neighbours."""
    ends, pairs = (samples.min(), samples.max()), (samples[1:, 1:], samples[:-1, :-1])
    if not pairs[0].size:
        return _unstretched(ends, ends)
    return _unstretched(ends, (np.maximum(*pairs).min(), np.minimum(*pairs).max()))


def _unstretched(ends: GreyRange, usual: GreyRange) -> GreyRange:
    """The `ends` of a range, but the `usual` one in place of each that lies far beyond it."""
    low, high, usual_low, usual_high = map(float, (*ends, *usual))
    if (reach := _MOST_STRETCH * (usual_high - usual_low)) <= 0:
        return low, high
    return (
        low if usual_low - low < reach else usual_low,
        high if high - usual_high < reach else usual_high,
    )
