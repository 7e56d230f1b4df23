"""Citation graphs with the Planetoid splits: the original ind.NAME.* files, or one .npz file."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from rotaframe.data.readers import inert
from rotaframe.data.readers.arrays import load_arrays
from rotaframe.errors import InputError, first_line, some

_VALIDATION_NODES = 500


@dataclass(frozen=True)
class Graph:
    features: np.ndarray
    """(N, d)."""
    labels: np.ndarray
    """(N,), and −1 where unknown."""
    edges: np.ndarray
    """(E, 2), each undirected edge once."""
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @cached_property
    def content(self) -> bytes:
        return self.features.tobytes() + self.edges.tobytes()


def read_graph(path: Path) -> Graph:
    """`path` is an .npz file with `Graph`'s fields, or the file ind.NAME.graph."""
    graph = _read_npz(path) if path.suffix == ".npz" else _read_planetoid(path)
    split = np.concatenate([graph.train, graph.val, graph.test])
    nodes = np.concatenate([split, graph.edges.ravel()])
    if not (0 <= nodes.min() <= nodes.max() < len(graph.features) == len(graph.labels)):
        raise InputError(f"{path} refers to nodes that it has no features or labels for.")
    if graph.labels[split].min() < 0:
        raise InputError(f"{path} has unlabelled nodes in its splits.")
    return graph


def _read_npz(path: Path) -> Graph:
    arrays, names = load_arrays(path), [field.name for field in fields(Graph)]
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"{path} lacks the arrays {some(missing, 6)}.")
    return Graph(arrays["features"], *(arrays[name].astype(np.int64) for name in names[1:]))


def _read_planetoid(path: Path) -> Graph:
    """Nodes are the rows of allx, then the rows of tx at the numbers in test.index."""
    file, parts = path, {}
    try:
        for name in ("graph", "y", "allx", "ally", "tx", "ty"):
            content = inert.parse((file := path.with_suffix(f".{name}")).read_bytes())
            parts[name] = _edges(content) if name == "graph" else _dense(content)
        test = np.array((file := path.with_suffix(".test.index")).read_text().split(), np.int64)
        known, labelled = len(parts["allx"]), len(parts["y"])
        rows = np.concatenate([np.arange(known), test])
        # Citeseer skips some numbers. Those nodes have edges, but no features or label.
        features = np.zeros((rows.max() + 1, parts["allx"].shape[1]), np.float32)
        labels = np.full(len(features), -1)
        features[rows] = np.concatenate([parts["allx"], parts["tx"]])
        labels[rows] = np.concatenate([parts["ally"], parts["ty"]]).argmax(1)
    except (OSError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a whole Planetoid file: {first_line(error)}.") from error
    val = np.arange(labelled, min(labelled + _VALIDATION_NODES, known))
    return Graph(features, labels, parts["graph"], np.arange(labelled), val, np.sort(test))


def _dense(record: inert.Record) -> np.ndarray:
    if not isinstance(record.state, dict):
        return inert.as_array(record)
    parts = (inert.as_array(record.state[name]) for name in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(tuple(parts), shape=record.state["_shape"])
    matrix.check_format(full_check=True)
    return matrix.toarray()


def _edges(content: Any) -> np.ndarray:
    neighbours = content.items if isinstance(content, inert.Record) else content
    pairs = {(min(a, b), max(a, b)) for a, others in neighbours.items() for b in others if a != b}
    return np.array(sorted(pairs), np.int64)
