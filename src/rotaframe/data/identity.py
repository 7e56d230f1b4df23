"""What a sample is known by: its content and its id, and never its name or position."""

from hashlib import blake2b

import numpy as np

from rotaframe.data.kinds.column import Column, as_bytes
from rotaframe.data.samples import Samples

ROW_HASH = "row_hash"
"""The heading of `row_hashes` in the tables that name rows."""

_NUMBERS_AT_ONCE = 2**22


def contents(samples: Samples) -> np.ndarray:
    """(N,) 64-bit hashes of the samples' values. Images must have been screened.

    Runs and label files keep these, so a change here is a change of their formats.
    """
    columns, digests = samples.columns.values(), []
    step = 1 + _NUMBERS_AT_ONCE // sum(column.form.width for column in columns)
    for rows in np.split(np.arange(len(samples)), range(step, len(samples), step)):
        values = np.hstack([_canonical(column.take(rows)) for column in columns])
        digests += [blake2b(row.tobytes(), digest_size=8).digest() for row in values]
    return np.frombuffer(b"".join(digests), "<u8")


def identities(samples: Samples) -> list[bytes]:
    """16 bytes for each sample, which two share only if they have the same content and ids."""
    ids = [cells.tolist() for _, cells in sorted(samples.identifiers.items())]
    texts = ("\0".join(filter(None, row)) for row in zip(row_hashes(samples), *ids, strict=True))
    return [blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts]


def row_hashes(samples: Samples) -> list[str]:
    """`contents` as words, which no spreadsheet takes for numbers."""
    return [f"h{content:016x}" for content in contents(samples).tolist()]


def _canonical(column: Column) -> np.ndarray:
    """(N, k) bytes. Fractions count to 32 bits, since spreadsheets and parsers alter the rest."""
    if column.values.dtype == object:
        return column.content
    values = column.values.astype("<f8")
    if column.kind != "date":
        with np.errstate(over="ignore"):
            values = np.where(values == np.rint(values), values, values.astype(np.float32))
    # NaN and zero each have more than one pattern of bits.
    return as_bytes(np.where(np.isnan(values), np.nan, values + 0.0))
