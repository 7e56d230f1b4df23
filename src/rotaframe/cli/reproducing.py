"""The command that reruns the papers."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from rotaframe.console import quietly

_Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True, negative=())]


def reproduce(
    study: str | None = None,
    /,
    *,
    out: Path | None = None,
    data: Path | None = None,
    scale: Literal["small", "medium", "paper"] = "small",
    rows: _Names = (),
    columns: _Names = (),
    seeds: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    bf16: bool = False,
    quiet: bool = False,
) -> None:
    """Rerun a table, figure or theorem of the two papers, or list them.

    Run it again with the same --out to pick up where it stopped.

    Args:
        study: Its name. Without one, the studies are listed.
        out: The folder for the results, which studies may share. Default: runs/studies.
        data: The folder that holds the data sets.
        scale: small checks the code in minutes on a CPU; medium gives smaller problems a whole
            schedule, in hours on a CPU; paper needs a GPU for most studies.
        rows: Train only these rows of the table, such as baseline, or cp for "OPT (CP)". The result
            also has the rows that other calls finished with the same --out, --seeds and --bf16.
        columns: Train only these columns, such as CNN-6.
        seeds: How many seeds. Default: the study's, at least 3.
        device: Where networks are trained.
        bf16: Train in mixed precision, which is up to twice as fast on a processor that has it.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe.studies.lab import Lab
    from rotaframe.studies.registry import STUDIES
    from rotaframe.studies.reproduce import reproduce

    if study is None:
        for name, each in STUDIES.items():
            print(f"{name:19}{each.summary:46}Data: {each.data}")
        return
    folder = out or Path("runs", "studies")
    with quietly(quiet):
        print(reproduce(study, Lab(folder, data, scale, seeds, device, bf16, rows, columns)))
    print(f"Table, JSON and plots: {folder / study}-{scale}*")
