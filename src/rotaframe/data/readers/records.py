"""Tables whose format names their columns: Parquet, JSON, ARFF, KEEL and data frames."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rotaframe.data.limits import MAX_ROWS
from rotaframe.data.readers.decoding import read_text
from rotaframe.data.readers.formats import ARFF_SUFFIXES, JSON_SUFFIXES
from rotaframe.data.readers.grids import lines_of, split_lines
from rotaframe.data.readers.json_records import are_records, records_in
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line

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
            return from_frame(str(path), _with_class_names(file.read()), path.parent)
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error


def _with_class_names(frame: pa.Table) -> pa.Table:
    """Hugging Face stores a class as its index in a list of names, and no class as −1."""
    notes = json.loads((frame.schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in notes.get("info", {}).get("features", {}).items():
        is_listed = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if is_listed and feature.get("names") and name in frame.column_names:
            indices = pc.if_else(pc.less(frame[name], 0), None, frame[name])
            names = pc.take(pa.array(feature["names"]), indices)
            frame = frame.set_column(frame.column_names.index(name), name, names)
    return frame


def _read_json(path: Path, reading: Reading) -> Table:
    """JSON Lines, or one JSON value."""
    text = read_text(path, reading.encoding).strip()
    try:
        content, end = json.JSONDecoder().raw_decode(text)
        if end < len(text):
            return _from_json_lines(path, text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}.") from error
    return from_records(str(path), records_in(path, content), path.parent)


def _from_json_lines(path: Path, text: str) -> Table:
    from pyarrow import json as arrow_json

    try:
        options = arrow_json.ReadOptions(block_size=_LONGEST_JSON_LINE)
        frame = arrow_json.read_json(io.BytesIO(text.encode()), options)
        return from_frame(str(path), frame, path.parent)
    except pa.ArrowException:  # Arrow refuses a column that mixes numbers and strings.
        records = [json.loads(line) for line in lines_of(text) if line.strip()]
    if not are_records(records):
        raise ValueError("each line must be an object")
    return from_records(str(path), records, path.parent)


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
