"""Grey images of more than 8 bits, whose scale comes from their format and never their pixels."""

import warnings
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin

_WHITE_IS_ZERO = 0
_SIGNED = 2
# Resizing a float image overshoots its range at sharp edges.
_OVERSHOOT = 0.25
_TIFF_AND_PGM_STARTS = (b"II", b"MM", b"P2", b"P5", b"Pf")


@dataclass(frozen=True)
class Depth:
    top: int
    """The sample that stands for white, or for black if `is_inverted`."""
    is_inverted: bool = False

    def to_8_bits(self, image: Image.Image) -> Image.Image:
        """Pillow's own conversion clips at 255, which turns most 16-bit images white."""
        samples = np.asarray(image)
        low, high = float(samples.min()), float(samples.max())
        slack = _OVERSHOOT if image.mode == "F" else 0
        if not -slack * self.top <= low <= high <= (1 + slack) * self.top:
            raise ValueError(
                f"pixel values run from {low:g} to {high:g}, where its format has 0 to {self.top}; "
                "rescale all the images alike"
            )
        if image.mode == "I" and 0 < high <= 255:
            warnings.warn(
                "An image of wide integers stays below 256, so it is read as almost black. "
                "If its white is 255, save it in 8 bits.",
                stacklevel=1,
            )
        levels = np.rint(samples.astype(np.float32) * (255 / self.top)).clip(0, 255)
        grey = Image.fromarray((255 - levels if self.is_inverted else levels).astype(np.uint8))
        if (clear := image.info.get("transparency")) is not None:
            grey.putalpha(Image.fromarray(samples != clear))
        return grey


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


def is_scaled_by_header(file: BinaryIO) -> bool:
    """Whether this is a deep grey TIFF or PGM, other than a TIFF of plain unsigned 16 bits."""
    file.seek(0)
    if file.read(2) not in _TIFF_AND_PGM_STARTS:
        return False
    try:
        with Image.open(file, formats=["TIFF", "PPM"]) as image:
            return image.mode == "I" or grey_depth(image) not in (None, Depth(2**16 - 1))
    except Exception:  # Decoding will name the damage.
        return False
