"""Randomness that repeats, and that the caller does not notice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_CPU = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed the generators of the CPU and of `device` for a while, then restore the caller's."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng(
        [] if on_cpu else [device], device_type="cuda" if on_cpu else device.type
    ):
        torch.default_generator.manual_seed(seed)
        if not on_cpu:  # Of several GPUs, `torch.manual_seed` would seed all, and this the current.
            torch.get_device_module(device).manual_seed(seed)
        yield
