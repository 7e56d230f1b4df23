"""A table's labels: which column holds them, and which rows have none."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from rotaframe.console import warn
from rotaframe.data.kinds.decode import names_an_image
from rotaframe.data.readers import guessing
from rotaframe.data.readers.folders import side_in
from rotaframe.data.readers.relevance import determines
from rotaframe.data.readers.table import GAP_WORDS, Cells, Table
from rotaframe.data.readers.values import is_number
from rotaframe.data.reading import Reading
from rotaframe.data.spelling import (
    alike_names,
    as_truth,
    class_key,
    is_words,
    means_unlabelled,
    plain_name,
    plain_text,
)
from rotaframe.errors import InputError, some

LABEL_NAMES = ("label", "labels", "class", "class name", "category", "species", "target")

_NEVER_CLASSES = {"", "NaN", "nan", "<NA>", "#N/A"}
_LABEL_PREFIX = re.compile(r"(label|class|target)[ _.:=-]+(?=.)", re.IGNORECASE)
_LABEL_NUMBER = re.compile(r"(label|class) ?(id|idx|index)")
_LABEL_WORD = re.compile(r"label|class|target")
_OUTCOME = re.compile(
    r"(is ?|has )?(y|outcome|result|diagnosis|sentiment|intent|survived|approved|churn(ed)?"
    r"|fraud(ulent)?|default(ed)?|spam|anomaly|(?!is).* (label|target))"
)


class NoLabels(InputError):
    """No column of the table holds labels, as far as can be told."""


def split_off_labels(
    table: Table, reading: Reading, inputs: Collection[str] = ()
) -> tuple[Table, Cells]:
    """The table without its labels, and those. A model's `inputs` are never guessed to be them."""
    if chosen := reading.label_column or table.label:
        try:
            marks = table.find_all("--label-column", [chosen])
        except InputError as error:
            raise NoLabels(*error.args) from None
    else:
        marks = _guess_labels(table.without(*inputs))
    if len(marks) != 1:
        return _from_one_hot(table, marks)
    return table.without(marks[0]), _unlisted(table, marks[0])


def _guess_labels(table: Table) -> list[Cells]:
    """One column of class names, or several of 0 and 1."""
    if cells := table.find("--label-column", None, LABEL_NAMES):
        for rival in (each for each in table.columns if _rivals(each, cells, table)):
            raise InputError(
                f"{table.origin}: the labels could be in {cells.key!r} or in {rival.key!r}. "
                "Name one in --label-column."
            )
        return [cells]
    if len(numbered := [c for c in table.columns if _LABEL_NUMBER.fullmatch(c.key)]) == 1:
        return numbered
    others = [c for c in table.without("", "split", "group").columns if not _is_subject(c)]
    named = [cells for cells in others if _LABEL_PREFIX.match(cells.name)]
    if len(named) > 1 and all(map(_is_binary, named)):
        return named
    # Among features, 0/1 columns are as likely to be a category as the class.
    are_marks = len(others) > 1 and all(map(_is_binary, others))
    if (are_marks or (len(others) == 1 and _repeats_names(others[0]))) and any(
        map(_is_subject, table.columns)
    ):
        return others
    if _ends_in_classes(table):
        return table.columns[-1:]
    raise NoLabels(
        f"{table.origin} has no column named {some(LABEL_NAMES, 8)}. Its columns seem to be "
        f"{some(table.keys, 20)}. Name yours in --label-column, or give --separator if the "
        "columns are not split correctly."
    )


def _rivals(cells: Cells, labels: Cells, table: Table) -> bool:
    """Whether it is as likely to hold the labels. `category` and the like are features too."""
    if cells is labels or cells.is_nested or labels.key not in ("class", "category", "species"):
        return False
    is_last = cells is table.columns[-1] and labels.key == "category"
    if not (
        _OUTCOME.fullmatch(cells.key) or (is_last and not side_in(cells.key) and _is_binary(cells))
    ):
        return False
    is_a_box = cells.key == "y" and "x" in table.keys
    return not is_a_box and _repeats_names(cells) and not restates_labels(cells, labels)


def drop_unlabelled(
    table: Table, labels: Cells, reading: Reading, classes: Collection[str] = ()
) -> tuple[Table, Cells]:
    """The rows that have a label, with the labels as class names. Known `classes` stay apart."""
    missing = _missing_spellings(table.origin, labels, reading)
    if has_gaps := bool(missing.intersection(labels.distinct)):
        is_missing = labels.map(missing.__contains__, bool)
        if is_missing.all():
            raise NoLabels(f"{table.origin} has no labelled rows.")
        message = f"left out rows without a label, on {table.line_word}s"
        words = sorted(missing.intersection(labels.distinct) - {""})
        hint = f" If {some(words)} is a class, give --missing-labels ''." if words else ""
        warn(f"{table.origin}: {message} {some(table.lines[is_missing].tolist())}.{hint}")
        table, labels = table.keep(~is_missing), labels.keep(~is_missing)
    plain = [plain_name(name) for name in labels.distinct]
    # pandas writes whole numbers as 1.0 if their column has gaps, and NumPy always as 1.0e+00.
    were_made_floats = has_gaps or all("e+" in name for name in labels.distinct)
    if were_made_floats and all(re.fullmatch(r"-?\d+", name) for name in plain):
        return table, Cells.of(labels.name, labels.map(plain_name))
    names = _in_one_spelling(table.origin, labels, set(classes))
    _warn_of_mixtures(table.origin, set(names.values()))
    return table, Cells.of(labels.name, labels.map(names.get))


def restates_labels(cells: Cells, labels: Cells) -> bool:
    """Whether a column is named like a label, and has one value for each class."""
    is_named_so = _LABEL_WORD.search(cells.key) or labels.key in cells.key.split()
    if cells.is_nested or labels.is_nested or not (is_named_so or cells.key in LABEL_NAMES):
        return False
    if len(cells.values) < max(guessing.LEAST_ROWS_TO_JUDGE, 2 * len(labels.distinct)):
        return False
    return len(cells.distinct) > 1 and determines(labels, cells)


def _in_one_spelling(origin: str, labels: Cells, known: set[str]) -> dict[str, str]:
    """Each label's class. A slip such as `HERON` would be a rare class, and take in the herons."""
    counts, usual = Counter(labels.map(plain_text)), dict[str, str]()
    for alike in (each for each in alike_names(counts) if len(known.intersection(each)) < 2):
        shown = " and ".join(alike)
        if all(map(is_words, alike)) and len(set(map(class_key, alike))) == 1:
            usual |= dict.fromkeys(alike, name := max(alike, key=counts.__getitem__))
            warn(f"{origin}: {shown} are read as one class, {name}. Rename any that is another.")
        else:
            warn(f"{origin}: these are spelt differently, so they are separate classes: {shown}.")
    return {cell: usual.get(plain_text(cell), plain_text(cell)) for cell in labels.distinct}


def _warn_of_mixtures(origin: str, names: set[str]) -> None:
    parts = {name: set(re.split(r" *[|;,] *| ", name)) for name in sorted(names)}
    mixed = [name for name, each in parts.items() if len(each) > 1 and each <= names]
    if len(mixed) > 1 or re.search("[|;,]", "".join(mixed)):
        warn(
            f"{origin}: labels such as {some(mixed, 3)} seem to list several classes. A sample "
            "has one class, so each such list is a class of its own."
        )


def _unlisted(table: Table, cells: Cells) -> Cells:
    """Labelling tools write even one label as a list."""
    if not cells.is_nested:
        return cells
    lists = [list(v) if isinstance(v, list | tuple | np.ndarray) else [v] for v in cells.values]
    for line, labels in zip(table.lines, lists, strict=True):
        if len(labels) > 1:
            raise InputError(
                f"{table.origin}, {table.line_word} {line} has the labels {some(labels)}, but a "
                "sample has one class."
            )
    return Cells.of(cells.name, [each[0] if each else None for each in lists])


def _ends_in_classes(table: Table) -> bool:
    """Whether a table without a header is numbers, and then a word, as many of UCI's are."""
    if len(table.columns) < 2 or table.keys[-1] != f"column {len(table.columns)}":
        return False
    *measured, last = table.columns
    are_numbers = all(_is_subject(c) or all(map(is_number, c.sample)) for c in measured)
    is_word = not (last.is_nested or any(map(is_number, last.sample)))
    return are_numbers and is_word and _repeats_names(last)


def _missing_spellings(origin: str, labels: Cells, reading: Reading) -> set[str]:
    if reading.missing_labels is not None:
        return {"", *reading.missing_labels, *",".join(reading.missing_labels).split(",")}
    missing = _NEVER_CLASSES | set(filter(means_unlabelled, labels.distinct))
    names = set(labels.distinct) - missing
    doubtful = {name for name in names if name.lower() in GAP_WORDS}
    others = names - doubtful
    are_values = all(
        (is_number(name) and not re.match(r"0\d", name)) or name.lower() in ("true", "false")
        for name in others
    )
    if are_values and len(others) != 1:
        return missing | doubtful
    if doubtful:
        warn(
            f"{origin}: {some(sorted(doubtful))} is taken for a class. If it marks rows without "
            "a label, name it in --missing-labels."
        )
    return missing


def _from_one_hot(table: Table, marks: list[Cells]) -> tuple[Table, Cells]:
    names = [cells.name for cells in marks]
    if not all(map(_is_binary, marks)):
        raise InputError(f"{table.origin}: the columns {some(names)} must hold only 0 and 1.")
    are_set = np.stack([cells.map(_is_set, bool) for cells in marks])
    for row in np.flatnonzero(are_set.sum(0) > 1)[:1]:
        raise InputError(
            f"{table.origin}, {table.line_word} {table.lines[row]} is marked as "
            f"{' and '.join(np.array(names)[are_set[:, row]])}, but a sample has one class. "
            "Name one column, or several with commas between them, in --label-column."
        )
    if all(map(_LABEL_PREFIX.match, names)):
        names = [_LABEL_PREFIX.sub("", name, count=1) for name in names]
    labels = np.where(are_set.any(0), np.array(names, object)[are_set.argmax(0)], "")
    return table.without(*marks), Cells.of(",".join(cells.name for cells in marks), labels)


def _is_set(text: str) -> bool:
    return as_truth(plain_name(text)) == "True"


def _is_binary(cells: Cells) -> bool:
    return all(not text or as_truth(plain_name(text)) for text in cells.distinct)


def _is_subject(cells: Cells) -> bool:
    """Whether the column is, or names, the thing that is classified."""
    if cells.is_nested or guessing.is_named_as_identifier(cells):
        return True
    if cells.values.dtype.kind == "f" or not cells.sample:
        return False
    is_word = not is_number(cells.sample[0])
    is_unique = len(cells.distinct) == len(cells.values) > 2
    is_named_so = cells.key in guessing.TEXT_NAMES or "image" in cells.key
    return (
        is_named_so
        or names_an_image(cells.sample[0])
        or (is_word and is_unique)
        or guessing.is_prose(cells)
    )


def _repeats_names(cells: Cells) -> bool:
    has_fractions = any(is_number(name) and not name.isdecimal() for name in cells.distinct)
    return 1 < len(cells.distinct) <= len(cells.values) / 2 and not has_fractions
