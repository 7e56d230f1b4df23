"""Tables whose format names their columns: Parquet, JSON, ARFF, KEEL, lists and data frames."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from rotaframe.console import warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.limits import MAX_ROWS
from rotaframe.data.readers.decoding import read_text
from rotaframe.data.readers.formats import ARFF_SUFFIXES, JSON_SUFFIXES
from rotaframe.data.readers.grids import grid_of, lines_of
from rotaframe.data.readers.json_records import flattened, records_in
from rotaframe.data.readers.labels import LABEL_NAMES
from rotaframe.data.readers.table import Cells, Table
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, first_line

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ATTRIBUTE = rf"(?im)^\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.?)"
# A comment, a weight or a value. A bare value has spaces only if its row would be too long without.
_ARFF_TOKEN = rf"%.*|\{{.*?\}}|{_QUOTED}|[^,%\s]+(?: +[^,%{{\s]+)"
_ARROW_ARRAYS = r"timestamp|date|(\w*list<\w+: )?(halffloat|float|double)"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# A label may be several words, but numbers after it are further columns.
_LISTED_IMAGE = re.compile(r"(?P<path>.*\.\w+)\s+(?P<label>[^\s,;|]+(?: [^\W\d][^\s,;|]*)*)")
_LABELLED_TEXT = re.compile(r"__label__(?P<label>\S++)\s*(?!.*__label__)(?P<text>.*)")


def from_frame(origin: str, frame: Any) -> Table:
    if hasattr(frame, "iloc"):
        return Table.of(origin, [Cells.of(name, values) for name, values in frame.items()])
    import pyarrow as pa

    try:
        return Table.of(origin, _from_arrow(pa.table(frame)))
    except pa.ArrowException as error:
        raise InputError(f"{origin} has a type that Arrow lacks: {first_line(error)}.") from error


def from_records(origin: str, records: list[dict[str, Any]], folder: Path | None = None) -> Table:
    records = flattened(origin, records)
    names = dict.fromkeys(chain.from_iterable(records))
    columns = [Cells.of(name, [record.get(name) for record in records]) for name in names]
    return Table.of(origin, columns, folder)


def _read_parquet(path: Path, reading: Reading) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            if file.metadata.num_rows > MAX_ROWS:
                raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
            return Table.of(str(path), _from_arrow(file.read()), path.parent)
    except (ArrowException, OSError, json.JSONDecodeError, IndexError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}") from error


def _from_arrow(frame: Any) -> list[Cells]:
    """Parquet leaves it to its writers' notes that a column of integers stands for categories."""
    notes = json.loads((frame.schema.metadata or {}).get(b"huggingface", "{}"))
    features, columns = notes.get("info", {}).get("features", {}), []
    described = (frame.schema.pandas_metadata or {}).get("columns", ())
    categories = [each["name"] for each in described if each["pandas_type"] == "categorical"]
    for name, values in zip(frame.column_names, frame.columns, strict=True):
        kind = str(values.type)
        # NumPy would make floats of integers that have gaps, and so alter long ids.
        is_plain = re.match(_ARROW_ARRAYS, kind) or ("int" in kind[:4] and not values.null_count)
        values = values.to_numpy() if is_plain else values.to_pylist()
        if isinstance(feature := features.get(name), dict) and feature.get("names"):
            # Hugging Face stores a class as its index in a list of names, and no class as −1.
            values = [None if n is None or n < 0 else feature["names"][n] for n in values]
        is_category = kind.startswith("dictionary") or name in categories
        columns.append(replace(Cells.of(name, values), is_category=is_category))
    return columns


def _read_json(path: Path, reading: Reading) -> Table:
    """One JSON value, or one for each line."""
    text, decoder = read_text(path, reading.encoding), json.JSONDecoder()
    values, end, filled = [], 0, re.compile(r"\S")
    try:
        while start := filled.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
        records = records_in(path, values[0] if len(values) == 1 else values)
        return from_records(str(path), records, path.parent)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}.") from error


def _read_list(path: Path, reading: Reading) -> Table | None:
    """Lines of `relative/path label`, or fastText's `__label__a text`. None if it is neither."""
    lines = enumerate(map(str.strip, lines_of(read_text(path, reading.encoding))), start=1)
    pattern, form = _LISTED_IMAGE, "a path and a label"
    rows: list[tuple[int, tuple[str, ...]]] = []
    for number, line in (each for each in lines if each[1]):
        if not rows and line.startswith("__label__"):
            pattern, form = _LABELLED_TEXT, "one __label__, and then a text"
        entry = pattern.fullmatch(line)
        if not (rows or pattern is _LABELLED_TEXT or (entry and names_an_image(entry[1]))):
            return None
        if entry is None:
            raise InputError(f"{path}, line {number}: expected {form}, not {line[:80]!r}.")
        rows.append((number, entry.groups()))
    table = grid_of(path, rows, None).table
    named = zip(table.columns, pattern.groupindex, strict=False)
    return replace(table, columns=[replace(c, name=name) for c, name in named]) if rows else None


def _read_arff(path: Path, reading: Reading) -> Table | None:
    """Weka's format, and KEEL's dialect of it. None if the file is neither."""
    text = read_text(path, reading.encoding)
    if (start := re.search(r"(?im)^[ \t]*@data\b", text)) is None:
        return None
    header, body = text[: start.start()], text[start.end() :]
    attributes = re.findall(_ATTRIBUTE, header)
    if not attributes or re.search(r"(?m)^[ \t]*\{", body):
        raise InputError(f"{path} is sparse ARFF or has no attributes. Save it as CSV.")
    if re.search(r"(?m)[,\s]\{[\d. ]+\} *(%.*)?$", body):
        warn(f"{path} gives its rows weights, which are not used.")

    def rows() -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines_of(body), start=header.count("\n") + 1):
            tokens = re.findall(_ARFF_TOKEN + "{0}", line)
            if len(values := [each for each in tokens if each[0] not in "%{"]) > len(attributes):
                values = [t for t in re.findall(_ARFF_TOKEN + "*", line) if t[0] not in "%{"]
            if len(values) == len(attributes):
                yield (
                    number,
                    ["" if each in ("?", "<null>") else _unquoted(each) for each in values],
                )
            elif values:
                raise InputError(f"{path}, line {number} must have {len(attributes)} values.")

    table = grid_of(path, rows(), ",").table
    columns = [
        replace(cells, name=_unquoted(name), is_category=kind == "{")
        for cells, (name, kind) in zip(table.columns, attributes, strict=False)
    ]
    output = re.search(r"(?im)^\s*@outputs?\s+([^%\n]*[^%\s])", header)
    is_last = columns and columns[-1].is_category and not any(c.key in LABEL_NAMES for c in columns)
    label = output[1] if output else columns[-1].name if is_last else None
    return replace(table, columns=columns, label=label)


def _unquoted(token: str) -> str:
    if token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


RECORD_READERS: dict[str, Callable[[Path, Reading], Table | None]] = {
    ".parquet": _read_parquet,
    ".txt": _read_list,
    **dict.fromkeys(JSON_SUFFIXES, _read_json),
    **dict.fromkeys(ARFF_SUFFIXES, _read_arff),
}
