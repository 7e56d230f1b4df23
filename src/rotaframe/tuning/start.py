"""Fitting a head to a pretrained encoder before any step is taken."""

from itertools import cycle, islice

import torch
from torch import Tensor, nn

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.data.splits import at_most_per_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.extraction import extract
from rotaframe.methods.whitening import Conditioner, Spread
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.sampling import Draw

_SAMPLES_PER_CLASS = 12
_SHRINKAGE = 0.7
_BATCHES_TO_SETTLE_NORMS = 25


def closed_form_start(
    encoder: Encoder, train: Samples, machine: Machine, seed: int
) -> tuple[Conditioner, Tensor]:
    """A whitening of the features, and the class means after it, from a few samples a class."""
    few = train.take(at_most_per_class(train.labels, _SAMPLES_PER_CLASS, seed))
    spread = Spread(extract(encoder, few, machine), torch.tensor(few.labels), len(train.classes))
    conditioner = Conditioner(spread.whitening(_SHRINKAGE))
    return conditioner, conditioner(spread.means)


@torch.no_grad()
def settle_batch_norms(
    encoder: Encoder, draws: list[Draw], make_batch: BatchMaker, machine: Machine
) -> None:
    """Bring running statistics to this data, so that the start fits what training sees."""
    if any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules()):
        encoder.train()
        for draw in islice(cycle(draws), _BATCHES_TO_SETTLE_NORMS):
            encoder(make_batch(draw).inputs.to(machine.device))
