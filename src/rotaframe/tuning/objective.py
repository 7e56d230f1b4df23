"""What the loop minimises: a learner's loss on a batch of the current size, plus any penalties."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.methods.batch import Batch
from rotaframe.methods.learner import Learner
from rotaframe.nn import penalties
from rotaframe.tuning.options import TuningOptions

_PENALTIES: dict[str, Callable[[nn.Module, float], Tensor]] = {
    "energy": lambda model, progress: penalties.energy_penalty(model),
    "orthogonal": lambda model, progress: penalties.orthogonality_penalty(model),
    "srip": lambda model, progress: (1 - progress) * penalties.srip_penalty(model),
}

_SIZES = 5
_SMALLEST_SIDE = 16


class Objective(nn.Module):
    def __init__(self, learner: Learner, options: TuningOptions) -> None:
        super().__init__()
        self.learner, self.options = learner, options

    def forward(self, batch: Batch, progress: float) -> Tensor:
        options = self.options
        if (first_side := options.recipe.first_side) < 1:
            batch = _resized(batch, side_at(progress, batch.inputs.shape[-1], first_side))
        loss = self.learner(batch, progress)
        if options.rotation is not None and options.rotation.method == "relaxed":
            loss = loss + penalties.rotation_penalty(self.learner)
        if options.penalty is None:
            return loss
        # The last linear layer is what the penalties take for the classifier.
        head = getattr(self.learner, "head", None)
        last = [head] if isinstance(head, nn.Linear) else []
        network = nn.ModuleList([self.learner.encoder, *last])
        return loss + options.penalty_weight * _PENALTIES[options.penalty](network, progress)


def side_at(progress: float, whole: int, first_share: float) -> int:
    """Five sizes in equal steps and for equal times, up to the whole."""
    first = min(whole, max(_SMALLEST_SIDE, first_share * whole))
    stage = min(int(progress * _SIZES), _SIZES - 1)
    return round(first + (whole - first) * stage / (_SIZES - 1))


def _resized(batch: Batch, side: int) -> Batch:
    if side == batch.inputs.shape[-1]:
        return batch
    views = {
        name: F.interpolate(images.float(), side, mode="bilinear", antialias=True)
        for name in ("inputs", "second_view", "balanced_inputs")
        if (images := getattr(batch, name)) is not None
    }
    return batch._replace(**views)
