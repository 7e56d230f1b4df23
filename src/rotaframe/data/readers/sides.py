"""Which split each row of a table belongs to."""

import re
from dataclasses import replace

import numpy as np

from rotaframe.data.readers.folders import SPLIT_NAMES, side_in
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import as_truth
from rotaframe.errors import InputError

_IN_COLUMNS = SPLIT_NAMES | {
    **dict.fromkeys(("validate", "eval", "publictest"), "val"),
    **dict.fromkeys(("holdout", "privatetest"), "test"),
}
_OTHER_NAMES = ("partition", "data split", "split id", "train test", "train test split")
_MOST_SIDES = 6
_MARKS_A_SIDE = re.compile(rf"(is|in|for) ?({'|'.join(SPLIT_NAMES)})( ?(set|image|img|data))?")


def find_split_column(table: Table, reading: Reading) -> Cells | None:
    """The one called `split`, one that holds train and test, or one such as `is_valid`."""
    if named := table.find("--split-column", reading.split_column, ["split"]):
        return named
    found = [cells for cells in table.columns if not cells.is_nested and _holds_sides(cells)]
    if len(found) > 1:
        raise InputError(
            f"{table.origin}: both {found[0].key!r} and {found[1].key!r} seem to give the split. "
            "Name one in --split-column, and the other in --ignore-columns."
        )
    return found[0] if found else None


def read_sides(table: Table, cells: Cells) -> np.ndarray:
    """(N,) "train", "val" or "test"."""
    marked = side_in(cells.key.removeprefix("is"))

    def side(text: str) -> str:
        if cells.key in ("split", *_OTHER_NAMES) or (truth := as_truth(text)) is None:
            return _side_named(text) or ""
        if marked == "train":
            return "train" if truth == "True" else "test"
        return (marked or "val") if truth == "True" else "train"

    sides = cells.map(side)
    for row in np.flatnonzero(sides == "")[:1]:
        raise InputError(
            f"{table.quote(cells, row)}, not train, val or test. If the column does not give "
            "the split, name it in --keep-columns or --ignore-columns."
        )
    return sides


def divide(whole: Samples, sides: np.ndarray) -> Splits:
    rows = {side: np.flatnonzero(sides == side) for side in ("train", "val", "test")}
    return {
        side: replace(whole.take(each), origin=f"{whole.origin}:{side}")
        for side, each in rows.items()
        if len(each)
    }


def _holds_sides(cells: Cells) -> bool:
    if _MARKS_A_SIDE.fullmatch(cells.key):
        return all(map(as_truth, cells.distinct))
    if cells.key in _OTHER_NAMES:
        return 1 < len(cells.distinct) <= _MOST_SIDES
    if cells.plain_numbers is not None or len(set(cells.sample)) > _MOST_SIDES:
        return False
    sides = {_side_named(text) for text in cells.distinct if text}
    return "train" in sides and sides != {"train", None}


def _side_named(text: str) -> str | None:
    return _IN_COLUMNS.get(re.sub(r"[ _-]?(set|data|split)$", "", text.lower()))
