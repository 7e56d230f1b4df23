"""Stochastic OPT: turn a few coordinates at a time, then fold the rotation in and draw others."""

import copy
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from rotaframe.geometry.precision import precise
from rotaframe.nn.neurons import Neurons, SquareFactory


class SampledNeurons(Neurons):
    """V with a (p, p) rotation on p of its d coordinates, which change every `round_steps` steps.

    Steps are counted by a hook that all torch optimisers call, so a training loop needs no change.
    The coordinates depend on `seed` and the round alone, so all processes draw the same ones.
    """

    vectors: Tensor
    coordinates: Tensor
    keeps_momentum = False
    """Whether the optimiser's state outlives a round, though it belongs to other coordinates."""

    def __init__(
        self, neurons: Tensor, make_square: SquareFactory, size: int, round_steps: int, seed: int
    ) -> None:
        super().__init__()
        self.round_steps, self.seed, self.steps = round_steps, seed, 0
        self.register_buffer("vectors", neurons.clone())
        self.register_buffer("coordinates", torch.empty(size, dtype=torch.long))
        self.rotation = make_square((size,))
        self._draw_coordinates()
        _watched().add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _watched().add(self)

    def get_extra_state(self) -> Tensor:
        # Kept off the device, so that counting a step never waits for it.
        return torch.tensor([self.seed, self.steps])

    def set_extra_state(self, state: Tensor) -> None:
        self.seed, self.steps = state.tolist()

    def forward(self) -> Tensor:
        vectors = precise(self.vectors)
        turned = self.rotation(vectors[:, self.coordinates])
        return torch.index_copy(vectors, 1, self.coordinates, turned)

    def rotation_sizes(self) -> list[int]:
        return [len(self.coordinates)]

    @torch.no_grad()
    def assign(self, neurons: Tensor) -> None:
        self.vectors.copy_(neurons)
        self.rotation.reset()

    @torch.no_grad()
    def count_step(self, optimizer: Optimizer) -> None:
        self.steps += 1
        if self.steps % self.round_steps:
            return
        # In double precision, or each merge would add the map's own rounding to the neurons.
        rotation = copy.deepcopy(self.rotation).cpu().double()
        turned = rotation(self.vectors[:, self.coordinates].cpu().double())
        self.vectors[:, self.coordinates] = turned.to(self.vectors.dtype).to(self.vectors.device)
        self.rotation.reset()
        self._draw_coordinates()
        for parameter in () if self.keeps_momentum else self.rotation.parameters():
            optimizer.state.pop(parameter, None)

    def _draw_coordinates(self) -> None:
        round_seed = (self.seed + 1_000_003 * (self.steps // self.round_steps)) % 2**32
        generator = torch.Generator().manual_seed(round_seed)
        order = torch.randperm(self.vectors.shape[1], generator=generator)
        self.coordinates.copy_(order[: len(self.coordinates)])


@cache
def _watched() -> WeakSet[SampledNeurons]:
    """The live sampled layers. The hook is installed when the first one is made."""
    layers: WeakSet[SampledNeurons] = WeakSet()

    def after_step(optimizer: Optimizer, *_: object) -> None:
        # A wrapper, such as Accelerate's, is skipped:
        # the optimiser inside it reports the same step.
        if not layers or isinstance(getattr(optimizer, "optimizer", None), Optimizer):
            return
        stepped = {id(p) for group in optimizer.param_groups for p in group["params"]}
        for layer in list(layers):
            if id(next(layer.rotation.parameters())) in stepped:
                layer.count_step(optimizer)

    register_optimizer_step_post_hook(after_step)
    return layers
