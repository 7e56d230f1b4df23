"""Samples from several sources as one set, in which each can still be named and recognised."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Self

import numpy as np

from rotaframe.data.kinds.coding import TABLE_KINDS
from rotaframe.data.kinds.column import Column
from rotaframe.data.samples import Samples

ROW_NAME = re.compile(r"(?P<source>.+)\[(?P<row>\d+)\]", re.DOTALL)
"""What a sample is called if it is not a file: `table.csv[0]` is the first below the header."""

# A table's splits share one numbering, so the split adds nothing. Those of an .npz file do not.
_SPLIT_OF_A_TABLE = re.compile(r"(?<!\.npz):(train|val|test)$", re.IGNORECASE)


@dataclass(frozen=True)
class Gathered(Samples):
    full_names: np.ndarray = field(kw_only=True)
    """(N,) names that hold from any working folder."""

    @classmethod
    def from_parts(cls, parts: Sequence[Samples]) -> Self:
        """Parts with the same columns, end to end, under the first one's origin and classes."""
        first = parts[0]
        names = np.array([name for part in parts for name in full_names(part)], object)
        groups = None
        if any(part.groups is not None for part in parts):
            groups = np.concatenate([_groups(part, number) for number, part in enumerate(parts)])
        return cls(
            first.origin,
            {name: _joined([part.columns[name] for part in parts]) for name in first.columns},
            np.concatenate([part.labels for part in parts]),
            first.classes,
            np.arange(len(names)),
            groups,
            first.left_out,
            full_names=names,
        )

    def names(self) -> Iterator[str]:
        return iter(self.full_names)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), full_names=self.full_names[rows])


def full_names(samples: Samples) -> Iterator[str]:
    if isinstance(samples, Gathered):
        yield from samples.names()
        return
    sources: dict[str, str] = {}
    for name in samples.names():
        if (found := ROW_NAME.fullmatch(name)) is None:
            yield os.path.abspath(name)  # noqa: PTH100
            continue
        if (source := found["source"]) not in sources:
            sources[source] = full_source(source)
        yield f"{sources[source]}[{found['row']}]"


def full_source(source: str, locate: Callable[[str], str] = str) -> str:
    """A table's absolute path. Data that came from Python has none, and keeps its description."""
    path = locate(_SPLIT_OF_A_TABLE.sub("", source))
    return os.path.abspath(path) if os.path.exists(path) else path  # noqa: PTH100, PTH110


def are_rows(samples: Samples) -> bool:
    """Whether they are only cells of a table, which two different things may well share."""
    return all(column.kind in TABLE_KINDS for column in samples.columns.values())


def contents(samples: Samples) -> list[bytes]:
    """A hash of each sample's values, whatever the precision that its numbers were stored in."""
    hashes = [blake2b(digest_size=16) for _ in range(len(samples))]
    for column in samples.columns.values():
        are_numbers = column.values.dtype != object
        for each, value in zip(
            hashes, column.values if are_numbers else column.content, strict=True
        ):
            each.update((value.astype("<f8") if are_numbers else value).tobytes())
    return [each.digest() for each in hashes]


def identities(samples: Samples) -> list[bytes]:
    """What makes two samples the same one: their content, and for rows their file's name and place.

    Labels files keep these, so a change here is a change of their format.
    """
    if not are_rows(samples):
        return contents(samples)
    places = (os.fsencode(os.path.basename(name)) for name in full_names(samples))  # noqa: PTH119
    pairs = zip(contents(samples), places, strict=True)
    return [blake2b(content + place, digest_size=16).digest() for content, place in pairs]


def _joined(columns: Sequence[Column]) -> Column:
    return columns[0].followed_by(columns[1:])


def _groups(samples: Samples, part: int) -> np.ndarray:
    """A sample without a group is related to no other."""
    if samples.groups is not None:
        return samples.groups
    return np.array([f"\n{part} {row}" for row in range(len(samples))], str)
