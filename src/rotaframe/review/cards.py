"""One sample, as the page shows it."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from sklearn.metrics import mutual_info_score

from rotaframe.console import hushed
from rotaframe.data.identity import ROW_HASH, identities, row_hashes
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.pictures import Picture
from rotaframe.data.named import ROW_NAME
from rotaframe.data.readers.decoding import format_of
from rotaframe.data.readers.formats import TABLE_SUFFIXES
from rotaframe.data.readers.table import Cells
from rotaframe.data.readers.tables import read_table_inputs
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.pile import open_with_header
from rotaframe.review.queues import Queues

SIDES = {"small": 256, "large": 1600}

_CHARACTERS_ON_A_CARD = 600
_CELLS_ON_A_CARD = 6
_ROWS_TO_RANK_COLUMNS = 5000
_BINS = 8


class Cards:
    def __init__(self, catalogue: Catalogue, queues: Queues, reading: Reading) -> None:
        self._catalogue, self._queues = catalogue, queues
        self._written = _written_rows(catalogue, reading)
        columns = catalogue.samples.columns
        self._text = next((key for key, each in columns.items() if each.kind == "text"), None)
        rows = np.arange(catalogue.own)[:: 1 + catalogue.own // _ROWS_TO_RANK_COLUMNS]
        inputs = [key for key, each in columns.items() if each.kind not in ("image", "text")]
        # A card has room for few columns: an id, and those that say most about the class.
        inputs.sort(
            key=lambda key: -_information(columns[key].values[rows], catalogue.labels[rows])
        )
        self._first = list(dict.fromkeys([*list(catalogue.samples.identifiers)[:1], *inputs]))

    def __call__(self, rows: Iterable[int], *, whole: bool = False) -> list[dict[str, Any]]:
        return [self._card(int(row), whole) for row in rows]

    def table(self, rows: np.ndarray) -> tuple[list[str], list[list[str]]]:
        """The header and the lines of a table of labels for `update`. A row has all its cells."""
        catalogue, samples = self._catalogue, self._catalogue.samples.take(rows)
        lines = [
            {"path": name, "label": catalogue.classes[label]}
            for name, label in zip(samples.names(), catalogue.labels[rows], strict=True)
        ]
        if samples.images is None and any(map(ROW_NAME.fullmatch, samples.names())):
            for row, line, content in zip(rows, lines, row_hashes(samples), strict=True):
                line |= self._cells(row) | line | {ROW_HASH: content}
        header = list(dict.fromkeys(["path", "label", *(key for line in lines for key in line)]))
        return header, [[line.get(key, "") for key in header] for line in lines]

    def _card(self, row: int, whole: bool) -> dict[str, Any]:
        catalogue, scores = self._catalogue, self._queues.scores
        name, label = catalogue.samples.full_names[row], catalogue.labels[row]
        candidates = zip(scores.candidates[row], scores.probabilities[row].tolist(), strict=True)
        text = self._text and catalogue.samples.columns[self._text].values[row]
        cells = self._cells(row, None if whole else self._first[:_CELLS_ON_A_CARD])
        return {
            "id": row,
            "name": name,
            "file": PurePath(name).name,
            "label": catalogue.classes[label] if label >= 0 else None,
            "yours": bool(catalogue.decided_at[row]),
            "skipped": bool(catalogue.is_skipped[row]),
            "status": str(scores.statuses[row]),
            "candidates": [[catalogue.classes[number], p] for number, p in candidates if p > 0],
            "image": catalogue.samples.images is not None,
            "text": text and text[: None if whole else _CHARACTERS_ON_A_CARD],
            "cells": [[key, cell] for key, cell in cells.items() if key != self._text],
        }

    def _cells(self, row: int, keys: list[str] | None = None) -> dict[str, str]:
        """As the row's file has them, or else as they were read. Without `keys`, all of them."""
        samples, (written, line) = self._catalogue.samples, self._written.get(row, ({}, 0))
        inputs = [key for key, column in samples.columns.items() if column.kind != "image"]

        def cell(key: str) -> str:
            if key in written:
                return written[key].text(line)
            column = samples.columns.get(key)
            return samples.identifiers[key][row] if column is None else column.preview(row)

        every = [*written, *samples.identifiers, *inputs]
        return {key: cell(key) for key in (every if keys is None else keys)}


def rendered(picture: Picture, side: int) -> tuple[bytes, str]:
    """Decoded as the model sees it, and encoded anew, so that no user's file is sent as it is."""
    image = picture.open(side, OWN_RANGE)
    image.thumbnail((side, side))
    # A tiny image is magnified on the page, and JPEG's blocks would be too.
    kind = "png" if max(image.size) < SIDES["small"] // 2 else "jpeg"
    image.save(content := io.BytesIO(), kind, quality=88, compress_level=1)
    return content.getvalue(), f"image/{kind}"


def _information(values: np.ndarray, labels: np.ndarray) -> float:
    """Between a column, in at most eight bins of its sorted values, and the labels."""
    if values.ndim > 1 or not len(values):
        return 0
    distinct, codes = np.unique(values, return_inverse=True)
    return mutual_info_score(codes * _BINS // len(distinct), labels)


def _written_rows(
    catalogue: Catalogue, reading: Reading
) -> dict[int, tuple[dict[str, Cells], int]]:
    """For each sample that a table still holds, that table's columns and its row there.

    A sample has only the model's inputs and its ids, and a person may need a note beside them.
    """
    samples, found = catalogue.samples, {}
    named = map(ROW_NAME.fullmatch, samples.names()) if samples.images is None else ()
    for source in map(Path, {name["source"] for name in named if name}):
        if not source.is_file() or format_of(source) not in TABLE_SUFFIXES:
            continue
        with suppress(InputError), hushed():
            table = open_with_header(source, reading, list(samples.schema))
            read = read_table_inputs(table, reading, samples.schema).with_columns(samples.schema)
            columns = {c.key: c for c in table.columns if not c.is_nested and c.key != "label"}
            for line, (name, identity) in enumerate(
                zip(read.names(), identities(read), strict=True)
            ):
                row = catalogue.row_of.get(identity)
                if row is not None and samples.full_names[row] == name:
                    found[row] = columns, line
    return found
