"""Results, as printed to standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rotaframe.console import printable

SCORE_COLUMNS = {
    "balanced_accuracy": "Balanced",
    "accuracy": "Plain",
    "macro_f1": "Macro-F1",
    "many": "Many",
    "medium": "Medium",
    "few": "Few",
}
_RARE_CLASS_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "average_precision": "Average precision",
}
GROUPS_NOTE = "Many, medium, few: classes with over 100, 20 to 100, and under 20 training samples."


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never wrapped or cut, with the first to the left and others right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def print_scores(title: str, rows: dict[str, dict[str, Any]], classes: Sequence[str]) -> None:
    print_table(
        [title, *SCORE_COLUMNS.values(), "Samples"],
        (
            [name, *(percent(scores.get(key)) for key in SCORE_COLUMNS), f"{scores['samples']:,}"]
            for name, scores in rows.items()
        ),
    )
    print(GROUPS_NOTE)
    for name, scores in rows.items():
        if 2 * (scored := scores.get("classes", len(classes))) <= len(classes):
            print(printable(f"The row {name} is for only {scored} of the {len(classes)} classes."))
    if rare := {name: each["rare_class"] for name, each in rows.items() if "rare_class" in each}:
        (index,) = {each["index"] for each in rare.values()}
        print_table(
            [printable(f"The rarer class, {classes[index]} (%)"), *_RARE_CLASS_COLUMNS.values()],
            ([name, *(percent(s[key]) for key in _RARE_CLASS_COLUMNS)] for name, s in rare.items()),
        )
