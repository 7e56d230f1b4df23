"""A run's manifest: what each of its samples is known by, and what the fit did with it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rotaframe.data.identity import contents, ids_of, with_ids
from rotaframe.data.kinds.pictures import ImageFile
from rotaframe.data.named import full_names, join_ids
from rotaframe.data.samples import Samples
from rotaframe.data.splits import at_most_per_class
from rotaframe.errors import InputError, first_line
from rotaframe.files import atomically

NO_FOLD = -1
_ID = "id:"


@dataclass(frozen=True)
class Manifest:
    """(N,) arrays, in the order of samples.csv. It holds no sample's values."""

    names: np.ndarray
    """Where each sample was last seen."""
    contents: np.ndarray
    """The hash of its values, by which it is found again in the run's data."""
    splits: np.ndarray
    labels: np.ndarray
    """Class names, after any corrections."""
    source_labels: np.ndarray
    """Its label in the run's data. Empty if it is not there, and so is in added.parquet."""
    groups: np.ndarray
    """Numbers, or −1 for a sample that is related to no other."""
    folds: np.ndarray
    """The fold that holds it out, or `NO_FOLD`. Validation data is one fold."""
    is_used: np.ndarray
    """Whether the fit took its features. Of a large class it may use only some."""
    is_added: np.ndarray
    """Whether an update brought it. A model may have picked it, so it never scores one."""
    digests: np.ndarray
    stamps: np.ndarray
    """An image's hash, and the `stamp` of its file: while that stays, the file is not read."""
    ids: Mapping[str, np.ndarray] = field(kw_only=True)
    """Its cells in the columns of identifiers."""

    @classmethod
    def of(cls, samples: Samples, split: str, *, read_at: float = 0) -> Self:
        """Of screened samples, before any fit. `read_at` is a time before they were screened."""
        count = len(samples)
        labels = np.array([*samples.classes, ""], object)[samples.labels]
        groups, digests, stamps = np.full(count, -1), np.zeros(count, "V32"), np.zeros(count, int)
        if samples.groups is not None:
            groups = np.unique(samples.groups, return_inverse=True)[1]
        if (images := samples.images) is not None and images.digests is not None:
            digests = images.digests
            stamps[:] = [stamp(p.name, read_at) * isinstance(p, ImageFile) for p in images.values]
        return cls(
            names=full_names(samples),
            contents=contents(samples),
            splits=np.full(count, split, object),
            labels=labels,
            source_labels=labels,
            groups=groups,
            folds=np.full(count, NO_FOLD),
            is_used=np.ones(count, bool),
            is_added=np.zeros(count, bool),
            digests=digests,
            stamps=stamps,
            ids=ids_of(samples),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([vars(p)[name] for p in parts]) for name in parts[0]._arrays}
        return cls(**arrays, ids=join_ids([(part.ids, len(part)) for part in parts]))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def identities(self) -> list[bytes]:
        return with_ids(self.contents, self.ids)

    @property
    def is_stored(self) -> np.ndarray:
        """Whether the run keeps a sample's values itself, in added.parquet."""
        return self.source_labels == ""

    def take(self, rows: np.ndarray) -> Self:
        """The samples at these indices, or of this mask."""
        arrays = {name: array[rows] for name, array in self._arrays.items()}
        return type(self)(**arrays, ids={name: cells[rows] for name, cells in self.ids.items()})

    def as_stored(self) -> Self:
        return replace(self, source_labels=np.full(len(self), "", object))

    def as_fitted(self, held_out: np.ndarray, folds: np.ndarray | int, most: int | None) -> Self:
        """After a fit that held out these rows in `folds`, and used at `most` so many a class."""
        fold_of, is_used = np.full(len(self), NO_FOLD), np.ones(len(self), bool)
        fold_of[held_out] = folds
        if most:
            train = np.flatnonzero((self.splits == "train") & ~self.is_added)
            labels = np.unique(self.labels[train], return_inverse=True)[1]
            is_used[train] = fold_of[train] != NO_FOLD
            # The rest are those that no fold could hold out.
            has_room = np.bincount(labels, is_used[train]) < most
            drawn = at_most_per_class(labels, most, seed=0)
            is_used[train[drawn[has_room[labels[drawn]]]]] = True
        return replace(self, folds=fold_of, is_used=is_used)

    def write(self, path: Path) -> None:
        arrays = self._arrays | {_ID + name: cells for name, cells in self.ids.items()}
        # A file's name need not be valid Unicode.
        arrays["names"] = np.fromiter(map(_encoded, self.names), object)
        with atomically(path) as partial:
            pq.write_table(pa.table({name: as_arrow(a) for name, a in arrays.items()}), partial)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            arrays = {name: _as_numpy(table[name]) for name in table.column_names}
            ids = {n.removeprefix(_ID): arrays.pop(n) for n in list(arrays) if n.startswith(_ID)}
            arrays["names"] = np.fromiter(map(_decoded, arrays["names"]), object)
            return cls(**arrays, ids=ids)
        except (OSError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{path} is missing or damaged: {first_line(error)}") from error

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if name != "ids"}


def read_held_out(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The manifest's rows that were scored without being trained on, and their logits."""
    if not path.exists():
        return np.empty(0, int), None
    try:
        tensors = load_file(path)
        return tensors["rows"], tensors["logits"]
    except (OSError, LookupError, SafetensorError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error


def stamp(file: str, read_at: float) -> int:
    """A number that changes whenever the file does, or 0 if it may have since it was read."""
    try:
        facts = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    if max(facts.st_mtime, facts.st_ctime) >= read_at:
        return 0
    return hash((facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino))


def as_arrow(array: np.ndarray) -> pa.Array:
    if array.dtype.kind != "V":
        return pa.array(array, pa.large_string() if isinstance(array[0], str) else None)
    buffers = [None, pa.py_buffer(array.tobytes())]
    return pa.Array.from_buffers(pa.binary(array.itemsize), len(array), buffers)


def _as_numpy(cells: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_fixed_size_binary(cells.type):
        content = pa.concat_arrays(cells.chunks).buffers()[1]
        return np.frombuffer(content, f"V{cells.type.byte_width}", len(cells))
    return cells.to_numpy()


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def _decoded(name: bytes) -> str:
    return name.decode(errors="surrogatepass")
