"""List files, as ImageNet-LT, Places-LT and iNaturalist have them: `relative/path label`."""

import re
from pathlib import Path

from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageFile, Picture
from rotaframe.data.readers.decoding import read_text
from rotaframe.data.readers.locating import Locator
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples, Splits
from rotaframe.errors import InputError

_ENTRY = re.compile(r"(.*\.\w+)\s+(\d+)")


def read_list(path: Path, reading: Reading) -> Splits | None:
    """The list's samples, or None if the file's first line shows that it is not a list."""
    lines = enumerate(read_text(path, reading.encoding).split("\n"), start=1)
    locate = Locator(reading.root or path.parent)
    pictures: list[Picture] = []
    labels: list[str] = []
    for number, line in lines:
        if entry := _ENTRY.fullmatch(line.strip()):
            pictures.append(ImageFile(locate(entry[1])))
            labels.append(entry[2])
        elif line.strip() and not pictures:
            return None
        elif line.strip():
            raise InputError(f"{path}, line {number}: expected a path and a number, not {line!r}.")
    return {"train": Samples.of(str(path), Images.of(pictures), labels)}
