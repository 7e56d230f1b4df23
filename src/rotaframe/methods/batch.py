"""What a learner is given in one step."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    second_view: Tensor | None = None
    """The same images, augmented again."""
    balanced_inputs: Tensor | None = None
    """Other images, drawn evenly from the classes."""
    balanced_labels: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        # A copy to MPS that does not block can read memory that has been freed by then.
        ahead = device.type == "cuda"
        parts: list[Any] = [p if p is None else p.to(device, non_blocking=ahead) for p in self]
        return Batch(*parts)
