"""Timing encoders on this machine, as busy as it now is."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import repeat

import numpy as np
import torch

from rotaframe.compute.machine import Machine
from rotaframe.data.samples import Samples
from rotaframe.encoders.backbones import BackboneEncoder

_SAMPLES_IN_A_CPU_BATCH = 6
_MOST_BATCHES = 8


def seconds_per_sample(
    encoders: Sequence[BackboneEncoder], samples: Samples, machine: Machine
) -> list[float]:
    """For each encoder, decoding included, with every process at work. It takes a few batches."""
    return machine.agree([_timed(each, samples, machine) / machine.processes for each in encoders])


def _timed(encoder: BackboneEncoder, samples: Samples, machine: Machine) -> float:
    size = min(len(samples), encoder.batch_size(machine))
    if machine.device.type == "cpu":
        size = min(size, _SAMPLES_IN_A_CPU_BATCH)
    some = samples.take(np.linspace(0, len(samples) - 1, size, dtype=np.int64))
    count = min(max(2, torch.get_num_threads()), _MOST_BATCHES)
    inputs = map(torch.from_numpy, map(encoder.preprocess, repeat(some, 1 + count)))
    infer = partial(encoder.to(machine.device).eval().infer, machine=machine)
    with closing(machine.map(infer, inputs, are_many=True)) as batches:
        next(batches)  # The first builds kernels and rounds weights.
        started = time.perf_counter()
        list(batches)
        return (time.perf_counter() - started) / (count * size)
