"""Keeping linear algebra exact under autocast, and away from a device that lacks it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")


def precise(tensor: Tensor) -> Tensor:
    """`tensor` in at least single precision."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the tensor's device. The meta device has none."""
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


def in_full_precision(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Run a function of tensors in at least single precision, whatever autocast says."""

    @wraps(function)
    def exact(*given: Arguments.args, **named: Arguments.kwargs) -> Tensor:
        with without_autocast(_first_tensor(given, named)):
            return _call_converted(function, precise, given, named)

    return exact


def on_cpu_for_mps(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Run a function of MPS tensors on the CPU: torch 2.9 lacks QR and LU there, and doubles."""

    @wraps(function)
    def portable(*given: Arguments.args, **named: Arguments.kwargs) -> Tensor:
        if not (first := _first_tensor(given, named)).is_mps:
            return function(*given, **named)
        return _call_converted(function, Tensor.cpu, given, named).to(first.device)

    return portable


def _first_tensor(given: tuple[Any, ...], named: dict[str, Any]) -> Tensor:
    return next(value for value in (*given, *named.values()) if isinstance(value, Tensor))


def _call_converted(
    function: Callable[..., Tensor],
    convert: Callable[[Tensor], Tensor],
    given: tuple[Any, ...],
    named: dict[str, Any],
) -> Tensor:
    def converted(value: Any) -> Any:
        return convert(value) if isinstance(value, Tensor) else value

    return function(*map(converted, given), **{k: converted(v) for k, v in named.items()})
