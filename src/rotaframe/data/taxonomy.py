"""The groups that classes belong to, such as genus and family."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from rotaframe.console import warn
from rotaframe.data.matching import column_key
from rotaframe.data.readers.formats import is_file, is_path
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import composed, respelt
from rotaframe.errors import InputError, some

if TYPE_CHECKING:
    from rotaframe.data.samples import Samples

_PATH_HEADINGS = {"path", "ancestors", "lineage", "taxonomy", "hierarchy", "parent"}
_BETWEEN_GROUPS = re.compile(r"\s*[/>;|]\s*")


class Rank(NamedTuple):
    """One way to part the classes. A class without a group at this rank stands for itself."""

    groups: list[str]
    """Their names. Those that share one get their ancestors' too, as in `Aves/other`."""
    group_of: np.ndarray
    """(C,) indices into `groups`."""


@dataclass(frozen=True)
class Taxonomy:
    ancestors: Mapping[str, Sequence[str]]
    """Each class's groups, the broadest first. A rank that it skips is an empty string."""
    rank_names: Sequence[str] = ()
    is_of_folders: bool = False

    @classmethod
    def read(cls, source: object, classes: Sequence[str], reading: Reading) -> Self:
        """From `{class: path}`, or a table of classes beside a path or a column for each rank."""
        columns = _columns_of(source, classes, Reading(encoding=reading.encoding))

        def matches(name: str) -> int:
            return len(set(respelt(columns[name], classes)).intersection(classes))

        if len(columns) < 2 or not matches(own := max(columns, key=matches)):
            raise InputError(
                f"--taxonomy needs a column of the classes ({some(classes)}), beside a path such "
                "as birds/owls or a column for each rank."
            )
        labels = respelt(columns.pop(own), classes)
        if path := next((name for name in columns if column_key(name) in _PATH_HEADINGS), None):
            ranks, paths = [], [_BETWEEN_GROUPS.split(cell.strip("/")) for cell in columns[path]]
        else:
            ranks = _broadest_first(columns)
            paths = [[columns[rank][row] for rank in ranks] for row in range(len(labels))]
        ancestors = dict(zip(labels, paths, strict=True))
        if twice := {n for n, path in zip(labels, paths, strict=True) if ancestors[n] != path}:
            raise InputError(f"--taxonomy puts {some(sorted(twice))} in more than one place.")
        if missing := [name for name in classes if name not in ancestors]:
            warn(f"--taxonomy does not list {some(missing)}, so they belong to no group.")
        return cls(ancestors, ranks)

    def ranks(self, classes: Sequence[str]) -> dict[str, Rank]:
        """By name, the broadest first. A rank that joins all the classes, or none, is left out."""
        paths, ranks = [tuple(self.ancestors.get(name, ())) for name in classes], {}
        for depth in range(1, 1 + max(map(len, paths))):
            nodes = [
                path[:depth] if any(path[depth - 1 : depth]) else (*path[:depth], "", name)
                for name, path in zip(classes, paths, strict=True)
            ]
            index = {node: place for place, node in enumerate(dict.fromkeys(nodes))}
            uses = Counter(node[-1] for node in index)
            names = ["/".join(filter(None, n)) if uses[n[-1]] > 1 else n[-1] for n in index]
            if 1 < len(index) < len(classes):
                title = self.rank_names[depth - 1] if self.rank_names else f"level {depth}"
                ranks[title] = Rank(names, np.array([index[node] for node in nodes]))
        return ranks


def nested_folders(root: Path, files: Sequence[str]) -> tuple[list[str], Taxonomy]:
    """Each file's class, which is the folder that it lies in, and the folders above those."""
    paths = [tuple(map(composed, Path(file).parent.relative_to(root).parts)) for file in files]
    uses = Counter(path[-1] for path in set(paths))
    names = {path: "/".join(path) if uses[path[-1]] > 1 else path[-1] for path in set(paths)}
    # Files that lie beside subfolders are a class within the group of the same name.
    groups = {path[:depth] for path in names for depth in range(len(path))}
    ancestors = {names[path]: path if path in groups else path[:-1] for path in sorted(names)}
    return [names[path] for path in paths], Taxonomy(ancestors, is_of_folders=True)


def inner_folders(samples: "Samples") -> list[str]:
    """The folders within class folders, if most files lie in one and classes do not share them."""
    if samples.label_column is not None:
        return []
    folders = [Path(name).parent for name in samples.names()]
    labels = np.array(samples.classes)[samples.labels]
    inner = [f for f, label in zip(folders, labels, strict=True) if label in f.parts[:-1]]
    inner = [folder for folder in inner if folder.name not in samples.classes]
    names = [folder.name for folder in dict.fromkeys(inner)]
    is_nested = 2 * len(inner) > len(samples) and len(set(names)) > len(samples.classes)
    return names if is_nested and 2 * len(set(names)) > len(names) else []


def _columns_of(source: object, classes: Sequence[str], reading: Reading) -> dict[str, list[str]]:
    from rotaframe.data.readers.tables import (
        open_table,
    )  # It makes `Samples`, which need this file.

    if isinstance(source, Mapping):
        paths = [
            "/".join(map(str, p)) if isinstance(p, list | tuple) else p for p in source.values()
        ]
        return {"label": list(map(str, source)), "path": [str(path or "") for path in paths]}
    if not (is_path(source) and is_file(path := Path(str(source)).expanduser())):
        raise InputError(f"--taxonomy {source}: there is no such file.")
    table = open_table(path, reading, {"label", "species", *_PATH_HEADINGS})
    if any(cells.name in classes for cells in table.columns):  # It has no header.
        table = open_table(path, reading, ["column 1"])
    return {cells.name: cells.map(composed).tolist() for cells in table.columns}


def _broadest_first(columns: dict[str, list[str]]) -> list[str]:
    """A column in which no value repeats, such as a common name, is no rank."""
    filled = {name: list(filter(None, cells)) for name, cells in columns.items()}
    sizes = {name: len(cells) / len(set(cells)) for name, cells in filled.items() if cells}
    ranks = sorted((name for name in sizes if sizes[name] > 1), key=lambda name: -sizes[name])
    for broad, narrow in pairwise(ranks):
        parents = defaultdict(set)
        for parent, group in zip(columns[broad], columns[narrow], strict=True):
            parents[group].add(parent)
        if split := [group for group, each in parents.items() if group and len(each - {""}) > 1]:
            warn(
                f"--taxonomy has the {narrow} {some(split)} in more than one {broad}, so each is "
                "taken for several groups. Remove any column that is not a rank."
            )
    return ranks
