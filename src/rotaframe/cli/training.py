"""Commands that train."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from rotaframe.cli.flags import settings_without
from rotaframe.cli.output import percent, print_scores, print_table
from rotaframe.console import printable
from rotaframe.options import Options

if TYPE_CHECKING:
    from rotaframe.runs.run import Run

_OfARun, _OfAComparison = settings_without(), settings_without("method", "all_images")
_RUN, _COMPARISON = _OfARun(), _OfAComparison()


def train(
    data: Path,
    /,
    *,
    out: Path | None = None,
    val: Path | None = None,
    test: Path | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    settings: Annotated[_OfARun, Parameter(name="*")] = _RUN,  # type: ignore[valid-type]
) -> None:
    """Train a classifier.

    Args:
        data: Class folders, a table, a list file, an .npz file or CIFAR.
        out: The run folder. Default: a new one under runs/.
        val: Validation data, if DATA has none.
        test: Test data, which is only reported on.
        overwrite: Replace the run that is in --out, once the new one is whole.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import train

    options = _given(settings) | {"overwrite": overwrite, "quiet": quiet}
    _print_run(train(data, out, val=val, test=test, **options))


def resume(run: Path, /, *, data: Path | None = None, quiet: bool = False) -> None:
    """Finish an interrupted run.

    Args:
        run: The run folder.
        data: Where the training data is now, if it has moved.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import resume

    _print_run(resume(run, data=data, quiet=quiet))


def compare(
    data: Path,
    /,
    *,
    out: Path | None = None,
    methods: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    seeds: int = 3,
    val: Path | None = None,
    test: Path | None = None,
    quiet: bool = False,
    settings: Annotated[_OfAComparison, Parameter(name="*")] = _COMPARISON,  # type: ignore[valid-type]
) -> None:
    """Rank methods on one split, backbone and budget, and keep the winner.

    Run it again with the same --out to pick up where it stopped.

    Args:
        data: Class folders, a table, a list file, an .npz file or CIFAR.
        out: The folder for the results. Default: runs/NAME-compare.
        methods: Names, with commas or spaces between them. Default: all that apply.
        seeds: How many seeds each method gets, counting up from --seed.
        val: Validation data, if DATA has none.
        test: Test data, which is only reported on.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import compare
    from rotaframe.evaluation.evidence import MEASURED_ON

    names = methods and [name for given in methods for name in given.split(",") if name]
    options = _given(settings) | {"quiet": quiet}
    result = compare(data, out, methods=names, seeds=seeds, val=val, test=test, **options)

    def with_margin(row: dict, key: str) -> str:
        return (
            f"{percent(row[key])} ±{percent(row[f'{key}_margin'])}" if row[key] is not None else "-"
        )

    columns = {"balanced_accuracy": "Balanced", "many": "Many", "medium": "Medium", "few": "Few"}
    columns["calibration_error"] = "Calib. error"
    if "test_balanced_accuracy" in result.rows[0]:
        columns["test_balanced_accuracy"] = "Test balanced"
    print(f"Ranked on {MEASURED_ON[result.ranked_on]}; percent, with 95% intervals")
    print_table(
        ["Method", *columns.values(), "Seconds", "Against the best"],
        (
            [
                row["method"],
                *(with_margin(row, key) for key in columns),
                f"{row['seconds']:.0f}",
                row["verdict"],
            ]
            for row in result.rows
        ),
    )
    print("Settings that a method chooses for itself were chosen on the same data.")
    print(f"Winner: {printable(result.winner.folder)}")
    print(f"Table and plot: {result.folder / 'comparison.csv'}, {result.folder / 'comparison.png'}")


def methods() -> None:
    """List the values of --method, with the settings that may follow a name."""
    from rotaframe.methods.registry import METHODS, TABLE_METHODS, settings_of

    for name, method in (METHODS | TABLE_METHODS).items():
        note = " (needs --tune rotate or full)" if method.needs_tuning else ""
        note += " (for tables)" if method.head else ""
        own = "".join(f":{key}={each.default:g}" for key, each in settings_of(method).items())
        print(f"{name:18}{method.summary}{note}" + (f" ({name}{own})" if own else ""))


def _given(settings: Options) -> dict[str, Any]:
    return settings.model_dump(exclude_unset=True)


def _print_run(run: "Run") -> None:
    from rotaframe.evaluation.evidence import MEASURED_ON

    scores = {MEASURED_ON[name]: each for name, each in run.scores.items()}
    print_scores("Accuracy (%) on", scores, run.classes)
    print(printable(f"Saved in {run.folder}; see {run.folder / 'report.html'}"))
