"""A classifier made of several heads, each on its own columns of the features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rotaframe.methods.classifier import Affine, Classifier

# `forward` works the margin out again, perhaps with other rounding, and must not find it smaller.
_SLACK = 1e-2


class Gate(NamedTuple):
    """When the first backbone may answer alone."""

    layer: Affine
    """From its head's embedding to logits that no prior or calibration changes."""
    margin: float
    """The lead of the best class over the next, past which it is sure."""


class JoinedClassifier(Classifier):
    """The sum of the `members`' logits. Member k takes the columns from `starts`[k] on.

    Its own `layers` are the first backbone's head alone. That gives the embedding, and also the
    logits of any sample that a `gate` is sure of, whose other columns are then ignored.
    """

    def __init__(
        self,
        layers: Sequence[Affine],
        members: Sequence[Classifier],
        starts: Sequence[int],
        gate: Gate | None = None,
    ) -> None:
        super().__init__(layers)
        self.members, self.starts = nn.ModuleList(members), list(starts)
        self.gate = gate and Classifier([gate.layer])
        self.margin = gate.margin if gate else 0.0

    @property
    def width(self) -> int:
        return max(start + member.width for member, start in self._placed())

    def embed(self, features: Tensor) -> Tensor:
        return super().embed(features[:, : super().width])

    def forward(self, features: Tensor) -> Tensor:
        each = [member(features[:, at : at + member.width]) for member, at in self._placed()]
        joined = torch.stack(each).sum(0)
        if self.gate is None:
            return joined
        is_sure = margins(self.gate(self.embed(features))) > self.margin
        return torch.where(is_sure[:, None], super().forward(features), joined)

    def ignores_the_rest(self, first: Tensor) -> Tensor:
        if self.gate is None:
            return super().ignores_the_rest(first)
        with torch.autocast("cpu", enabled=False):
            return margins(self.gate(self.embed(first))) > self.margin + _SLACK

    def adjusted(self, *, times: Tensor | float = 1.0, plus: Tensor | float = 0.0) -> Self:
        first, *others = (member for member, _ in self._placed())
        members = [first.adjusted(times=times, plus=plus)]
        members += [member.adjusted(times=times) for member in others]
        alone = Classifier(self.layers).adjusted(times=times, plus=plus)
        gate = None if self.gate is None else Gate(self.gate.layers[0], self.margin)
        return type(self)(alone.layers, members, self.starts, gate)

    def tensors(self) -> dict[str, Tensor]:
        numbers = {"starts": torch.tensor(self.starts), "margin": torch.tensor(self.margin)}
        return super().tensors() | numbers

    def _placed(self) -> list[tuple[Classifier, int]]:
        return list(zip(self.members, self.starts, strict=True))  # type: ignore[arg-type]


def margins(logits: Tensor) -> Tensor:
    """(N,) how far each row's best class leads the next."""
    best = logits.topk(2).values
    return best[:, 0] - best[:, 1]


def open_classifier(tensors: Mapping[str, Tensor]) -> Classifier:
    """The classifier, of either kind, whose `tensors()` these are."""

    def layers(prefix: str) -> list[Affine]:
        depth = sum(name.startswith(f"{prefix}weights.") for name in tensors)
        return [
            (tensors[f"{prefix}weights.{i}"], tensors[f"{prefix}biases.{i}"]) for i in range(depth)
        ]

    if "starts" not in tensors:
        return Classifier(layers(""))
    starts = tensors["starts"].tolist()
    members = [Classifier(layers(f"members.{k}.")) for k in range(len(starts))]
    gate = next((Gate(layer, float(tensors["margin"])) for layer in layers("gate.")), None)
    return JoinedClassifier(layers(""), members, starts, gate)
