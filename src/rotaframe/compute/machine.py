"""The device and the processes that a run uses."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import distributed, nn

from rotaframe.compute.precision import Precision
from rotaframe.compute.prefetch import CAN_FORK
from rotaframe.compute.threads import Item, Result, side_by_side
from rotaframe.errors import InputError

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Machine:
    """Under `torchrun`, every process has one."""

    device: torch.device
    process: int = 0
    processes: int = 1
    workers: int = 0
    """Processes that load batches ahead of the device."""
    precision: Precision = "fp32"

    @classmethod
    def find(cls, device: str = "auto", workers: int | None = None) -> Self:
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        if device == "auto":
            device = next(name for name, present in available.items() if present)
        if not available.get(device):
            raise InputError(f"--device {device} was asked for, but PyTorch finds no such device.")
        if workers is None:
            # On a CPU the model needs every core more than the decoders do.
            is_worthwhile = device != "cpu" and CAN_FORK
            workers = min(_MOST_WORKERS, (os.cpu_count() or 2) - 1) if is_worthwhile else 0
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls(torch.device(device), workers=workers)
        # Accelerate keeps one state a process, which a single process should be left to choose.
        from accelerate import PartialState

        state = PartialState(cpu=device == "cpu")
        own = torch.device("cpu") if device == "cpu" else state.device
        return cls(own, state.process_index, state.num_processes, workers)

    @property
    def is_main(self) -> bool:
        return self.process == 0

    def working_in(self, precision: Precision) -> Self:
        return replace(self, precision=precision)

    def autocast(self) -> AbstractContextManager[Any]:
        # torch keeps rounded weights until its outermost context ends, even one that is switched
        # off. Inside such a one, every step would see the weights of the first.
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.precision == "bf16", cache_enabled=False
        )

    def map(
        self, infer: Callable[[Item], Result], batches: Iterable[Item], *, are_many: bool
    ) -> Generator[Result, None, None]:
        """`infer` of each batch, in order. A CPU takes several at once, if there are many."""
        at_once = are_many and self.device.type == "cpu"
        yield from side_by_side(infer, batches) if at_once else map(infer, batches)

    def share(self, module: nn.Module) -> nn.Module:
        """`module` on the device, with its gradients averaged over the processes."""
        module = module.to(self.device)
        if self.processes == 1:
            return module
        # Pretrained models carry parts that no loss reaches, such as a mask token.
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def gather(self, value: Any) -> list[Any]:
        """Every process's `value`, in process order."""
        values = [value] * self.processes
        if self.processes > 1:
            distributed.all_gather_object(values, value)
        return values

    def agree(self, value: Any) -> Any:
        """The main process's `value`."""
        values = [value]
        if self.processes > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def agree_on_buffers(self, module: nn.Module) -> None:
        """Each process has its own running statistics, and the main one's are the model's."""
        for buffer in module.buffers() if self.processes > 1 else ():
            distributed.broadcast(buffer, src=0)

    def wait_for_everyone(self) -> None:
        if self.processes > 1:
            distributed.barrier()
