"""Streaming batches of pixels from disk."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from rotaframe.compute.seeding import seeded
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.methods.batch import Batch
from rotaframe.tuning.augmentation import AUGMENTATIONS
from rotaframe.tuning.sampling import Draw

_MOST_PIXELS_TO_KEEP = 2**26


@dataclass(frozen=True)
class BatchMaker:
    """Makes the batch for a draw. The same draw gives the same batch in any process."""

    samples: Samples
    preprocessing: Preprocessing
    augmentation: str
    second_view: bool = False
    balanced_batch: bool = False
    _decoded: dict[int, Image.Image] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, draw: Draw) -> Batch:
        with seeded(draw.seed):
            views = self._views(draw.rows, 2 if self.second_view else 1)
            batch = Batch(views[0], torch.from_numpy(self.samples.labels[draw.rows]), *views[1:])
            if not self.balanced_batch:
                return batch
            return batch._replace(
                balanced_inputs=self._views(draw.balanced_rows, 1)[0],
                balanced_labels=torch.from_numpy(self.samples.labels[draw.balanced_rows]),
            )

    def _views(self, rows: np.ndarray, count: int) -> list[Tensor]:
        changes = AUGMENTATIONS[self.augmentation](self.preprocessing)
        views: list[list[Any]] = [[] for _ in range(count)]
        for row in rows:
            image = self._open(row)
            for view in views:
                view.append(reduce(lambda image, change: change(image), changes, image))
        return [torch.from_numpy(self.preprocessing.stack(view)) for view in views]

    def _open(self, row: int) -> Image.Image:
        """Small files are kept decoded. A user's `Dataset` may give another image each time."""
        if (image := self._decoded.get(row)) is None:
            image = self.preprocessing.open(picture := self.samples.pictures[row])
            is_small = image.width * image.height * len(self.samples) <= _MOST_PIXELS_TO_KEEP
            # A worker process lasts one epoch, and would never meet the image again.
            if is_small and isinstance(picture, ImageFile) and get_worker_info() is None:
                self._decoded[row] = image
        return image
