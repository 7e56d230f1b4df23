"""Samples from several sources as one set, in which each keeps its name."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from rotaframe.data.samples import Samples

ROW_NAME = re.compile(r"(?P<source>.+)\[(?P<row>\d+)\]", re.DOTALL)
"""What a sample is called if it is not a file: `table.csv[0]` is the first below the header."""

# A table's splits share one numbering, so the split adds nothing. Those of an .npz file do not.
_SPLIT_OF_A_TABLE = re.compile(r"(?<!\.npz):(train|val|test)$", re.IGNORECASE)


@dataclass(frozen=True)
class NamedSamples(Samples):
    full_names: np.ndarray = field(kw_only=True)
    """(N,) names that hold from any working folder."""

    def names(self) -> Iterator[str]:
        return iter(self.full_names)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), full_names=self.full_names[rows])


def concatenate(parts: Sequence[Samples]) -> NamedSamples:
    """Parts with the same columns, end to end, under the first one's origin and classes.

    A sample's position is its row here. Groups are dropped, since each source has its own.
    """
    first, names = parts[0], np.concatenate([full_names(part) for part in parts])
    fields: dict[str, Any] = vars(first) | {
        "columns": {
            name: column.followed_by([part.columns[name] for part in parts[1:]])
            for name, column in first.columns.items()
        },
        "labels": np.concatenate([part.labels for part in parts]),
        "positions": np.arange(len(names)),
        "groups": None,
        "identifiers": join_ids([(part.identifiers, len(part)) for part in parts]),
        "full_names": names,
    }
    return NamedSamples(**fields)


def join_ids(parts: Sequence[tuple[Mapping[str, np.ndarray], int]]) -> dict[str, np.ndarray]:
    """Columns of ids, each part with its length, end to end. A part that lacks one has gaps."""
    return {
        name: np.concatenate([ids.get(name, np.full(count, "", object)) for ids, count in parts])
        for name in dict.fromkeys(name for ids, _ in parts for name in ids)
    }


def full_names(samples: Samples) -> np.ndarray:
    """(N,) the absolute path of each sample's file, or that of its table with its row."""
    if isinstance(samples, NamedSamples):
        return samples.full_names
    locate = cache(full_source)

    def full_name(name: str) -> str:
        source, _, row = name.rpartition("[")
        is_row = source and row.endswith("]") and row[:-1].isdecimal()
        return f"{locate(source)}[{row}" if is_row else os.path.abspath(name)  # noqa: PTH100

    return np.fromiter(map(full_name, samples.names()), object)


def full_source(source: str, locate: Callable[[str], str] = str) -> str:
    """A table's absolute path. Data that came from Python has none, and keeps its description."""
    path = locate(_SPLIT_OF_A_TABLE.sub("", source))
    return os.path.abspath(path) if os.path.exists(path) else path  # noqa: PTH100, PTH110


def are_rows(samples: Samples) -> bool:
    """Whether they are only cells of a table, which two different things may well share."""
    return all(column.kind in ("number", "date", "category") for column in samples.columns.values())
