"""Keeping linear algebra exact under autocast, and away from a device that lacks it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Tensor])
"""Its tensors are given by position."""


def precise(tensor: Tensor) -> Tensor:
    """`tensor` in at least single precision."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the tensor's device. The meta device has none."""
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


def in_full_precision(function: Function) -> Function:
    """Run a function of tensors in at least single precision, whatever autocast says."""

    @wraps(function)
    def exact(*given: Any, **options: Any) -> Tensor:
        with without_autocast(next(each for each in given if isinstance(each, Tensor))):
            return function(*_converted(precise, given), **options)

    return cast(Function, exact)


def on_cpu_for_mps(function: Function) -> Function:
    """Run a function of MPS tensors on the CPU: torch 2.9 lacks QR and LU there, and doubles."""

    @wraps(function)
    def portable(*given: Any, **options: Any) -> Tensor:
        if not given[0].is_mps:
            return function(*given, **options)
        return function(*_converted(Tensor.cpu, given), **options).to(given[0].device)

    return cast(Function, portable)


def _converted(convert: Callable[[Tensor], Tensor], values: tuple[Any, ...]) -> list[Any]:
    return [convert(each) if isinstance(each, Tensor) else each for each in values]
