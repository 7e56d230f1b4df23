"""The command that looks at data before any training."""

from collections import defaultdict
from itertools import chain
from json import dumps
from pathlib import Path
from typing import Any

from rotaframe.cli.answering import ReadingFlags
from rotaframe.cli.output import print_table
from rotaframe.console import printable, quietly
from rotaframe.data.reading import Reading
from rotaframe.errors import some

_DEFAULTS = Reading()
_FINDINGS_SHOWN = 20


def inspect(
    data: Path, /, *, json: bool = False, quiet: bool = False, reading: ReadingFlags = _DEFAULTS
) -> None:
    """Show the class counts, how each column is read, and anything that looks wrong.

    Args:
        data: Class folders, a table, a list file, an .npz file or CIFAR.
        json: Print everything as JSON.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe.data.inspection import inspect_data

    with quietly(quiet):
        found = inspect_data(data, reading)
    if json:
        print(dumps(found, indent=2))
        return
    counts = found["counts"]
    names = dict.fromkeys(chain.from_iterable(counts.values()))
    print_table(["Class", *counts], ([n, *(c.get(n, 0) for c in counts.values())] for n in names))
    groups = ", ".join(f"{count} {name}" for name, count in found["groups"].items())
    print(f"\n{found['samples']:,} samples in {len(names):,} classes ({groups})")
    print(f"Imbalance, largest class to smallest: {found['imbalance']:.4g} to 1")
    _print_columns(found["columns"], found["left_out"])
    if inner := found["inner_folders"]:
        print(
            printable(
                f"If the inner folders are the classes ({some(inner)}), give --nested-folders."
            )
        )
    for title, lines in {
        "Unreadable files": [f"{path}: {cause}" for path, cause in found["unreadable"].items()],
        "Duplicates across classes or splits": [" = ".join(each) for each in found["duplicates"]],
        "Names that differ only in case or spacing": [
            repr(each) for each in found["similar_names"]
        ],
        "Classes missing from training": found["missing_from_training"],
        "Groups in more than one split": found["groups_across_splits"],
    }.items():
        print(
            f"{title}: {len(lines) or 'none'}", *map(printable, lines[:_FINDINGS_SHOWN]), sep="\n  "
        )
        if len(lines) > _FINDINGS_SHOWN:
            print("  ... (--json lists them all)")


def _print_columns(columns: dict[str, dict[str, Any]], left_out: dict[str, str]) -> None:
    """A line for each kind, since a table may have hundreds of columns."""
    by_kind = defaultdict(list)
    for name, column in columns.items():
        facts = [f"{column[fact]:,} {fact}" for fact in ("distinct", "missing") if column.get(fact)]
        by_kind[column["kind"]].append(f"{name} ({', '.join(facts)})" if facts else name)
    print("Columns:")
    for kind, names in by_kind.items():
        print(printable(f"  {kind}: {some(names, _FINDINGS_SHOWN)}"))
    for name, reason in left_out.items():
        print(printable(f"  left out: {name} ({reason})"))
