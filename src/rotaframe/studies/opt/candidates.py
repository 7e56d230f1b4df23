"""Ways to train that `rotate` does not offer, the authors' among them. None is known to help."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rotaframe.nn.layers import find_slots
from rotaframe.nn.muon import Muon, with_muon_group
from rotaframe.nn.neurons import Neurons
from rotaframe.nn.rotated_layer import RotatedWeight
from rotaframe.nn.rotations import RelaxedRotation, Rotation, ThinRotation
from rotaframe.nn.sampled import SampledNeurons
from rotaframe.studies.lab import Flags
from rotaframe.tuning.recipes import Recipe


@dataclass(frozen=True)
class Candidate:
    """A trial's flags that begin with "candidate."."""

    keep_momentum: bool = False
    """S-OPT carries its momentum over to the next round's coordinates, as the authors' does."""
    gaussian_start: bool = False
    """A rotation's free matrix starts from N(0, 1), as the authors' does, and not from I."""
    start_deviation: float = 1.0
    unsquared_penalty: bool = False
    """The relaxed map's penalty is the norm itself, as in the authors' code."""
    label_smoothing: float = 0.0
    rotation_decay: float = 0.0
    """The free matrix decays. A map that ignores its scale then turns ever faster."""
    two_sided: bool = False
    """W = P V R, as in POET."""
    muon_lr: float = 0.0
    """If not zero, Muon steps the thin form's matrices, or a plain network's weights."""

    @torch.no_grad()
    def change_layers(self, features: nn.Module) -> None:
        """Call this after rotating, and before making the optimiser."""
        for parameter in _free_parameters(features) if self.gaussian_start else ():
            parameter.copy_(self.start_deviation * torch.randn(parameter.shape))
        for module in list(features.modules()):
            if isinstance(module, SampledNeurons):
                module.keeps_momentum = self.keep_momentum
            elif isinstance(module, RelaxedRotation) and self.unsquared_penalty:
                module.power = 1
            elif isinstance(module, RotatedWeight) and self.two_sided:
                module.neurons = TwoSidedNeurons(module.neurons)

    def change_optimizer(self, optimizer: Optimizer, features: nn.Module) -> Optimizer:
        free = _free_parameters(features)
        for group in optimizer.param_groups if self.rotation_decay else ():
            if set(group["params"]) <= set(free):
                group["weight_decay"] = self.rotation_decay
        if not self.muon_lr:
            return optimizer
        if any(parameter.ndim != 2 for parameter in free):
            raise ValueError("Muon can step only the thin form's rotations.")
        matrices = free or [slot.weight for slot in find_slots(features)]
        return Muon(with_muon_group(optimizer.param_groups, matrices, self.muon_lr), self.muon_lr)


def as_published(flags: Flags, recipe: Recipe) -> Flags:
    """A row as the authors' code trains it, where that differs from `rotate`'s defaults.

    Their Cayley map is (I + A)(I − A)⁻¹, and ours is that of B/2. SGD on B = 2A takes exactly their
    steps if B starts twice as wide, at four times the rate and a quarter of the decay.
    """
    method, flags = flags.get("rotation.method"), flags | {"candidate.label_smoothing": 0.01}
    if method in (None, "ogd", "thin"):
        return flags
    scale = 2 if method == "cayley" else 1
    flags |= {"rotation.lr": recipe.lr * scale**2}
    flags |= {"candidate.rotation_decay": recipe.weight_decay / scale**2}
    if "rotation.sample" in flags:
        return flags | {"candidate.keep_momentum": True}
    flags |= {"candidate.gaussian_start": True, "candidate.start_deviation": scale}
    return flags | ({"candidate.unsquared_penalty": True} if method == "relaxed" else {})


class TwoSidedNeurons(Neurons):
    """P (V R) for an orthogonal (n, n) P. It keeps V's singular values, but not its angles."""

    def __init__(self, right: Neurons) -> None:
        super().__init__()
        self.right = right
        neurons = right().detach()
        # At the neurons' typical length, a step of P moves W about as far as a plain step would.
        length = float(neurons.norm()) / len(neurons) ** 0.5
        self.left = ThinRotation(torch.eye(len(neurons)).to(neurons), length)

    def forward(self) -> Tensor:
        return self.left.matrix() @ self.right()

    def assign(self, neurons: Tensor) -> None:
        self.right.assign(neurons)
        self.left.reset()

    def rotation_sizes(self) -> list[int]:
        return [*self.right.rotation_sizes(), len(self.left.free)]


def _free_parameters(model: nn.Module) -> list[Tensor]:
    rotations = (module for module in model.modules() if isinstance(module, Rotation))
    return [parameter for each in rotations for parameter in each.parameters(recurse=False)]
