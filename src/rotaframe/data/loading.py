"""Streaming batches of pixels from disk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from rotaframe.data.augmentation import AUGMENTATIONS
from rotaframe.data.manifest import Manifest
from rotaframe.data.pictures import ImageFile
from rotaframe.data.preprocessing import Preprocessing
from rotaframe.data.sampling import Draw

Job = TypeVar("Job")
Loaded = TypeVar("Loaded")

_MOST_PIXELS_TO_KEEP = 2**26


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    second_view: Tensor | None = None
    """The same images, augmented again."""
    balanced_inputs: Tensor | None = None
    """Other images, drawn evenly from the classes."""
    balanced_labels: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        parts: list[Any] = [p if p is None else p.to(device, non_blocking=True) for p in self]
        return Batch(*parts)


@dataclass(frozen=True)
class BatchMaker:
    """Makes the batch for a draw. The same draw gives the same batch in any process."""

    manifest: Manifest
    preprocessing: Preprocessing
    augmentation: str
    second_view: bool = False
    balanced_batch: bool = False
    _decoded: dict[int, Image.Image] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, draw: Draw) -> Batch:
        with seeded(draw.seed):
            views = self._views(draw.rows, 2 if self.second_view else 1)
            batch = Batch(views[0], torch.from_numpy(self.manifest.labels[draw.rows]), *views[1:])
            if not self.balanced_batch:
                return batch
            return batch._replace(
                balanced_inputs=self._views(draw.balanced_rows, 1)[0],
                balanced_labels=torch.from_numpy(self.manifest.labels[draw.balanced_rows]),
            )

    def _views(self, rows: np.ndarray, count: int) -> list[Tensor]:
        changes = AUGMENTATIONS[self.augmentation](self.preprocessing)
        views: list[list[Any]] = [[] for _ in range(count)]
        for row in rows:
            image = self._open(row)
            for view in views:
                view.append(reduce(lambda image, change: change(image), changes, image))
        return [self.preprocessing.stack(view) for view in views]

    def _open(self, row: int) -> Image.Image:
        """Small files are kept decoded. A user's `Dataset` may give another image each time."""
        if (image := self._decoded.get(row)) is None:
            image = self.preprocessing.open(picture := self.manifest.pictures[row])
            is_small = image.width * image.height * len(self.manifest) <= _MOST_PIXELS_TO_KEEP
            # A worker process lasts one epoch, and would never meet the image again.
            if is_small and isinstance(picture, ImageFile) and get_worker_info() is None:
                self._decoded[row] = image
        return image


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a while, and leave the caller's stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def prefetch(load: Callable[[Job], Loaded], jobs: Sequence[Job], workers: int) -> Iterator[Loaded]:
    """`map(load, jobs)`, run ahead in worker processes if there are any."""
    if workers == 0 or len(jobs) < 2 * workers:
        return map(load, jobs)
    loader = DataLoader(
        _Jobs(load, jobs),
        batch_size=None,
        num_workers=workers,
        generator=torch.Generator(),
        pin_memory=torch.cuda.is_available(),
    )
    return iter(loader)


@dataclass
class _Jobs(Dataset):
    load: Callable[[Any], Any]
    jobs: Sequence[Any]

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.jobs[index])
