"""Reading what each mistake costs."""

import csv
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.readers.decoding import format_of, read_text
from rotaframe.data.spelling import composed, respelt
from rotaframe.errors import InputError, first_line, look_up

Costs = str | os.PathLike[str] | Mapping[Any, Any] | None
"""By true class, the cost of each answer or of any wrong one; or a file of them."""

_ANSWER_HEADINGS = ("predicted", "prediction", "answer")


def read_costs(costs: Costs, classes: Sequence[str], encoding: str | None) -> np.ndarray:
    """(C, C), a row for each true class. A mistake that is not listed costs 1, a right answer 0."""
    index, matrix = {name: n for n, name in enumerate(classes)}, 1 - np.eye(len(classes))

    @cache
    def place(name: object) -> int:
        return look_up("class", respelt([composed(str(name).strip())], classes)[0], index)

    try:
        for true, answer, cost in _entries(costs, encoding):
            wrong = np.arange(len(classes)) != place(true)
            matrix[place(true), wrong if answer is None else place(answer)] = float(cost)
    except (ValueError, TypeError, AttributeError, OSError, csv.Error) as error:
        raise InputError(
            f"Cannot read --costs: {first_line(error).rstrip('.')}. It takes a CSV file with a row "
            "for each true class and a column for each answer, or true, predicted and cost."
        ) from error
    if not np.isfinite(matrix).all():
        raise InputError("--costs must be finite numbers.")
    return matrix


def _entries(costs: Any, encoding: str | None) -> Iterator[tuple[Any, Any, Any]]:
    """The true class, the answer or None for every wrong one, and the cost."""
    if isinstance(costs, str | os.PathLike):
        text = read_text(path := Path(costs).expanduser(), encoding)
        if format_of(path) != ".json":
            yield from _entries_of_table(text)
            return
        costs = json.loads(text)
    for true, row in costs.items():
        answers = row if isinstance(row, Mapping) else {None: row}
        yield from ((true, answer, cost) for answer, cost in answers.items())


def _entries_of_table(text: str) -> Iterator[tuple[str, str | None, str]]:
    lines = text.strip("\n").splitlines()
    separator = max("\t;,", key=text.partition("\n")[0].count)
    header, *rows = (row for row in csv.reader(lines, delimiter=separator) if any(row))
    keys = [name.strip().lower() for name in header]
    for row in rows:
        cells = dict(zip(keys, row, strict=True))
        if "cost" in cells:
            cost = cells.pop("cost")
            answer = next((cells.pop(key) for key in _ANSWER_HEADINGS if key in cells), None)
            true, *rest = cells.values()
            entries = [(true, rest[0] if rest else answer, cost)]
        else:
            entries = [(row[0], *each) for each in zip(header[1:], row[1:], strict=True)]
        for true, answer, cost in entries:
            if cost.strip():
                yield true, answer, cost if separator == "," else cost.replace(",", ".")
