"""From a picture to the square of pixels that a backbone sees."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from rotaframe.data.kinds.depth import GreyRange
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.samples import Samples


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    crop_fraction: float | tuple[float, float] | None
    """The share of the shorter side that a centre crop keeps. A pair is the share of the width and
    of the height, stretched to a square. None stretches the whole image."""
    grey_range: GreyRange | None = field(default=None, repr=False)
    """Black and white in deep grey images. None goes by their format. It is kept out of `repr`,
    which is in the key of cached features."""

    def __call__(self, samples: Samples) -> np.ndarray:
        return self.stack([self.fit(self.open(picture)) for picture in samples.pictures])

    def open(self, picture: Picture) -> Image.Image:
        # JPEG's reduced decoding is a box filter; twice the size leaves the real filter work to do.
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
        return image.resize(
            (self.size, self.size), Image.Resampling[self.interpolation.upper()], box
        )

    def stack(self, images: list[Image.Image]) -> np.ndarray:
        """Fitted images as (B, 3, size, size) bytes, laid out channels-last."""
        return np.stack([np.asarray(image) for image in images]).transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class ChannelsLast:
    """The same pixels as (B, size, size, 3), which is how an export takes them."""

    preprocessing: Preprocessing

    def __call__(self, samples: Samples) -> np.ndarray:
        return self.preprocessing(samples).transpose(0, 2, 3, 1)
