"""The state of a training loop, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically

History = list[dict[str, Any]]
"""A row of figures for each epoch."""


@dataclass
class Position:
    """How far training has come. With the seed, this fixes everything random that follows."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    epoch_loss: float = 0.0
    """The sum over the current epoch's steps."""
    history: History = field(default_factory=list)
    processes: int = 1
    finished: bool = False
    start_accuracy: float | None = None
    """On validation data, before the first step."""


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    tensors: dict[str, Tensor]

    @classmethod
    def take(cls, position: Position, module: nn.Module, optimizer: Optimizer) -> "Checkpoint":
        tensors = {f"module/{name}": value for name, value in module.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{k}": v for k, v in state.items() if v is not None}
        # Copies, because safetensors takes neither shared nor strided tensors.
        return cls(position, {name: t.cpu().contiguous().clone() for name, t in tensors.items()})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "pt") as file:
                position = Position(**json.loads(file.metadata()["position"]))
                return cls(position, {name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({first_line(error)}). Delete it to train from the start."
            ) from error

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.tensors.values())

    def write(self, path: Path) -> None:
        with atomically(path) as partial:
            save_file(self.tensors, partial, {"position": json.dumps(asdict(self.position))})

    def restore(self, module: nn.Module, optimizer: Optimizer) -> None:
        weights: dict[str, Tensor] = {}
        states: dict[int, dict[str, Tensor]] = {}
        for name, tensor in self.tensors.items():
            owner, _, key = name.partition("/")
            if owner == "module":
                weights[key] = tensor
            else:
                index, _, key = key.partition("/")
                states.setdefault(int(index), {})[key] = tensor
        try:
            module.load_state_dict(weights)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
        except (RuntimeError, ValueError) as error:
            raise InputError(
                "The checkpoint does not fit this run's backbone and settings. Were they changed?"
            ) from error
