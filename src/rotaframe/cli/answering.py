"""The flags of `rotaframe predict`, and its CSV."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from pydantic import create_model

from rotaframe.console import printable, quietly, say, tally, warn
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, some
from rotaframe.files import open_csv, write_rows
from rotaframe.options import Options
from rotaframe.serve.outputs import writing_predictions
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.request import Asked

if TYPE_CHECKING:
    from rotaframe.serve.predictor import Predictor


class Answering(Asked):
    out: Path | None = None
    """Write the CSV to this file, which must be new or hold unedited predictions."""
    sort_into: Path | None = None
    """Copy each file into a folder of this one, by class, with check and unknown apart."""
    link: bool = False
    """Sort by links in place of copies."""
    quiet: bool = False
    """Show no progress, only results and warnings."""


def _without(options: type[Options], *names: str) -> Any:
    kept = {n: (f.annotation, f) for n, f in options.model_fields.items() if n not in names}
    return create_model(options.__name__, __base__=Options, **kept)  # type: ignore[call-overload]


# A model has settled which columns it takes and how, and new inputs have no labels.
_SETTLED = ("imbalance", "keep_columns", "category_columns", "group_column")
LabelledReading = _without(Reading, *_SETTLED)
InputReading = _without(
    Reading, *_SETTLED, "nested_folders", "label_file", "missing_labels", "split_column"
)

AnsweringFlags = Annotated[Answering, Parameter(name="*")]
ReadingFlags = Annotated[Reading, Parameter(name="*")]
LabelledFlags = Annotated[LabelledReading, Parameter(name="*")]  # type: ignore[valid-type]
InputFlags = Annotated[InputReading, Parameter(name="*")]  # type: ignore[valid-type]


def answer(predictor: "Predictor", paths: Sequence[Path], asked: Answering, how: Options) -> None:
    """Write a row for each input, and end with a summary."""
    from rotaframe.serve.sorting import Sorter

    with quietly(asked.quiet):
        predictions, summary = predictor.stream(paths, Reading.parse(dict(how)), asked), _Summary()
        if asked.sort_into is not None:
            sorter = Sorter(asked.sort_into, predictor.model.classes.names, paths, link=asked.link)
            predictions = sorter.sorting(predictions)
        header, rows = _table(summary.noting(predictions))
        if asked.out is not None:
            with writing_predictions(asked.out) as partial, open_csv(partial) as file:
                write_rows(file, header, rows)
        elif sys.stdout.isatty():
            write_rows(sys.stdout, header, ([c and printable(c) for c in row] for row in rows))
        else:
            write_rows(sys.stdout, header, rows)
        summary.say()


def _table(predictions: Iterator[Prediction]) -> tuple[list[str], Iterator[list[object]]]:
    """The header is that of the first input that could be read."""
    first = [next(predictions)]
    while first[-1].label is None:
        first.append(next(predictions))
    header = list(first[-1])
    return header, ([_cell(each.get(n)) for n in header] for each in chain(first, predictions))


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return "|".join(name.replace("|", r"\|") for name in value)
    return round(value, 6) if isinstance(value, float) else value


class _Summary:
    def __init__(self) -> None:
        self.statuses, self.labels, self.broader = Counter[str | None](), Counter[str](), 0

    def noting(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for each in tally(predictions, "Inputs"):
            if each.label is None:
                warn(f"Cannot read {each.path}: {each.error}")
            else:
                self.labels[each.label] += 1
            self.statuses["unreadable" if each.label is None else each.status] += 1
            self.broader += each.status == "check" and each.broader is not None
            yield each
        if not self.statuses.keys() - {"unreadable"}:
            raise InputError("None of the inputs could be read.")

    def say(self) -> None:
        words = {
            "sure": "sure",
            "check": "to check",
            "unknown": "unknown",
            "unreadable": "unreadable",
        }
        shares = [
            f"{count:,} {word} ({count / self.statuses.total():.0%})"
            for status, word in words.items()
            if (count := self.statuses[status])
        ]
        if shares:
            say(", ".join(shares))
        if self.broader:
            say(f"{self.broader:,} of those to check have a broader answer that is sure")
        if self.labels:
            say(f"Labels: {some(f'{name} ({n:,})' for name, n in self.labels.most_common())}")
