"""Working under torch's own defaults."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def default_torch_modes() -> Iterator[None]:
    """Gradients and float32 on the processor, whatever the caller has chosen for its own work."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    # Entering a device slows every call to torch, so it is done only if need be.
    device = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    try:
        with device, torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)
