"""Running a model's network with torch, through the cache of features."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rotaframe.compute.machine import Machine
from rotaframe.data.cache import Cache
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageInMemory
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import rows_at_once
from rotaframe.encoders.extraction import look_up
from rotaframe.encoders.kernel import WithKernel
from rotaframe.runs.stored.model import Model
from rotaframe.serve.batches import Batch, batches_of


class _Share(NamedTuple):
    """One encoder's share of the work on a batch."""

    features: Tensor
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
    def __init__(self, model: Model, machine: Machine, cache: Path | None) -> None:
        """With `cache` None, nothing is looked up or kept."""
        self.classifier, self.machine, self.cache = model.classifier, machine, cache
        self.encoders = model.encoders
        # What a kernel adds depends on the training data, so it is not cached.
        self.bases = [e.base if isinstance(e, WithKernel) else e for e in self.encoders]
        sizes = (encoder.batch_size(machine) for encoder in self.encoders)
        self.batch_size = min(rows_at_once(len(model.classes.names)), *sizes)
        self._cache_names: dict[int, str] = {}

    def score(self, sources: Iterable[Samples]) -> Iterator[Batch[np.ndarray]]:
        for names, features, error in self.embed(sources, in_full=False):
            with torch.autocast("cpu", enabled=False):  # The caller's own would round the logits.
                logits = None if features is None else self.classifier(features).numpy()
            yield Batch(names, logits, error)

    def embed(self, sources: Iterable[Samples], *, in_full: bool = True) -> Iterator[Batch[Tensor]]:
        """Unless `in_full`, columns that the classifier will ignore may hold anything."""
        for encoder in self.encoders:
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
                        cache_of(index).put(
                            (keys[r], features[r].numpy().tobytes()) for r in missing
                        )
                yield Batch(names, None if shares is None else self._joined(shares), error)

    def _prepare(self, cache_of: Callable[[int], Cache], samples: Samples) -> list[_Share]:
        hashed = _hashed(samples) if self.cache else None
        shares = []
        for index, encoder in enumerate(self.bases):
            keys = None if hashed is None else encoder.cache_keys(hashed)
            if keys is None:
                features, known = (
                    torch.empty(len(samples), encoder.width),
                    np.zeros(len(samples), bool),
                )
            else:
                features, known = look_up(cache_of(index), keys, encoder.width)
            missing = np.flatnonzero(~known)
            rest = samples.take(missing) if known.any() else samples
            shares.append(
                _Share(features, missing, encoder.preprocess(rest) if len(rest) else None, keys)
            )
        return shares

    def _infer(self, in_full: bool, batch: Batch[list[_Share]]) -> Batch[list[_Share]]:
        shares = batch.content or []
        for index, encoder in enumerate(self.bases[: len(shares)]):
            if (share := shares[index]).inputs is not None:
                inputs = torch.from_numpy(share.inputs)
                share.features[share.missing] = encoder.infer(inputs, self.machine)
            if index == 0 and not in_full:
                is_needed = ~self.classifier.ignores_the_rest(share.features).numpy()
                shares[1:] = [later.only(is_needed) for later in shares[1:]]
        return batch

    def _joined(self, shares: list[_Share]) -> Tensor:
        parts = [
            encoder.extend(share.features) if isinstance(encoder, WithKernel) else share.features
            for encoder, share in zip(self.encoders, shares, strict=True)
        ]
        return torch.cat(parts, dim=1)

    def _cache_name(self, index: int) -> str:
        if (
            index not in self._cache_names
        ):  # It hashes the weights, which takes longer than a batch.
            self._cache_names[index] = self.bases[index].cache_name(self.machine)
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
