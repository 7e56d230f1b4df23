"""One sample, as the page shows it."""

import io
from pathlib import PurePath
from typing import Any

import numpy as np

from rotaframe.data.kinds.column import Column
from rotaframe.data.kinds.depth import OWN_RANGE
from rotaframe.data.kinds.pictures import Picture
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.survey import Survey

SIDES = {"small": 256, "large": 1600}

_CHARACTERS_ON_A_CARD = 600
_CELLS_ON_A_CARD = 12
_NUMBERS_OF_A_VECTOR = 6


def card(row: int, catalogue: Catalogue, survey: Survey, *, whole: bool = False) -> dict[str, Any]:
    name, label = catalogue.samples.full_names[row], catalogue.labels[row]
    columns = catalogue.samples.columns
    text = next((each.values[row] for each in columns.values() if each.kind == "text"), None)
    others = [(key, each) for key, each in columns.items() if each.kind not in ("image", "text")]
    candidates = zip(survey.candidates[row], survey.probabilities[row].tolist(), strict=True)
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
        "text": text if whole or text is None else text[:_CHARACTERS_ON_A_CARD],
        "cells": [
            [k, _cell(each, row)] for k, each in others[: None if whole else _CELLS_ON_A_CARD]
        ],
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
