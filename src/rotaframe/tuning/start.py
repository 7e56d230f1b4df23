"""Fitting a head to a pretrained encoder before any step is taken."""

from itertools import cycle, islice

import torch
from torch import Tensor, nn

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.data.splits import at_most_per_class
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.extraction import extract
from rotaframe.methods.whitening import Whitener, WithinClassCovariance
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.sampling import Draw

_LEAST_SAMPLES_PER_CLASS = 12
_SAMPLES_WANTED = 256
_SHRINKAGE = 0.7
_BATCHES_TO_SETTLE_NORMS = 25


def closed_form_start(
    encoder: BackboneEncoder, train: Samples, machine: Machine, seed: int
) -> tuple[Whitener, Tensor]:
    """A whitening of the features, and the class means after it, from a few samples a class."""
    each = max(_LEAST_SAMPLES_PER_CLASS, _SAMPLES_WANTED // len(train.classes))
    few = train.take(at_most_per_class(train.labels, each, seed))
    features, labels = extract(encoder, few, machine), torch.tensor(few.labels)
    covariance = WithinClassCovariance(features, labels, len(train.classes))
    whitener = Whitener(covariance.whitening(_SHRINKAGE))
    return whitener, whitener(covariance.means)


def fix_batch_norms(encoder: BackboneEncoder) -> None:
    """Keep the pretrained statistics. Those of a few small batches undo much of the pretraining."""
    for module in encoder.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(lambda norm, _: setattr(norm, "training", False))


@torch.no_grad()
def settle_batch_norms(
    encoder: BackboneEncoder, draws: list[Draw], make_batch: BatchMaker, machine: Machine
) -> None:
    """Bring running statistics to this data, so that the start fits what training sees."""
    if any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules()):
        encoder.train()
        for draw in islice(cycle(draws), _BATCHES_TO_SETTLE_NORMS):
            encoder(make_batch(draw).inputs.to(machine.device))
