"""Telling which samples of two sets are the same ones, by columns of keys."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.runs.stored.manifest import as_arrow

Key = tuple[np.ndarray, np.ndarray]
"""One column: its (N,) values for our samples, and its (M,) values for theirs."""


def pair(*passes: Sequence[Key]) -> np.ndarray:
    """(N,) the row of theirs that each of ours is paired with, one to one, or −1.

    Each pass pairs those that are still free and agree in all of its keys, equal ones in order.
    """
    first = passes[0][0]
    rows, is_free = np.full(len(first[0]), -1), np.ones(len(first[1]), bool)
    for keys in passes:
        ours, theirs = np.flatnonzero(rows < 0), np.flatnonzero(is_free)
        if len(ours) and len(theirs):
            codes = joint_codes([(a[ours], b[theirs]) for a, b in keys])
            one, other = (each * (len(ours) + len(theirs)) + _occurrences(each) for each in codes)
            _, mine, yours = np.intersect1d(one, other, assume_unique=True, return_indices=True)
            rows[ours[mine]], is_free[theirs[yours]] = theirs[yours], False
    return rows


def joint_codes(keys: Sequence[Key]) -> tuple[np.ndarray, np.ndarray]:
    """`codes_of` for both sets, in one numbering."""
    codes, count = codes_of(map(np.concatenate, keys)), len(keys[0][0])
    return codes[:count], codes[count:]


def codes_of(columns: Iterable[np.ndarray]) -> np.ndarray:
    """(N,) numbers from 0, which two rows share only if they agree in every column."""
    first, *others = map(_codes, columns)
    for codes in others:
        first = np.unique(first * len(codes) + codes, return_inverse=True)[1]
    return first


def shared_ids(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> list[Key]:
    """The columns of ids that both sets have filled in."""
    both = [(cells, theirs[name]) for name, cells in ours.items() if name in theirs]
    return [(plain_ids(a), plain_ids(b)) for a, b in both if any(a) and any(b)]


def plain_ids(cells: np.ndarray) -> np.ndarray:
    """Without what programs change: a spreadsheet writes 007 as 7, and pandas 7 as 7.0."""
    is_altered = pc.match_substring_regex(pa.array(cells, pa.string()), r"^(0\d+|\d+[.,]0)$")
    plain, rows = cells.copy(), np.flatnonzero(is_altered)
    plain[rows] = [str(int(cell.removesuffix(".0").removesuffix(",0"))) for cell in cells[rows]]
    return plain


def is_unique(cells: np.ndarray) -> np.ndarray:
    """(N,) whether an id is filled in, and no other row has it."""
    codes = _codes(cells)
    return (np.bincount(codes)[codes] == 1) & (cells != "")


def _codes(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.empty(0, np.int64)
    try:
        cells = as_arrow(values)
    except UnicodeError:  # A file's name need not be valid Unicode.
        cells = pa.array(map(ascii, values))
    return pc.dictionary_encode(cells).indices.to_numpy().astype(np.int64)


def _occurrences(codes: np.ndarray) -> np.ndarray:
    """(N,) how many earlier rows have the same code."""
    order, counts = np.argsort(codes, kind="stable"), np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
