"""Computing a module's weight once for a whole evaluation."""

from collections.abc import Callable, Hashable
from itertools import chain

import torch
from torch import Tensor, nn

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Memo:
    """Keeps a tensor derived from a module for as long as the module's state stays the same.

    Nothing is kept in training mode or where a gradient could be asked for. A copy starts empty.
    """

    def __init__(self) -> None:
        self._kept: tuple[Hashable, Tensor] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, module: nn.Module, compute: Callable[[], Tensor]) -> Tensor:
        if not self.applies(module):
            self._kept = None
            return compute()
        if self._kept is None or self._kept[0] != _fingerprint(module):
            value = compute()
            self._kept = _fingerprint(module), value
        return self._kept[1]

    @staticmethod
    def applies(module: nn.Module) -> bool:
        if module.training or torch.compiler.is_compiling():
            return False
        return not (torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()))


def _fingerprint(module: nn.Module) -> Hashable:
    # Version counters miss writes through `.data`, as weight averaging makes; a checksum does not.
    return torch.is_inference_mode_enabled(), tuple(
        (
            tensor.device,
            tensor.dtype,
            0 if tensor.is_inference() else tensor._version,
            int(tensor.detach().view(_INTEGER_OF_SIZE[tensor.element_size()]).sum()),
        )
        for tensor in chain(module.parameters(), module.buffers())
    )
