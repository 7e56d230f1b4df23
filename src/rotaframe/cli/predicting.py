"""Commands that put a trained model to work on unlabelled data."""

import os
import zipfile
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from rotaframe.cli.answering import Answering, AnsweringFlags, InputFlags, InputReading, answer
from rotaframe.cli.output import print_table
from rotaframe.cli.using import Device
from rotaframe.console import printable, quietly, say
from rotaframe.errors import InputError, counted
from rotaframe.files import atomically
from rotaframe.serve.outputs import (
    EMBEDDINGS_MARK,
    check_embeddings_target,
    check_predictions_target,
)
from rotaframe.serve.request import Asked

_ASKED, _SERVED, _READING = Answering(), Asked(), InputReading()


def predict(
    run: Path,
    /,
    *paths: Path,
    asked: AnsweringFlags = _ASKED,
    cache: Path | None = None,
    no_cache: bool = False,
    precision: Literal["fp32"] | None = None,
    device: Device = "auto",
    reading: InputFlags = _READING,
) -> None:
    """Classify images, texts or rows, and print CSV that says which answers to check.

    Args:
        run: The run folder.
        paths: Files, folders of them, tables or .npz files.
        cache: Where features are kept. Default: $ROTAFRAME_CACHE, or ~/.cache/rotaframe.
        no_cache: Keep no features.
        precision: fp32 predicts as an export does. Default: as in training.
        device: Where the backbone runs.
    """
    from rotaframe import load

    _check_given(paths)
    if asked.link and asked.sort_into is None:
        raise InputError("--link needs --sort-into.")
    if asked.out is not None:
        check_predictions_target(asked.out, paths)
    predictor = load(run, device=device)._predictor(not no_cache and cache, precision)
    answer(predictor, paths, asked, reading)


def serve(
    run: Path,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    max_megabytes: int = 16,
    asked: Annotated[Asked, Parameter(name="*")] = _SERVED,
    precision: Literal["fp32"] | None = None,
    device: Device = "auto",
) -> None:
    """Answer POST /predict and GET /health over HTTP. A request may override predict's options.

    Args:
        run: The run folder, or a bundle.
        port: The port, or 0 for any that is free.
        host: The address to listen on. Any but this machine's own needs $ROTAFRAME_TOKEN, which
            clients then send as a bearer token.
        max_megabytes: The largest body that is accepted.
        precision: fp32 predicts as an export does. Default: as in training.
        device: Where the backbone runs.
    """
    from rotaframe import load
    from rotaframe.serve.server import listen

    if not (0 <= port < 2**16 and max_megabytes > 0):
        raise InputError("--port must be from 0 to 65535, and --max-megabytes at least 1.")
    predictor, token = (
        load(run, device=device)._predictor(False, precision),
        os.getenv("ROTAFRAME_TOKEN"),
    )
    server = listen(predictor, asked, host, port, token, max_megabytes * 2**20)
    print(f"http://{f'[{host}]' if ':' in host else host}:{server.effective_port}", flush=True)
    server.run()


def count(
    run: Path,
    /,
    *paths: Path,
    by: str | None = None,
    taxonomy: Path | None = None,
    json: bool = False,
    cache: Path | None = None,
    no_cache: bool = False,
    device: Device = "auto",
    quiet: bool = False,
    reading: InputFlags = _READING,
) -> None:
    """Estimate how many inputs each class has, correcting for the model's mistakes.

    Args:
        run: The run folder.
        paths: Files, folders of them, tables or .npz files.
        by: Also count each site: "folder" for the one that a file lies in, or a table's column.
        taxonomy: Also count each rank of this file's groups. Default: that of training, if any.
        json: Print every class as JSON.
        cache: Where features are kept. Default: $ROTAFRAME_CACHE, or ~/.cache/rotaframe.
        no_cache: Keep no features.
        device: Where the backbone runs.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import load

    _check_given(paths)
    loaded, kept = load(run, device=device), not no_cache and cache
    found = loaded.count(paths, by=by, taxonomy=taxonomy, cache=kept, quiet=quiet, **dict(reading))
    if json:
        print(dumps(found, indent=2))
        return
    for site, counts in found.get("by", {}).items():
        _print_counts(site or "(no value)", counts)
        print()
    _print_counts("In all", found)


def embed(
    run: Path,
    /,
    *paths: Path,
    out: Path = Path("features.npz"),
    cache: Path | None = None,
    no_cache: bool = False,
    device: Device = "auto",
    quiet: bool = False,
    reading: InputFlags = _READING,
) -> None:
    """Write the features that the model's head sees, as `features` and `paths` in an .npz file.

    Args:
        run: The run folder.
        paths: Files, folders of them, tables or .npz files.
        out: The file to write, which must be new or from an earlier `embed`.
        cache: Where features are kept. Default: $ROTAFRAME_CACHE, or ~/.cache/rotaframe.
        no_cache: Keep no features.
        device: Where the backbone runs.
        quiet: Show no progress, only results and warnings.
    """
    import numpy as np

    from rotaframe import load

    _check_given(paths)
    check_embeddings_target(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in paths):
        raise InputError(f"--out {out} is one of the inputs. Name a new file.")
    with quietly(quiet), atomically(out) as partial:
        arrays = load(run, device=device).embed(
            paths, cache=not no_cache and cache, **dict(reading)
        )
        with partial.open("wb") as file:
            np.savez(file, features=arrays["features"], paths=arrays["paths"])
        with zipfile.ZipFile(partial, "a") as archive:
            archive.comment = EMBEDDINGS_MARK
        count, width = arrays["features"].shape
        say(f"{counted(count, 'sample')}, with {counted(width, 'feature')} each")
    print(printable(out))


def _check_given(paths: tuple[Path, ...]) -> None:
    if not paths:
        raise InputError("Name the files or folders to predict.")


def _print_counts(title: str, found: dict[str, Any]) -> None:
    """The commonest first, and no line for a class that seems absent."""
    for heading, counts in [*found.get("ranks", {}).items(), (title, found["counts"])]:
        ordered = sorted(counts.items(), key=lambda item: -item[1]["estimate"])
        rows = [
            [name, f"{each['estimate']:,.0f}", f"{each['low']:,} to {each['high']:,}"]
            for name, each in ordered
            if each["estimate"] > 0.5
        ]
        unknown = ["(unknown)", f"{found['unknown']:,.0f}", ""]
        heading = heading if counts is found["counts"] else f"{title}, by {heading}"
        print_table([printable(heading), "Count", "95% interval"], [*rows, unknown])
    absent = len(ordered) - len(rows)
    rest = f" Classes that round to 0, which --json lists: {absent:,}." if absent else ""
    print(f"{counted(found['samples'], 'sample')}.{rest}")
