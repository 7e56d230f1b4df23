"""Loading batches ahead of the device that works on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

Job = TypeVar("Job")
Loaded = TypeVar("Loaded")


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
