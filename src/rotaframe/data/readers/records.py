"""Tables whose format names their columns: Parquet, JSON, ARFF, KEEL and data frames."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.console import warn
from rotaframe.data.limits import MAX_ROWS
from rotaframe.data.readers.decoding import read_text
from rotaframe.data.readers.formats import ARFF_SUFFIXES, JSON_SUFFIXES
from rotaframe.data.readers.grids import lines_of, split_lines
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line, some

_ATTRIBUTE = re.compile(r"""^\s*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""", re.I | re.M)
_LONGEST_JSON_LINE = 2**24


def from_frame(origin: str, frame: Any, folder: Path | None = None) -> Table:
    if hasattr(frame, "iloc"):
        named = frame.items()
    else:
        frame = pa.table(frame)
        named = zip(frame.column_names, frame.columns, strict=True)
    return Table.of(origin, [Cells.of(name, values) for name, values in named], folder)


def from_records(origin: str, records: list[dict[str, Any]], folder: Path | None = None) -> Table:
    names = dict.fromkeys(chain.from_iterable(records))
    columns = [Cells.of(name, [record.get(name) for record in records]) for name in names]
    return Table.of(origin, columns, folder)


def _read_parquet(path: Path, reading: Reading) -> Table:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > MAX_ROWS:
                raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
            return from_frame(str(path), file.read(), path.parent)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error


def _read_json(path: Path, reading: Reading) -> Table:
    """JSON Lines, a list of records, or COCO's lists of images, annotations and categories."""
    text = read_text(path, reading.encoding).strip()
    try:
        content, end = json.JSONDecoder().raw_decode(text)
        if end < len(text):
            return _from_json_lines(path, text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}.") from error
    if isinstance(content, dict):
        lists = [each for each in content.values() if _are_records(each)]
        if _are_records(content.get("images")) and "categories" in content:
            content = _coco_records(path, content)
        else:
            content = lists[0] if len(lists) == 1 else [content]
    if not _are_records(content):
        raise InputError(f"{path} holds neither a list of records nor COCO's annotations.")
    return from_records(str(path), content, path.parent)


def _from_json_lines(path: Path, text: str) -> Table:
    from pyarrow import json as arrow_json

    try:
        options = arrow_json.ReadOptions(block_size=_LONGEST_JSON_LINE)
        frame = arrow_json.read_json(io.BytesIO(text.encode()), options)
        return from_frame(str(path), frame, path.parent)
    except pa.ArrowException:  # Arrow refuses a column that mixes numbers and strings.
        records = [json.loads(line) for line in lines_of(text) if line.strip()]
    if not _are_records(records):
        raise ValueError("each line must be an object")
    return from_records(str(path), records, path.parent)


def _are_records(content: object) -> bool:
    return isinstance(content, list) and set(map(type, content)) == {dict}


def _coco_records(path: Path, coco: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        names = {str(category["id"]): category["name"] for category in coco["categories"]}
        labels = defaultdict(set)
        for annotation in coco.get("annotations", ()):
            labels[str(annotation["image_id"])].add(names[str(annotation["category_id"])])
        images = [(image, labels[str(image["id"])]) for image in coco["images"]]
        mixed = [image["file_name"] for image, found in images if len(found) > 1]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not whole COCO JSON: {error} is not found.") from error
    if mixed:
        warn(f"{path}: {len(mixed):,} images have several classes, so no label: {some(mixed)}.")
    return [image | {"label": min(found) if len(found) == 1 else None} for image, found in images]


def _read_arff(path: Path, reading: Reading) -> Table | None:
    """Weka's format, and KEEL's dialect of it. None if the file is neither."""
    text = read_text(path, reading.encoding)
    if (start := re.search(r"^[ \t]*@data\b.*", text, re.I | re.M)) is None:
        return None
    header, body = text[: start.start()], text[start.end() :]
    attributes = _ATTRIBUTE.findall(header)
    if not attributes or re.search(r"^[ \t]*\{", body, re.M):
        raise InputError(f"{path} is sparse ARFF or has no attributes. Save it as CSV.")
    # Blank lines keep the numbering of the file's own.
    rows = ("\n" if line.lstrip().startswith("%") else line for line in lines_of(body))
    quote = (
        '"'
        if re.search(r'(^|,)\s*"', body, re.M) and not re.search(r"(^|,)\s*'", body, re.M)
        else "'"
    )
    grid = split_lines(
        path, chain("\n" * header.count("\n"), rows), ",", quotechar=quote, escapechar="\\"
    )
    for line in grid.table.lines[grid.widths != len(attributes)][:1]:
        raise InputError(
            f"{path}, line {line} lacks a value for each of {len(attributes)} attributes."
        )
    columns = []
    for cells, (name, kind) in zip(grid.table.columns, attributes, strict=False):
        values = pc.if_else(pc.is_in(cells.values, pa.array(["?", "<null>"])), "", cells.values)
        is_nominal = kind.startswith("{")
        columns.append(
            Cells(name.strip("'\""), values.dictionary_encode() if is_nominal else values)
        )
    table = replace(grid.table, columns=columns)
    if output := re.search(r"^\s*@outputs?\s+(.*\S)", header, re.I | re.M):
        return replace(table, label=output[1])
    is_named = any(key in LABEL_NAMES for key in table.keys)
    is_last = attributes[-1][1].startswith("{") and not is_named and columns
    return replace(table, label=columns[-1].name) if is_last else table


RECORD_READERS: dict[str, Callable[[Path, Reading], Table | None]] = {
    ".parquet": _read_parquet,
    **dict.fromkeys(JSON_SUFFIXES, _read_json),
    **dict.fromkeys(ARFF_SUFFIXES, _read_arff),
}
