"""The device and the processes that a run uses."""

import copy
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast_object_list, gather_object
from torch import nn

from rotaframe.compute.allocator import keeping_freed_memory
from rotaframe.compute.threads import Item, Result, side_by_side
from rotaframe.errors import InputError

_MOST_WORKERS = 8


def cpu_has_bf16() -> bool:
    """In hardware: emulated, it is slower than single precision. torch's check is not public."""
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


class Machine:
    """A thin layer over Accelerate. Under `torchrun`, every process makes one."""

    def __init__(self, device: str = "auto", precision: str = "auto") -> None:
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        if device == "auto":
            device = next(name for name, present in available.items() if present)
        if not available.get(device):
            raise InputError(f"--device {device} was asked for, but PyTorch finds no such device.")
        # Pretrained models carry parts that no loss reaches, such as a mask token.
        sharing = DistributedDataParallelKwargs(find_unused_parameters=True)
        self.accelerator = Accelerator(cpu=device == "cpu", kwargs_handlers=[sharing])
        self.device = torch.device("cpu") if device == "cpu" else self.accelerator.device
        self.process: int = self.accelerator.process_index
        self.processes: int = self.accelerator.num_processes
        if precision == "auto":
            native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bf16" if native else "fp32"
        # Int8 is a property of a frozen encoder. All around it is in single precision.
        self.precision = "fp32" if precision == "int8" else precision
        # On a CPU the model needs every core more than the decoders do.
        self.workers = 0 if device == "cpu" else min(_MOST_WORKERS, (os.cpu_count() or 2) - 1)

    @property
    def is_main(self) -> bool:
        return self.process == 0

    def preferring_bf16(self) -> Self:
        """A copy that works in bf16 on a CPU too, if the processor has it."""
        machine = copy.copy(self)
        if self.device.type == "cpu" and cpu_has_bf16():
            machine.precision = "bf16"
        return machine

    def autocast(self) -> AbstractContextManager[Any]:
        # Accelerate's own setting is fixed once per process, and one program may make many runs.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def map(
        self, infer: Callable[[Item], Result], batches: Iterable[Item], *, are_many: bool
    ) -> Generator[Result, None, None]:
        """`infer` of each batch, in order. A CPU takes several at once, if there are many."""
        at_once = are_many and self.device.type == "cpu"
        with keeping_freed_memory():
            yield from side_by_side(infer, batches) if at_once else map(infer, batches)

    def share(self, module: nn.Module) -> nn.Module:
        """`module` on the device, with its gradients averaged over the processes."""
        module = module.to(self.device)
        return module if self.processes == 1 else self.accelerator.prepare_model(module)

    def stop_sharing(self) -> None:
        # It collects garbage, which takes longer than a small run does.
        if self.processes > 1:
            self.accelerator.free_memory()

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`, in process order."""
        return gather_object([value])

    def agree(self, value: Any) -> Any:
        """The main process's `value`."""
        return value if self.processes == 1 else broadcast_object_list([value])[0]
