"""What `rotaframe predict` and a bundle's `predict.py` share: their flags, and their CSV."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from rotaframe.console import printable, quietly, say, tally, warn
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError, some
from rotaframe.files import write_csv, write_rows
from rotaframe.options import Options
from rotaframe.serve.outputs import check_predictions_target

if TYPE_CHECKING:
    from rotaframe.serve.answers import Prediction
    from rotaframe.serve.predictor import Predictor


class Answering(Options):
    out: Path | None = None
    """Write the CSV to this file, which must be new or hold earlier predictions."""
    top_k: int = 1
    """How many classes to give for each input."""
    prior: str | None = None
    """uniform, train, estimate or a file of counts. Default: uniform; train for ce and focal."""
    sure: float | None = None
    """The share of the answers marked sure that should be right. Default: 0.95."""
    coverage: float | None = None
    """Add candidates: classes that hold the true one this often, such as 0.9."""
    sort_into: Path | None = None
    """Copy each file into a folder of this one, by class, with check and unknown apart."""
    link: bool = False
    """Sort by links in place of copies."""
    quiet: bool = False
    """Show no progress, only results and warnings."""

    def check(self, paths: Sequence[Path]) -> None:
        """What can be refused before a model is opened."""
        if not paths:
            raise InputError("Name the files or folders to predict.")
        if self.link and self.sort_into is None:
            raise InputError("--link needs --sort-into.")
        if self.out is not None:
            check_predictions_target(self.out, [*paths, Path(self.prior or "")])


AnsweringFlags = Annotated[Answering, Parameter(name="*")]
ReadingFlags = Annotated[Reading, Parameter(name="*")]


def answer(predictor: "Predictor", paths: Sequence[Path], asked: Answering, how: Reading) -> None:
    """Write a row for each input, and end with a summary."""
    from rotaframe.serve.sorting import Sorter

    classes, summary = predictor.classes.names, _Summary()
    ranks = min(asked.top_k, len(classes))
    runners_up = [f"{name}_{n}" for n in range(2, ranks + 1) for name in ("label", "probability")]
    header = ["path", "label", "probability", *runners_up, "error"]
    header += ["status", "novelty"] if predictor.trust else []
    header += ["candidates"] if asked.coverage else []
    with quietly(asked.quiet):
        options = asked.model_dump(include={"prior", "top_k", "sure", "coverage"})
        predictions = predictor.stream(paths, how, **options)
        if asked.sort_into is not None:
            sorter = Sorter(asked.sort_into, classes, paths, link=asked.link)
            predictions = sorter.sorting(predictions)
        rows = (_row(each, ranks)[: len(header)] for each in summary.noting(predictions))
        if asked.out is not None:
            write_csv(asked.out, header, rows)
        elif sys.stdout.isatty():
            write_rows(sys.stdout, header, ([c and printable(c) for c in row] for row in rows))
        else:
            write_rows(sys.stdout, header, rows)
        summary.say()


def _row(each: "Prediction", ranks: int) -> list[object]:
    cells = [cell for label, share in each.top for cell in (label, round(share, 6))]
    novelty = None if each.novelty is None else round(each.novelty, 4)
    candidates = "|".join(name.replace("|", r"\|") for name in each.candidates or ())
    padding = [None] * (2 * ranks - len(cells))
    return [each.path, *cells, *padding, each.error, each.status, novelty, candidates]


class _Summary:
    def __init__(self) -> None:
        self.statuses, self.labels = Counter[str | None](), Counter[str]()

    def noting(self, predictions: Iterable["Prediction"]) -> Iterator["Prediction"]:
        for each in tally(predictions, "Inputs"):
            if each.label is None:
                warn(f"Cannot read {each.path}: {each.error}")
            elif each.status != "unknown":
                self.labels[each.label] += 1
            self.statuses["unreadable" if each.label is None else each.status] += 1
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
        if self.labels:
            say(f"Labels: {some(f'{name} ({n:,})' for name, n in self.labels.most_common())}")
