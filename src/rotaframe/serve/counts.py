"""Corrected counts of each class, in all and site by site."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.console import say, warn
from rotaframe.data.matching import column_key
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.formats import TABLE_SUFFIXES, is_file, is_frame, is_path
from rotaframe.data.readers.records import from_frame
from rotaframe.data.readers.table import Table
from rotaframe.data.readers.tables import open_table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.decide.counting import Estimate, estimate_counts, estimate_prior
from rotaframe.decide.logits import Likeliest
from rotaframe.decide.trust import UNKNOWN_ABOVE
from rotaframe.errors import InputError, counted
from rotaframe.serve.batches import Batch
from rotaframe.serve.drift import DriftMonitor
from rotaframe.serve.predictor import Predictor
from rotaframe.serve.request import LACKS_TRUST, Asked, Request

Counts = dict[str, Any]

_FILE_AND_ROW = re.compile(r"(.*?)(\[\d+\])?$", re.DOTALL)


def count(
    predictor: Predictor, inputs: Any, reading: Reading, by: str | None, taxonomy: Any
) -> Counts:
    """See `Run.count`."""
    if (trust := predictor.model.trust) is None:
        raise InputError(LACKS_TRUST)
    if not len(trust.labels):
        warn("No sample could be held out in training, so the counts are uncalibrated.")
    request = predictor.request(Asked(taxonomy=taxonomy), reading)
    monitor, files = DriftMonitor(trust, predictor.model.schema), _Files()
    parts, unknown, unreadable = [], [], 0
    sites: list[str] = []
    for some, batch, places in _with_sites(predictor, inputs, reading, by):
        if not (is_new := np.array([files.is_new(name) for name in batch.names])).any():
            continue
        if batch.content is None:
            warn(f"Cannot read {batch.names[0]}: {batch.error}")
            unreadable += 1
            continue
        monitor.see(scored := request.scored(some.take(is_new.nonzero()[0]), batch.content[is_new]))
        parts.append(Likeliest.of(scored.logits))
        unknown.append(scored.novelty > UNKNOWN_ABOVE)
        sites += compress(places, is_new)
    if not parts:
        raise InputError("None of the inputs could be read.")
    if files.repeats:
        say(f"Left out {counted(files.repeats, 'repeat')}: each file is counted once.")
    monitor.report()
    samples = Likeliest.joined(parts)
    is_unknown = np.concatenate(unknown)
    bias = trust.bias_under(estimate_prior([samples], len(trust.counts)))
    whole = estimate_counts(samples, is_unknown, bias)
    counts: Counts = _described(whole, request, len(is_unknown)) | {"unreadable": unreadable}
    if by is None:
        return counts
    rows_at: dict[str, list[int]] = {}
    for row, site in enumerate(sites):
        rows_at.setdefault(site, []).append(row)
    counts["by"] = {}
    for site, rows in sorted(rows_at.items()):
        own = samples.take(np.array(rows))
        estimate = estimate_counts(own, is_unknown[rows], bias, expected=whole.counts + 1)
        counts["by"][site] = _described(estimate, request, len(rows))
    return counts


class _Files:
    """The files, and rows of files, that have been met under any name."""

    def __init__(self) -> None:
        self.seen, self.repeats = set[str](), 0
        self.real_path = lru_cache(1)(lambda name: is_file(name) and os.path.realpath(name))

    def is_new(self, name: str) -> bool:
        file, row = _FILE_AND_ROW.findall(name)[0]
        if not (real := self.real_path(file)):
            return True
        self.repeats += (is_repeat := real + row in self.seen)
        self.seen.add(real + row)
        return not is_repeat


def _described(estimate: Estimate, request: Request, samples: int) -> Counts:
    def listed(names: Sequence[str], estimate: Estimate) -> Counts:
        rows = zip(names, estimate.counts.tolist(), estimate.low, estimate.high, strict=True)
        return {
            name: {"estimate": round(count, 2), "low": int(low), "high": int(high)}
            for name, count, low, high in rows
        }

    found = {
        "counts": listed(request.classes.names, estimate),
        "unknown": round(estimate.unknown, 2),
    }
    ranks = {n: listed(r.groups, estimate.pooled(r.group_of)) for n, r in request.ranks.items()}
    return found | {"samples": samples} | ({"ranks": ranks} if ranks else {})


def _with_sites(
    predictor: Predictor, inputs: Any, reading: Reading, by: str | None
) -> Iterator[tuple[Samples, Batch[np.ndarray], list[str]]]:
    if by is None:
        yield from ((*each, []) for each in predictor.score(predictor.read(inputs, reading)))
        return
    sources = [inputs] if is_path(inputs) or is_frame(inputs) else list(inputs)
    tables = [_table_with(by, source, reading) for source in sources]
    if not any(tables):
        for some, batch in predictor.score(predictor.read(sources, reading)):
            yield some, batch, [] if batch.error else list(map(_folder_of, batch.names))
        return
    for source, table in zip(sources, tables, strict=True):
        if table is None or (cells := table.find("--by", by)) is None:
            raise InputError(f"Only some of the inputs have a column {by!r} for --by.")
        sites, done = cells.map(str).tolist(), 0
        for some, batch in predictor.score(predictor.read(source, reading)):
            yield some, batch, sites[done : (done := done + len(batch.names))]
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
