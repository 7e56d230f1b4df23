"""List files: `relative/path label`, as ImageNet-LT has them, or fastText's `__label__a text`."""

import re
from pathlib import Path

import numpy as np

from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.kinds.strings import Texts
from rotaframe.data.readers.decoding import format_of, read_text
from rotaframe.data.readers.grids import lines_of
from rotaframe.data.readers.locating import locate_images
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.spelling import plain_text
from rotaframe.errors import InputError

# A label may be several words, but numbers after it are further columns.
_ENTRY = re.compile(r"(.*\.\w+)\s+([^\s,;|]+(?: [^\W\d][^\s,;|]*)*)")
_LABELLED_TEXT = re.compile(r"__label__(\S+)\s*(.*)")


def read_list(path: Path, reading: Reading) -> Splits | None:
    """The list's samples, or None if the file's suffix or first line shows that it is no list."""
    if format_of(path) != ".txt":
        return None
    names: list[str] = []
    labels: list[str] = []
    text = read_text(path, reading.encoding)
    if text.startswith("__label__"):
        return {"train": _labelled_texts(path, text)}
    for number, line in enumerate(map(str.strip, lines_of(text)), start=1):
        entry = _ENTRY.fullmatch(line)
        if entry and (names_an_image(entry[1]) or _is_numbered(entry)):
            names.append(entry[1])
            labels.append(entry[2])
        elif line and not names:
            return None
        elif line:
            raise InputError(f"{path}, line {number}: expected a path and a label, not {line!r}.")
    images = locate_images(names, reading.root or path.parent, path.name)
    return {"train": Samples.of(str(path), images, labels)}


def _labelled_texts(path: Path, text: str) -> Samples:
    rows = []
    for number, line in enumerate(map(str.strip, lines_of(text)), start=1):
        if (entry := _LABELLED_TEXT.fullmatch(line)) and "__label__" not in entry[2]:
            rows.append((entry[1], plain_text(entry[2])))
        elif line:
            raise InputError(f"{path}, line {number}: expected one __label__, and then a text.")
    labels, texts = np.array(rows, object).T
    return Samples.of(str(path), Texts(texts), labels)


def _is_numbered(entry: re.Match[str]) -> bool:
    """A file of any type beside a class's number, but not a row of measurements."""
    return entry[2].isdecimal() and not entry[1].rpartition(".")[2].isdecimal()
