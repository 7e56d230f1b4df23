"""One sample, as the page shows it."""

import io
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np
from sklearn.metrics import mutual_info_score

from rotaframe.data.kinds.column import Column
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.pictures import Picture
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.survey import Survey

SIDES = {"small": 256, "large": 1600}

_CHARACTERS_ON_A_CARD = 600
_CELLS_ON_A_CARD = 6
_ROWS_TO_RANK_COLUMNS = 5000
_BINS = 8
_NUMBERS_OF_A_VECTOR = 6


class Cards:
    def __init__(self, catalogue: Catalogue, survey: Survey) -> None:
        self._catalogue, self._survey = catalogue, survey
        columns = catalogue.samples.columns
        self._texts = next((each.values for each in columns.values() if each.kind == "text"), None)
        rows = np.arange(catalogue.own)[:: 1 + catalogue.own // _ROWS_TO_RANK_COLUMNS]
        cells = [(key, each) for key, each in columns.items() if each.kind not in ("image", "text")]
        # A card has room for few columns, so those that say most about the class come first.
        self._cells = sorted(
            cells, key=lambda cell: -_information(cell[1].values[rows], catalogue.labels[rows])
        )

    def __call__(self, rows: Iterable[int], *, whole: bool = False) -> list[dict[str, Any]]:
        return [self._card(int(row), whole) for row in rows]

    def _card(self, row: int, whole: bool) -> dict[str, Any]:
        catalogue, survey = self._catalogue, self._survey
        name, label = catalogue.samples.full_names[row], catalogue.labels[row]
        candidates = zip(survey.candidates[row], survey.probabilities[row].tolist(), strict=True)
        characters, cells = (None, None) if whole else (_CHARACTERS_ON_A_CARD, _CELLS_ON_A_CARD)
        return {
            "id": row,
            "name": name,
            "file": PurePath(name).name,
            "label": catalogue.classes[label] if label >= 0 else None,
            "yours": bool(catalogue.decided_at[row]),
            "skipped": bool(catalogue.is_skipped[row]),
            "status": str(survey.statuses[row]),
            "candidates": [[catalogue.classes[number], p] for number, p in candidates if p > 0],
            "image": catalogue.samples.images is not None,
            "text": None if self._texts is None else self._texts[row][:characters],
            "cells": [[key, _cell(column, row)] for key, column in self._cells[:cells]],
        }


def rendered(picture: Picture, side: int) -> tuple[bytes, str]:
    """Decoded as the model sees it, and encoded anew, so that no user's file is sent as it is."""
    image = picture.open(side, OWN_RANGE)
    image.thumbnail((side, side))
    # A tiny image is magnified on the page, and JPEG's blocks would be too.
    kind = "png" if max(image.size) < SIDES["small"] // 2 else "jpeg"
    image.save(content := io.BytesIO(), kind, quality=88, compress_level=1)
    return content.getvalue(), f"image/{kind}"


def _cell(column: Column, row: int) -> str:
    value = column.values[row]
    if column.kind == "category":
        return value
    if column.kind == "vector":
        shown = ", ".join(f"{each:.3g}" for each in value[:_NUMBERS_OF_A_VECTOR])
        return shown + (", …" if len(value) > _NUMBERS_OF_A_VECTOR else "")
    if np.isnan(value):
        return ""
    if column.kind == "date":
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    return np.format_float_positional(value, trim="-") if 1e-6 < abs(value) < 1e16 else f"{value:g}"


def _information(values: np.ndarray, labels: np.ndarray) -> float:
    """Between a column, in at most eight bins of its sorted values, and the labels."""
    if values.ndim > 1:
        return 0
    distinct, codes = np.unique(values, return_inverse=True)
    return mutual_info_score(codes * _BINS // len(distinct), labels)
