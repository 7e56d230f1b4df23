"""Loading batches ahead of the device that works on them."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch.utils.data import DataLoader

from rotaframe.errors import InputError, first_line

Job = TypeVar("Job")
Loaded = TypeVar("Loaded")

CAN_FORK = sys.platform == "linux"
"""Elsewhere a worker runs the user's script again, and must be sent its data as a pickle."""


def prefetch(load: Callable[[Job], Loaded], jobs: Sequence[Job], workers: int) -> Iterator[Loaded]:
    """`map(load, jobs)`, run ahead in worker processes if there are any."""
    if workers == 0 or len(jobs) < 2 * workers:
        return map(load, jobs)
    if not CAN_FORK:
        _check_sendable(load)
    loader = DataLoader(
        cast(Any, jobs),
        batch_size=None,
        collate_fn=cast(Any, load),
        num_workers=workers,
        multiprocessing_context="fork" if CAN_FORK else "spawn",
        generator=torch.Generator(),
        pin_memory=torch.cuda.is_available(),
    )
    return iter(loader)


def _check_sendable(load: object) -> None:
    try:
        pickle.dumps(load)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The data cannot be sent to worker processes ({first_line(error)}). Give --workers 0."
        ) from error
