"""Passing many samples through encoders: in batches, on every process, and through the cache."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rotaframe.compute.machine import Machine
from rotaframe.compute.prefetch import prefetch
from rotaframe.console import say, track, warn
from rotaframe.data.cache import Cache
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.encoder import Encoder
from rotaframe.encoders.kernel import WithKernel
from rotaframe.serve.batches import Preprocess

Load = Callable[[np.ndarray], np.ndarray | Tensor]
"""From rows to their preprocessed inputs."""


def extract(
    encoder: Encoder, samples: Samples, machine: Machine, load: Load | None = None
) -> Tensor:
    """The (N, width) features of every sample, from what `load` makes of them if it is given."""
    features, rows = torch.empty(len(samples), encoder.width), np.arange(len(samples))
    load = load or partial(_preprocess, encoder.preprocess, samples)
    for done, result in _encode(encoder, rows, len(samples), load, machine):
        features[done] = result
    return features


def extract_cached(
    encoder: Encoder,
    samples: Samples,
    machine: Machine,
    folder: Path | None,
    out_of_time: Callable[[], bool] = lambda: False,
) -> tuple[Tensor, np.ndarray]:
    """As `extract`, through the cache in `folder`. Also returns which rows were reached in time.

    Classes take turns, so stopping early costs only the common ones, and every class gets at least
    one sample.
    """
    if isinstance(encoder, WithKernel):  # What it adds depends on the training data.
        features, known = extract_cached(encoder.base, samples, machine, folder, out_of_time)
        return encoder.extend(features), known
    if (keys := encoder.cache_keys(samples)) is None:
        return extract(encoder, samples, machine), np.ones(len(samples), dtype=bool)
    with closing(Cache(folder, encoder.cache_name(machine))) as cache:
        features, known = look_up(cache, keys, encoder.width)
        # Machines may have different caches, but must share out the same work.
        known = np.logical_and.reduce(machine.gather(known))
        say(f"Features of {samples.origin}: {known.sum():,} of {len(keys):,} cached")
        turns = rank_within_class(samples.labels, seed=0)
        order = np.argsort(turns, kind="stable")
        load = partial(_preprocess, encoder.preprocess, samples)
        with closing(_encode(encoder, order[~known[order]], len(samples), load, machine)) as rounds:
            for done, result in rounds:
                features[done], known[done] = result, True
                if os.environ.get("LOCAL_RANK", "0") == "0":
                    cache.put((keys[row], features[row].numpy().tobytes()) for row in done)
                if turns[done[-1]] > 0 and machine.agree(out_of_time()):
                    break
    return features, known


def extract_all(
    encoders: Sequence[Encoder],
    samples: Samples,
    machine: Machine,
    cache: Path | None,
    out_of_time: Callable[[], bool] = lambda: False,
) -> tuple[Samples, Tensor]:
    """The samples that were reached in time, and every encoder's cached features side by side."""
    parts: list[Tensor] = []
    for encoder in encoders:
        features, reached = extract_cached(encoder, samples, machine, cache, out_of_time)
        parts.append(features)
        if not reached.all():
            warn(f"The time limit allowed only {reached.sum():,} of {len(samples):,} samples.")
            samples, parts = samples.take(np.flatnonzero(reached)), [p[reached] for p in parts]
    return samples, parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def look_up(cache: Cache, keys: Sequence[bytes], width: int) -> tuple[Tensor, np.ndarray]:
    """(N, width) features, and which of their rows the cache could fill."""
    features, known = torch.empty(len(keys), width), np.zeros(len(keys), dtype=bool)
    for row, key in enumerate(keys):
        if (value := cache.get(key, partial(_are_features, width))) is not None:
            features.numpy()[row], known[row] = np.frombuffer(value, np.float32), True
    return features, known


def _encode(
    encoder: Encoder, rows: np.ndarray, total: int, load: Load, machine: Machine
) -> Generator[tuple[np.ndarray, Tensor], None, None]:
    """Rows with their features, in rounds of one batch a process."""
    size = encoder.batch_size(machine)
    batches = _chunks(rows, size)
    rounds = _chunks(batches, machine.processes)
    loaded = prefetch(load, batches[machine.process :: machine.processes], machine.workers)
    encoder.to(machine.device).eval()

    def infer(inputs: np.ndarray | Tensor) -> Tensor:
        return encoder.infer(torch.as_tensor(inputs), machine)

    # Judged by all the rows, so that a resumed pass rounds as an unbroken one does.
    with closing(machine.map(infer, loaded, are_many=total > size)) as encoded:
        for dealt in track(rounds, "Extracting features", len(rounds)):
            mine = next(encoded) if machine.process < len(dealt) else None
            yield np.concatenate(dealt), torch.cat(machine.gather(mine)[: len(dealt)])


def _preprocess(preprocess: Preprocess, samples: Samples, rows: np.ndarray) -> np.ndarray:
    return preprocess(samples.take(rows))


def _are_features(width: int, value: bytes) -> bool:
    if len(value) != 4 * width:
        return False
    features = np.frombuffer(value, np.float32)
    return bool(np.isfinite(features).all() and features.any())


def _chunks(items: Sequence[Any] | np.ndarray, size: int) -> list:
    return [items[start : start + size] for start in range(0, len(items), size)]
