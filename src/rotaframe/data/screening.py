"""Opening every image once before training, to find the unreadable and the repeated."""

import math
import struct
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from rotaframe.console import track, warn
from rotaframe.data.cache import Cache
from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.limits import MAX_PIXELS
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError, some

_IMAGES_PER_WRITE = 512
_MEASURES = struct.Struct("<IIddd192s")
"""Width, height, `Levels` and a thumbnail."""


def screen(samples: Samples, cache: Path | None = None) -> tuple[Samples, list[UnreadableImage]]:
    """Return the readable samples, with their hashes and sizes, and the faults of the others."""
    if (images := samples.images) is None:
        return samples, []
    pictures = images.values
    digests = np.zeros(len(pictures), dtype="V32")
    measures = np.zeros((len(pictures), 5))
    thumbnails = np.zeros((len(pictures), 8, 8, 3), np.uint8)
    faults: list[UnreadableImage] = []
    starts = range(0, len(pictures), _IMAGES_PER_WRITE)
    with closing(Cache(cache, "image-facts")) as known:
        for start in track(starts, "Checking images", len(starts)):
            fresh: dict[bytes, bytes] = {}
            for row, picture in enumerate(pictures[start : start + _IMAGES_PER_WRITE], start):
                try:
                    digests[row] = digest = picture.digest()
                    if (packed := known.get(digest, _are_measures)) is None:
                        fresh[digest] = packed = _measure(picture)
                    *measures[row], thumbnail = _MEASURES.unpack(packed)
                    thumbnails[row].flat = np.frombuffer(thumbnail, np.uint8)
                except UnreadableImage as fault:
                    faults.append(UnreadableImage(picture.name, fault.cause))
            known.put(fresh.items())
    sides, levels = measures[:, :2].astype(np.int64), measures[:, 2:]
    measured = replace(images, digests=digests, sides=sides, levels=levels, thumbnails=thumbnails)
    columns = {name: measured if c is images else c for name, c in samples.columns.items()}
    screened = replace(samples, columns=columns)
    return screened.take(np.flatnonzero(measures[:, 0])), faults


def keep_readable(samples: Samples, cache: Path | None = None) -> Samples:
    """Screen the images, naming each one that is skipped."""
    readable, faults = screen(samples, cache)
    if not len(readable):
        raise InputError(
            f"No image in {samples.origin} can be read: {some(faults, 2)}. "
            "If its paths start from another folder, give --root. To use a table's other columns "
            "instead, name that of the images in --ignore-columns."
        )
    for fault in faults:
        warn(f"Skipped {fault}")
    return readable


def find_duplicates(splits: Mapping[str, Samples]) -> list[list[str]]:
    """The names of identical files in different classes or splits, one list per content."""
    screened = {name: split for name, split in splits.items() if split.images is not None}
    if not screened:
        return []
    digests = np.concatenate([split.content for split in screened.values()])
    values, counts = np.unique(digests.view(f"V{digests.shape[1]}"), return_counts=True)
    repeated = {bytes(value) for value in values[counts > 1]}
    places = defaultdict(list)
    for name, split in screened.items():
        for row, digest in enumerate(map(bytes, split.content)):
            if digest in repeated:
                places[digest].append(
                    ((name, split.classes[split.labels[row]]), split.pictures[row])
                )
    return [
        [picture.name for _, picture in found]
        for found in places.values()
        if len({place for place, _ in found}) > 1
    ]


def _are_measures(packed: bytes) -> bool:
    is_whole = len(packed) == _MEASURES.size
    return is_whole and 0 < math.prod(_MEASURES.unpack(packed)[:2]) <= MAX_PIXELS


def _measure(picture: Picture) -> bytes:
    # Decoding at a small size still reads the whole file.
    image = picture.open(least_side=16, grey_range=OWN_RANGE)
    levels = image.info["levels"] or [math.nan] * 3
    thumbnail = image.resize((8, 8), Image.Resampling.BOX).tobytes()
    return _MEASURES.pack(*image.info.get("full_size", image.size), *levels, thumbnail)
