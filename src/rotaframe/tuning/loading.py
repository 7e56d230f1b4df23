"""Streaming batches of pixels from disk, or of tokens."""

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
from rotaframe.data.kinds.tokens import Tokenising
from rotaframe.data.samples import Samples
from rotaframe.methods.batch import Batch
from rotaframe.tuning.augmentation import AUGMENTATIONS, flip
from rotaframe.tuning.sampling import Draw

_MOST_PIXELS_TO_KEEP = 2**26


@dataclass(frozen=True)
class BatchMaker:
    """Makes the batch for a draw. The same draw gives the same batch in any process."""

    samples: Samples
    preprocessing: Preprocessing | Tokenising
    augmentation: str
    mirrors: bool = True
    """If not, the augmentation goes without its flip."""
    second_view: bool = False
    balanced_batch: bool = False
    _decoded: dict[int, Image.Image] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, draw: Draw) -> Batch:
        count, labels = 2 if self.second_view else 1, self.samples.labels
        balanced = [draw.balanced_rows] if self.balanced_batch else []
        if isinstance(how := self.preprocessing, Tokenising):
            # All are padded alike, so that a method can join them. Dropout makes two views differ.
            parts = [draw.rows] * count + balanced
            tokens = torch.from_numpy(how(self.samples.take(np.concatenate(parts))))
            inputs = list(tokens.split(list(map(len, parts))))
        else:
            with seeded(draw.seed):
                inputs = self._views(how, draw.rows, count)
                inputs += [self._views(how, rows, 1)[0] for rows in balanced]
        batch = Batch(inputs[0], torch.from_numpy(labels[draw.rows]), *inputs[1:count])
        if not balanced:
            return batch
        balanced_labels = torch.from_numpy(labels[draw.balanced_rows])
        return batch._replace(balanced_inputs=inputs[-1], balanced_labels=balanced_labels)

    def _views(self, preprocessing: Preprocessing, rows: np.ndarray, count: int) -> list[Tensor]:
        changes = AUGMENTATIONS[self.augmentation](preprocessing)
        changes = [change for change in changes if self.mirrors or change is not flip]
        views: list[list[Any]] = [[] for _ in range(count)]
        for row in rows:
            image = self._open(preprocessing, row)
            for view in views:
                view.append(reduce(lambda image, change: change(image), changes, image))
        return [torch.from_numpy(preprocessing.stack(view)) for view in views]

    def _open(self, preprocessing: Preprocessing, row: int) -> Image.Image:
        """Small files are kept decoded. A user's `Dataset` may give another image each time."""
        if (image := self._decoded.get(row)) is None:
            image = preprocessing.open(picture := self.samples.pictures[row])
            is_small = image.width * image.height * len(self.samples) <= _MOST_PIXELS_TO_KEEP
            # A worker process lasts one epoch, and would never meet the image again.
            if is_small and isinstance(picture, ImageFile) and get_worker_info() is None:
                self._decoded[row] = image
        return image
