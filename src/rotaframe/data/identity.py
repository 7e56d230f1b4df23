"""What a sample is known by: its content and its id, and never its name or position."""

import re
from collections.abc import Mapping
from hashlib import blake2b

import numpy as np

from rotaframe.data.kinds.column import Column, as_bytes
from rotaframe.data.samples import Samples

ROW_HASH = "row_hash"
"""The heading of `row_hashes` in the tables that name rows."""

_ROW_NUMBERS = re.compile(r"(column|unnamed:?|level) \d+|index|idx|row ?(n[or]\.?|num(ber)?)?")
_NUMBERS_AT_ONCE = 2**20


def contents(samples: Samples, *, exact: bool = False) -> np.ndarray:
    """(N,) 16-byte hashes of the samples' values. Images must have been screened.

    Unless `exact`, fractions count to 32 bits, since spreadsheets and parsers alter the rest.
    Runs and label files keep these hashes, so a change here is a change of their formats.
    """
    columns, digests = samples.columns.values(), bytearray()
    step = 1 + _NUMBERS_AT_ONCE // sum(column.form.width for column in columns)
    for start in range(0, len(samples), step):
        rows = np.arange(start, min(start + step, len(samples)))
        values = np.hstack([_as_bytes(column.take(rows), exact) for column in columns])
        digests += b"".join([_hash(row.tobytes()) for row in values])
    return np.frombuffer(digests, "V16")


def ids_of(samples: Samples) -> dict[str, np.ndarray]:
    """The identifiers that tell equal samples apart: neither inputs nor mere row numbers."""
    return {
        name: cells
        for name, cells in sorted(samples.identifiers.items())
        if name not in samples.columns and not _ROW_NUMBERS.fullmatch(name)
    }


def identities(samples: Samples) -> list[bytes]:
    """16 bytes for each sample, which two share only if they have the same content and ids."""
    return with_ids(contents(samples), ids_of(samples))


def with_ids(hashes: np.ndarray, ids: Mapping[str, np.ndarray]) -> list[bytes]:
    """The identities of samples with these `contents` and `ids_of`."""
    rows = zip(hashes.tolist(), *(ids[name] for name in sorted(ids)), strict=True)
    return [
        _hash(content + "\0".join(filter(None, cells)).encode()) if any(cells) else content
        for content, *cells in rows
    ]


def row_hashes(samples: Samples) -> list[str]:
    """The start of `contents` as words, which no spreadsheet takes for numbers."""
    return [f"h{content[:8].hex()}" for content in contents(samples).tolist()]


def _hash(content: bytes) -> bytes:
    return blake2b(content, digest_size=16).digest()


def _as_bytes(column: Column, exact: bool) -> np.ndarray:
    if column.values.dtype == object:
        return column.content
    values = column.values.astype("<f8")
    if exact:
        return as_bytes(values)
    if column.kind != "date":
        with np.errstate(over="ignore"):
            values = np.where(values == np.rint(values), values, values.astype(np.float32))
    # NaN and zero each have more than one pattern of bits.
    return as_bytes(np.where(np.isnan(values), np.nan, values + 0.0))
