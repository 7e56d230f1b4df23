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

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.prefetch import prefetch
from rotaframe.console import say, track
from rotaframe.data.cache import Cache
from rotaframe.data.samples import Samples
from rotaframe.data.splits import rank_within_class
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.encoder import ArrayEncoder, Encoder
from rotaframe.serve.batches import Preprocess

Load = Callable[[np.ndarray], np.ndarray | Tensor]
"""From rows to their preprocessed inputs."""


def extract(
    encoder: BackboneEncoder, samples: Samples, machine: Machine, load: Load | None = None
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
    ranks: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `extract`, through the cache in `folder`. Also returns which rows were reached in time.

    Classes alternate, so stopping early costs only the common ones, and every class gets at least
    one sample. (N,) `ranks` are the samples' places in their classes, if those are already drawn.
    """
    if isinstance(encoder, ArrayEncoder):
        return encoder(samples), np.ones(len(samples), dtype=bool)
    assert isinstance(encoder, BackboneEncoder)
    keys = encoder.cache_keys(samples)
    with closing(Cache(folder, encoder.cache_name(machine))) as cache:
        features, known = look_up(cache, keys, encoder.width)
        # Machines may have different caches, but must share out the same work.
        known = np.logical_and.reduce(machine.gather(known))
        say(f"Features of {samples.origin}: {known.sum():,} of {len(keys):,} cached")
        ranks = rank_within_class(samples.labels, seed=0) if ranks is None else ranks
        order = np.argsort(ranks, kind="stable")
        load = partial(_preprocess, encoder.preprocess, samples)
        with closing(_encode(encoder, order[~known[order]], len(samples), load, machine)) as rounds:
            for done, result in rounds:
                features[done], known[done] = result.numpy(), True
                _put(cache, [keys[row] for row in done], features[done])
                if ranks[done[-1]] > 0 and machine.agree(out_of_time()):
                    break
    return features, known


def extract_all(
    encoders: Sequence[Encoder],
    samples: Samples,
    machine: Machine,
    cache: Path | None,
    *,
    is_cached: bool = True,
) -> np.ndarray:
    """Every encoder's features, side by side. A tuned backbone's are seldom worth caching."""
    if not is_cached and isinstance(encoders[0], BackboneEncoder):
        return extract(encoders[0], samples, machine).numpy()
    return _side_by_side([extract_cached(each, samples, machine, cache)[0] for each in encoders])


def extract_in_time(
    encoders: Sequence[Encoder],
    samples: Samples,
    ranks: np.ndarray,
    machine: Machine,
    cache: Path | None,
    clock: Clock,
    deadline: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that every encoder reached by the deadline, and their features side by side.

    Each gets its share of the time that is left, and the next takes only the rows that it reached.
    """
    rows, parts = np.arange(len(samples)), []
    for index, encoder in enumerate(encoders):
        share = 1.0
        if deadline is not None and (later := sum(each.cost for each in encoders[index + 1 :])):
            share = encoder.cost / (encoder.cost + later)
        out_of_time = partial(clock.is_past, clock.share_until(deadline, share))
        features, reached = extract_cached(encoder, samples, machine, cache, out_of_time, ranks)
        parts.append(features)
        if not reached.all():
            samples, parts = samples.take(np.flatnonzero(reached)), [p[reached] for p in parts]
            rows, ranks = rows[reached], ranks[reached]
    return rows, _side_by_side(parts)


def store(
    encoder: BackboneEncoder,
    samples: Samples,
    features: np.ndarray,
    machine: Machine,
    folder: Path | None,
) -> None:
    """Put in the cache the features that the encoder would give."""
    with closing(Cache(folder, encoder.cache_name(machine))) as cache:
        _put(cache, encoder.cache_keys(samples), features)
    machine.wait_for_everyone()


def look_up(cache: Cache, keys: Sequence[bytes], width: int) -> tuple[np.ndarray, np.ndarray]:
    """(N, width) features, and which of their rows the cache could fill."""
    features, known = np.zeros((len(keys), width), np.float32), np.zeros(len(keys), dtype=bool)
    for row, key in enumerate(keys):
        if (value := cache.get(key, partial(_are_features, width))) is not None:
            features[row], known[row] = np.frombuffer(value, np.float32), True
    return features, known


def _encode(
    encoder: BackboneEncoder, rows: np.ndarray, total: int, load: Load, machine: Machine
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


def _put(cache: Cache, keys: Sequence[bytes], features: np.ndarray) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        cache.put(zip(keys, map(np.ndarray.tobytes, features), strict=True))


def _side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _preprocess(preprocess: Preprocess, samples: Samples, rows: np.ndarray) -> np.ndarray:
    return preprocess(samples.take(rows))


def _are_features(width: int, value: bytes) -> bool:
    if len(value) != 4 * width:
        return False
    features = np.frombuffer(value, np.float32)
    return bool(np.isfinite(features).all() and features.any())


def _chunks(items: Sequence[Any] | np.ndarray, size: int) -> list:
    return [items[start : start + size] for start in range(0, len(items), size)]
