"""The samples that a report shows, with their thumbnails inside it."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.named import ROW_NAME
from rotaframe.data.samples import Samples

_CARDS_SHOWN = 12
_CARDS_PER_CLASS = 2
_THUMBNAIL_SIDE = 128
_CHARACTERS_SHOWN = 280
_CELLS_SHOWN = 40


def cards(samples: Samples, disputed: Iterable[tuple[int, int, float]]) -> list[dict[str, Any]]:
    """The first of these rows, each with another class and its probability. No class fills it."""
    allowed = max(_CARDS_PER_CLASS, _CARDS_SHOWN // len(samples.classes))
    found: list[dict[str, Any]] = []
    shown = Counter[int]()
    for row, predicted, confidence in disputed:
        label = samples.labels[row]
        shown[label] += 1
        if shown[label] <= allowed:
            (name,) = (sample := samples.take(np.array([row]))).names()
            found.append(
                {
                    "name": name,
                    "file": _short_name(name),
                    "cells": _cells(sample),
                    "image": _thumbnail(samples, row),
                    "text": _excerpt(sample),
                    "label": samples.classes[label],
                    "predicted": samples.classes[predicted],
                    "confidence": confidence,
                }
            )
        if len(found) == _CARDS_SHOWN:
            break
    return found


def _short_name(name: str) -> str:
    """A row of a file is numbered as a spreadsheet would, with the headings in row 1."""
    if (row := ROW_NAME.fullmatch(name := Path(name).name)) is None:
        return name
    if Path(file := row["source"].partition(":")[0]).suffix in ("", ".npz"):
        return f"{name}, counting from 0"
    return f"Row {int(row['row']) + 2} of {file}, where the headings are row 1"


def _cells(sample: Samples) -> dict[str, str]:
    """A row's identifiers and values, less those that are empty or are shown apart."""
    cells = {name: str(value) for name, (value,) in sample.identifiers.items()}
    for name, column in sample.columns.items():
        if column.kind not in ("image", "text"):
            cells.setdefault(name, column.preview(0))
    return dict([(name, text) for name, text in cells.items() if text][:_CELLS_SHOWN])


def _excerpt(sample: Samples) -> str:
    text = "".join(texts_of(sample))
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…"


def _thumbnail(samples: Samples, row: int) -> str | None:
    if samples.images is None:
        return None
    try:
        image = samples.pictures[row].open(_THUMBNAIL_SIDE, OWN_RANGE)
    except UnreadableImage:
        return None
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
