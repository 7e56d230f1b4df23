"""From a picture to the square of pixels that a backbone sees."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rotaframe.data.kinds.pictures import Picture


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    crop_fraction: float | None
    """The share of the shorter side that a centre crop keeps. None stretches the whole image."""

    def open(self, picture: Picture) -> Image.Image:
        # JPEG's reduced decoding is a box filter; twice the size leaves the real filter work to do.
        return picture.open(least_side=2 * self.size)

    def fit(self, image: Image.Image) -> Image.Image:
        box = None
        if self.crop_fraction is not None:
            side = min(image.size) * self.crop_fraction
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side)
        return image.resize(
            (self.size, self.size), Image.Resampling[self.interpolation.upper()], box
        )

    def stack(self, images: list[Image.Image]) -> Tensor:
        """Fitted images as one (B, 3, size, size) tensor of bytes, laid out channels-last."""
        return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(
            0, 3, 1, 2
        )

    def pixels(self, pictures: list[Picture]) -> Tensor:
        return self.stack([self.fit(self.open(picture)) for picture in pictures])
