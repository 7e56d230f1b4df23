"""Running a model's network with torch, through the cache of features."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from rotaframe.compute.machine import Machine
from rotaframe.data.cache import Cache
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageInMemory
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import rows_at_once
from rotaframe.encoders.backbones import BackboneEncoder
from rotaframe.encoders.encoder import ArrayEncoder
from rotaframe.encoders.extraction import look_up
from rotaframe.serve.batches import Batch, batches_of

if TYPE_CHECKING:
    from rotaframe.runs.stored.model import Model


class _Share(NamedTuple):
    """One encoder's share of the work on a batch."""

    features: np.ndarray
    """Filled in where the cache had them."""
    missing: np.ndarray
    inputs: np.ndarray | None
    """Of the `missing` rows."""
    keys: list[bytes] | None

    def only(self, is_needed: np.ndarray) -> "_Share":
        """With work left to do only on these (B,) rows."""
        if self.inputs is None or (is_kept := is_needed[self.missing]).all():
            return self
        inputs = self.inputs[is_kept] if is_kept.any() else None
        return self._replace(missing=self.missing[is_kept], inputs=inputs)


class TorchRuntime:
    def __init__(self, model: "Model", machine: Machine, cache: Path | None) -> None:
        """With `cache` None, nothing is looked up or kept."""
        self.classifier, self.machine, self.cache = model.classifier, machine, cache
        self.encoders = model.encoders
        self.backbones = {
            n: e for n, e in enumerate(self.encoders) if isinstance(e, BackboneEncoder)
        }
        sizes = (encoder.batch_size(machine) for encoder in self.backbones.values())
        self.batch_size = min(rows_at_once(len(model.classes.names)), *sizes)
        self._cache_names: dict[int, str] = {}

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        for names, features, error in self.embed(sources, in_full=False):
            logits = None if features is None else self.classifier(features)
            yield Batch(names, logits, error)

    def embed(
        self, sources: Iterable[Samples], *, in_full: bool = True
    ) -> Iterator[Batch[np.ndarray]]:
        """Unless `in_full`, columns that the classifier will ignore may hold zeros."""
        for encoder in self.backbones.values():
            encoder.to(self.machine.device).eval()
        with ExitStack() as stack:
            caches: dict[int, Cache] = {}

            def cache_of(index: int) -> Cache:
                if index not in caches:
                    cache = Cache(self.cache, self._cache_name(index))
                    caches[index] = stack.enter_context(closing(cache))
                return caches[index]

            batches = batches_of(sources, self.batch_size, partial(self._prepare, cache_of))
            first = list(islice(batches, 2))
            infer = partial(self._infer, in_full)
            done = self.machine.map(infer, chain(first, batches), are_many=len(first) > 1)
            for names, shares, error in done:
                for index, (features, missing, _, keys) in enumerate(shares or ()):
                    if keys and len(missing):
                        cache_of(index).put((keys[r], features[r].tobytes()) for r in missing)
                yield Batch(
                    names,
                    None if shares is None else np.hstack([each.features for each in shares]),
                    error,
                )

    def _prepare(self, cache_of: Callable[[int], Cache], samples: Samples) -> list[_Share]:
        hashed = _hashed(samples) if self.cache else None
        shares = []
        for index, encoder in enumerate(self.encoders):
            if isinstance(encoder, ArrayEncoder):
                shares.append(_Share(encoder(samples), np.empty(0, int), None, None))
                continue
            keys = None if hashed is None else self.backbones[index].cache_keys(hashed)
            features, known = (
                np.zeros((len(samples), encoder.width), "f4"),
                np.zeros(len(samples), bool),
            )
            if keys is not None:
                features, known = look_up(cache_of(index), keys, encoder.width)
            missing = np.flatnonzero(~known)
            rest = samples.take(missing) if known.any() else samples
            shares.append(
                _Share(features, missing, encoder.preprocess(rest) if len(rest) else None, keys)
            )
        return shares

    def _infer(self, in_full: bool, batch: Batch[list[_Share]]) -> Batch[list[_Share]]:
        if (shares := batch.content) is None:
            return batch
        for index, encoder in self.backbones.items():
            if (share := shares[index]).inputs is not None:
                inputs = torch.from_numpy(share.inputs)
                share.features[share.missing] = encoder.infer(inputs, self.machine).numpy()
            if index == 0 and not in_full:
                is_needed = ~self.classifier.ignores_the_rest(
                    np.hstack([each.features for each in shares])
                )
                shares[1:] = [later.only(is_needed) for later in shares[1:]]
        return batch

    def _cache_name(self, index: int) -> str:
        # It hashes the weights, which takes longer than a batch.
        if index not in self._cache_names:
            self._cache_names[index] = self.backbones[index].cache_name(self.machine)
        return self._cache_names[index]


def _hashed(samples: Samples) -> Samples | None:
    """With their images' hashes. None for images in memory, which seldom come twice."""
    if (images := samples.images) is None:
        return samples
    if any(isinstance(picture, ImageInMemory) for picture in images.values):
        return None
    hashed = Images(images.values, np.array([each.digest() for each in images.values], "V32"))
    columns = {name: hashed if each is images else each for name, each in samples.columns.items()}
    return replace(samples, columns=columns)
