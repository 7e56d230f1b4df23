"""The columns of a table that hold or name images, or name files of text."""

import math
import re
from pathlib import Path

from rotaframe.console import warn
from rotaframe.data.kinds.decode import IMAGE_SUFFIXES, names_an_image
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageBytes, ImageFile
from rotaframe.data.readers import guessing
from rotaframe.data.readers.folders import TEXT_SUFFIXES
from rotaframe.data.readers.formats import is_file
from rotaframe.data.readers.locating import ENTRIES_TO_GLANCE_AT, FileIndex, locate_files, spread
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.readers.values import is_number
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import plain_name
from rotaframe.errors import InputError, some

_PATHS = ("path", "file", "filename", "file name", "filepath", "file path")
PATH_NAMES, _FILE_NAMES = (*_PATHS, "image", "image path"), (*_PATHS, "doc", "document")
_UNREADABLE = re.compile(
    r"\S+\.((jpe?g|png|webp|gif)[?#]\S*|dcm|dicom|nii(\.gz)?|svs|svg|cr2|nef|dng|fits)", re.I
)
_WORDS_FOR_IMAGES = ("image", "img", "photo", "picture")


def find_image_column(
    table: Table, reading: Reading, *, are_expected: bool = False
) -> tuple[Cells, Images] | None:
    """The column and its images, unless the table has none."""
    root = (reading.root or table.folder or Path()).expanduser()
    table = table.without(*table.listed([reading.text_column or "", *reading.category_columns]))
    cells = table.find("--path-column", reading.path_column) or _with_suffixes(table)
    cells = cells or _with_bare_names(table, reading, root, are_expected)
    if cells is None:
        for each in filter(_seems_to_name_images, table.columns):
            if each.key not in table.listed(reading.keep_columns):
                warn(
                    f"{table.origin}: {each.key!r} seems to name images, such as "
                    f"{each.sample[0][:80]!r}, but none under {root} is in a format that is read. "
                    "Give their folder in --root, or name the column in --ignore-columns."
                )
        return None
    if _holds_files(cells):
        return cells, _embedded(table, cells, root)
    names, origin = cells.map(plain_name).tolist(), Path(table.origin).name
    return cells, Images.of(map(ImageFile, locate_files(names, root, origin, IMAGE_SUFFIXES)))


def names_text_files(table: Table, cells: Cells, reading: Reading) -> bool:
    """By their suffix, or as ids: 7 for `letters/7.txt`."""
    if _are_words(cells) and all(re.fullmatch(r"\S+\.txt", n, re.IGNORECASE) for n in cells.sample):
        return True
    is_named_so = cells.key in _FILE_NAMES or guessing.is_named_as_identifier(cells)
    if cells.is_nested or not is_named_so or (root := reading.root or table.folder) is None:
        return False
    index = FileIndex(root, math.inf if reading.root else ENTRIES_TO_GLANCE_AT, TEXT_SUFFIXES)
    return 2 * sum(bool(index.matches(name)) for name in spread(cells)) > len(spread(cells))


def _are_words(cells: Cells) -> bool:
    return not cells.is_nested and cells.plain_numbers is None and bool(cells.sample)


def _seems_to_name_images(cells: Cells) -> bool:
    if _are_words(cells) and all(map(_UNREADABLE.fullmatch, spread(cells))):
        return True
    is_named_so = any(word in cells.key for word in _WORDS_FOR_IMAGES)
    return is_named_so and _speaks_of_images(cells) and _could_name_images(cells)


def _with_suffixes(table: Table) -> Cells | None:
    found = [cells for cells in table.columns if _holds_files(cells) or _names_images(cells)]
    named = [cells for name in PATH_NAMES for cells in found if cells.key == name]
    return _only(table, named[:1] or found)


def _only(table: Table, found: list[Cells]) -> Cells | None:
    if len(found) > 1:
        raise InputError(
            f"{table.origin}: each of {some(cells.key for cells in found)} could name the images. "
            "Name one in --path-column."
        )
    return found[0] if found else None


def _names_images(cells: Cells) -> bool:
    # A text may well end in the address of a picture.
    return _are_words(cells) and 2 * sum(map(names_an_image, spread(cells))) > len(spread(cells))


def _with_bare_names(
    table: Table, reading: Reading, root: Path, are_expected: bool
) -> Cells | None:
    """The column of ids, such as 7 for `train/7.png`."""
    are_expected = are_expected or reading.root is not None
    candidates = [cells for cells in table.columns if _could_name_images(cells)]
    if not (are_expected or (candidates and table.folder)):
        return None
    index = FileIndex(root, math.inf if are_expected else ENTRIES_TO_GLANCE_AT)

    def share_found(cells: Cells) -> float:
        names = spread(cells)
        # Under a name such as `path`, a file without a suffix is taken for an image.
        are_bare_files = cells.key in PATH_NAMES and not any(Path(name).suffix for name in names)
        hits = [index.matches(name) or (are_bare_files and is_file(root / name)) for name in names]
        return sum(map(bool, hits)) / len(names)

    least = 0.5 if not (are_expected or index.is_partial) else 0
    found = [cells for cells in candidates if share_found(cells) > least]
    chosen = _only(table, list(filter(_speaks_of_images, found)) or found)
    is_root_idle = not (found or reading.text_column) and reading.root is not None
    if is_root_idle and not any(names_text_files(table, c, reading) for c in table.columns):
        raise InputError(
            f"No column of {table.origin} names images under {root}. Name it in --path-column, "
            "or leave out --root if the table is not about images."
        )
    if not chosen or are_expected or _speaks_of_images(chosen) or len(table.columns) == 1:
        return chosen
    warn(
        f"{table.origin}: {chosen.key!r} names images under {root}, but the other columns are "
        f"used. To train on the images, give --path-column {chosen.name!r}."
    )
    return None


def _could_name_images(cells: Cells) -> bool:
    if cells.is_nested or cells.gaps.all():
        return False
    if guessing.is_named_as_identifier(cells) or cells.key in PATH_NAMES:
        return True
    if cells.key == "column 1" and len(cells.distinct) == len(cells.values):
        return True
    if cells.plain_numbers is not None and not _speaks_of_images(cells):
        return False
    names = spread(cells)
    are_codes = len(set(names)) == len(names) > 1 and not any(" " in name for name in names)
    if _speaks_of_images(cells):
        return are_codes and all("." not in name or not name[0].isdigit() for name in names)
    return are_codes and not any(map(is_number, names))


def _speaks_of_images(cells: Cells) -> bool:
    words = set(cells.key.replace("image", "image ").split())
    return cells.key in PATH_NAMES or (
        bool(words.intersection(_WORDS_FOR_IMAGES))
        and words <= {*_WORDS_FOR_IMAGES, "id", "name", "file", "path"}
    )


def _holds_files(cells: Cells) -> bool:
    """Hugging Face keeps each image in Parquet as a record of `bytes` and `path`."""
    return cells.is_nested and any(isinstance(c, dict) and "bytes" in c for c in cells.values[:99])


def _embedded(table: Table, cells: Cells, root: Path) -> Images:
    records = [record if isinstance(record, dict) else {} for record in cells.values]
    return Images.of(
        ImageFile(str(root / record["path"]))
        if record.get("path") and not record.get("bytes")
        else ImageBytes(f"{table.origin}[{row}]", record.get("bytes") or b"")
        for row, record in zip(table.lines.tolist(), records, strict=True)
    )
