"""Which precisions a device has in hardware. Emulated, they are slower than single precision."""

from typing import Literal

import torch

from rotaframe.compute import int8

Precision = Literal["fp32", "bf16", "int8"]
"""int8 is for a frozen backbone's wide linear layers. All around them is in single precision."""


def cpu_has_bf16() -> bool:
    # torch's check is not public.
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def native_precisions(device: torch.device) -> frozenset[Precision]:
    on_cuda, on_cpu = device.type == "cuda", device.type == "cpu"
    has: dict[Precision, bool] = {
        "fp32": True,
        "bf16": (on_cuda and torch.cuda.is_bf16_supported(including_emulation=False))
        or (on_cpu and cpu_has_bf16()),
        "int8": on_cpu and int8.is_available(),
    }
    return frozenset(name for name, present in has.items() if present)
