"""From a picture to the square of pixels that a backbone sees."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from rotaframe.data.kinds.depth import GreyRange
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.samples import Samples

# Pillow first averages blocks of a camera's photo, which is quicker and cannot be seen.
_PIXELS_OF_A_PHOTO, _REDUCING_GAP = 2**21, 3


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    crop_fraction: float | tuple[float, float] | None
    """The share of the shorter side that a centre crop keeps. A pair is the share of the width and
    of the height, stretched to a square. None stretches the whole image."""
    grey_range: GreyRange | None = None
    """Black and white in deep grey images. None goes by their format."""

    def __call__(self, samples: Samples) -> np.ndarray:
        # Decoded in full, or a JPEG would get another answer by its path than by its pixels.
        return self.stack([self.fit(each.open(None, self.grey_range)) for each in samples.pictures])

    def open(self, picture: Picture) -> Image.Image:
        """For augmenting: a large JPEG is decoded quickly, at no less than twice the size."""
        return picture.open(2 * self.size, self.grey_range)

    def fit(self, image: Image.Image) -> Image.Image:
        box = None
        if (kept := self.crop_fraction) is not None:
            if isinstance(kept, int | float):
                width = height = min(image.size) * kept
            else:
                width, height = image.width * kept[0], image.height * kept[1]
            left, top = (image.width - width) / 2, (image.height - height) / 2
            box = (left, top, left + width, top + height)
        resampling = Image.Resampling[self.interpolation.upper()]
        gap = _REDUCING_GAP if image.width * image.height > _PIXELS_OF_A_PHOTO else None
        return image.resize((self.size, self.size), resampling, box, reducing_gap=gap)

    def stack(self, images: list[Image.Image]) -> np.ndarray:
        """Fitted images as (B, 3, size, size) bytes, laid out channels-last."""
        return np.stack([np.asarray(image) for image in images]).transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class ChannelsLast:
    """The same pixels as (B, size, size, 3), which is how an export takes them."""

    preprocessing: Preprocessing

    def __call__(self, samples: Samples) -> np.ndarray:
        return self.preprocessing(samples).transpose(0, 2, 3, 1)
