"""Commands that improve a model with more labels."""

import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from rotaframe.cli.output import percent, print_table
from rotaframe.console import printable, say
from rotaframe.data.reading import Reading

if TYPE_CHECKING:
    from rotaframe.runs.updating.changes import Changes

Flags = Annotated[Reading, Parameter(name="*")]
Device = Literal["auto", "cpu", "cuda", "mps"]
_DEFAULTS = Reading()


def update(
    run: Path,
    /,
    *,
    labels: Path | None = None,
    out: Path | None = None,
    data: Path | None = None,
    val: Path | None = None,
    test: Path | None = None,
    overwrite: bool = False,
    cache: Path | None = None,
    device: Device = "auto",
    quiet: bool = False,
    reading: Flags = _DEFAULTS,
) -> None:
    """Add samples, correct labels and add classes, by fitting only the head again.

    Args:
        run: The run folder, which is left as it is.
        labels: A table of path and label. A row of a table is named as predict names it, or by
            its id, or given in full. Default: only what has changed in the run's data.
        out: The new run folder. Default: a new one under runs/.
        data: Where the run's training data is now, if it has moved.
        val: Where its validation data is now.
        test: Where its test data is now, or other test data.
        overwrite: Replace the run that is in --out, once the new one is whole.
        cache: Where features are kept. Default: where the run kept them.
        device: Where the backbone runs.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import update

    options = {"data": data, "val": val, "test": test, "cache": cache} | dict(reading)
    new = update(run, labels, out, overwrite=overwrite, device=device, quiet=quiet, **options)
    _print_changes(new.changes)
    print(printable(f"Saved in {new.folder}; see {new.folder / 'report.html'}"))


def review(
    run: Path,
    /,
    *paths: Path,
    labels: Path | None = None,
    out: Path | None = None,
    port: int = 0,
    no_browser: bool = False,
    unlabelled: bool = False,
    backbone: str | None = None,
    image_size: int | None = None,
    data: Path | None = None,
    val: Path | None = None,
    test: Path | None = None,
    cache: Path | None = None,
    device: Device = "auto",
    quiet: bool = False,
    reading: Flags = _DEFAULTS,
) -> None:
    """Label samples, correct labels and train, on a local web page.

    Args:
        run: A run folder; or, to start without one, a folder or a table of samples, of which some
            may have labels. It is left as it is.
        paths: New samples: files, folders, tables or .npz files.
        labels: The file that keeps your labels. Default: RUN.labels.sqlite, beside the run.
        out: Where retraining puts its run. Default: RUN-reviewed, beside the run.
        port: The port on 127.0.0.1; 0 for any that is free.
        no_browser: Only print the link.
        unlabelled: Without a run, take no labels from folders' names or from a column.
        backbone: Without a run, the backbone, as for train.
        image_size: Without a run, the side of its input. Default: chosen for the pile's size.
        data: Where the run's training data is now, if it has moved.
        val: Where its validation data is now.
        test: Where its test data is now, or other test data.
        cache: Where features are kept. Default: where the run kept them.
        device: Where the backbone runs.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe.review import serve

    options: dict[str, Any] = dict(reading, data=data, val=val, test=test, cache=cache)
    options |= {"unlabelled": unlabelled, "backbone": backbone, "image_size": image_size}
    with (
        serve(
            run, *paths, labels=labels, out=out, port=port, device=device, quiet=quiet, **options
        ) as link,
        suppress(KeyboardInterrupt),
    ):
        print(link, flush=True)
        if not quiet:
            say("Open that link in a browser. Labels are saved as you go; Ctrl-C stops.")
        if sys.stdout.isatty() and not no_browser:
            webbrowser.open(link)
        while True:
            time.sleep(3600)


def _print_changes(changes: "Changes") -> None:
    from rotaframe.evaluation.evidence import MEASURED_ON

    def gain(before: float | None, after: float | None) -> str:
        return "-" if before is None or after is None else f"{100 * (after - before):+.1f}"

    def accuracies(before: float | None, after: float | None) -> list[str]:
        return [percent(before), percent(after), gain(before, after)]

    print_table(
        ["Class", "Samples", "Now", "Accuracy (%)", "Now", "Change"],
        (
            [
                c.name,
                c.samples_before,
                c.samples_after,
                *accuracies(c.accuracy_before, c.accuracy_after),
            ]
            for c in changes.classes
        ),
    )
    print(f"\nSamples added: {changes.added:,}. Labels corrected: {changes.corrected:,}.")
    if changes.measured_on is None:
        print("Nothing is held out, so there are no scores. Give test data in --test.")
        return
    before, after, change = accuracies(changes.before, changes.after)
    scores = f"{before} to {after} ({change} ±{percent(changes.margin)})"
    print(
        f"Balanced accuracy on {MEASURED_ON[changes.measured_on]}: "
        f"{after if changes.before is None else scores}. Added samples are never scored."
    )
