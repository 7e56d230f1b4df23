"""Corrected counts of each class, in all and site by site."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import warn
from rotaframe.data.matching import column_key
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_frame, is_path
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import Table
from rotaframe.data.readers.tables import open_table
from rotaframe.data.reading import Reading
from rotaframe.decide.counting import Estimate, Likeliest, estimate_counts
from rotaframe.decide.trust import UNKNOWN_ABOVE
from rotaframe.errors import InputError
from rotaframe.serve.answers import LACKS_TRUST
from rotaframe.serve.batches import Batch
from rotaframe.serve.predictor import Predictor

Counts = dict[str, Any]


def count(predictor: Predictor, inputs: Any, reading: Reading, by: str | None) -> Counts:
    """See `Run.count`."""
    if (trust := predictor.trust) is None:
        raise InputError(LACKS_TRUST)
    if not len(trust.labels):
        warn("No sample could be held out in training, so the counts are uncalibrated.")
    uniform, names = predictor.classes.shift("uniform"), predictor.classes.names
    parts, unknown, sites, unreadable = [], [], [], 0
    for batch, places in _with_sites(predictor, inputs, reading, by):
        if batch.content is None:
            warn(f"Cannot read {batch.names[0]}: {batch.error}")
            unreadable += 1
            continue
        logits = batch.content + uniform
        parts.append(Likeliest.of(logits + trust.bias.shift))
        unknown.append(trust.novelty(logits) > UNKNOWN_ABOVE)
        sites += places
    if not parts:
        raise InputError("None of the inputs could be read.")
    samples = Likeliest(*map(np.concatenate, zip(*parts, strict=True)))
    is_unknown = np.concatenate(unknown)
    whole = estimate_counts(samples, is_unknown, trust.bias)
    counts: Counts = _described(whole, names, len(is_unknown)) | {"unreadable": unreadable}
    if by is None:
        return counts
    rows_at: dict[str, list[int]] = {}
    for row, site in enumerate(sites):
        rows_at.setdefault(site, []).append(row)
    counts["by"] = {}
    for site, rows in sorted(rows_at.items()):
        own = samples.take(np.array(rows))
        estimate = estimate_counts(own, is_unknown[rows], trust.bias, expected=whole.counts + 1)
        counts["by"][site] = _described(estimate, names, len(rows))
    return counts


def _described(estimate: Estimate, names: tuple[str, ...], samples: int) -> Counts:
    rows = zip(names, estimate.counts.tolist(), estimate.low, estimate.high, strict=True)
    counts = {
        name: {"estimate": round(count, 2), "low": int(low), "high": int(high)}
        for name, count, low, high in rows
    }
    return {"counts": counts, "unknown": round(estimate.unknown, 2), "samples": samples}


def _with_sites(
    predictor: Predictor, inputs: Any, reading: Reading, by: str | None
) -> Iterator[tuple[Batch[np.ndarray], list[str]]]:
    if by is None:
        yield from ((batch, []) for batch in predictor.score(inputs, reading))
        return
    sources = [inputs] if is_path(inputs) or is_frame(inputs) else list(inputs)
    tables = [_table_with(by, source, reading) for source in sources]
    if not any(tables):
        for batch in predictor.score(sources, reading):
            yield batch, list(map(_folder_of, batch.names)) if batch.content is not None else []
        return
    for source, table in zip(sources, tables, strict=True):
        if table is None or (cells := table.find("--by", by)) is None:
            raise InputError(f"Only some of the inputs have a column {by!r} for --by.")
        sites, done = cells.map(str).tolist(), 0
        for batch in predictor.score(source, reading):
            yield batch, sites[done : (done := done + len(batch.names))]
        if done != len(sites):
            raise InputError(f"{table.origin} has {len(sites):,} rows but {done:,} samples.")


def _table_with(column: str, source: Any, reading: Reading) -> Table | None:
    """The source as a table that has this column. Only "folder" can do without one."""
    table = from_frame("input", source) if is_frame(source) else None
    path = Path(source).expanduser() if is_path(source) else None
    if path and path.is_file() and format_of(path) in set(TABLE_SUFFIXES) - {".txt"}:
        table = open_table(path, reading, {column_key(column)})
    if column == "folder":
        return table if table is not None and column in table.keys else None
    if table is None:
        raise InputError(
            f"--by {column} needs tables with that column. For files, try --by folder."
        )
    table.find("--by", column)
    return table


def _folder_of(name: str) -> str:
    if not Path(name).is_file():
        raise InputError(f"--by folder needs files, and {name} is not one. Name a column instead.")
    return str(Path(name).parent)
