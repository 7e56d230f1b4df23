"""Serving a review to this machine's browser, and to nobody else."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

from waitress import create_server, wasyncore

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.data.readers.sources import Source, read_held_out
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError
from rotaframe.review.cards import Cards
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.labels_file import LabelsFile
from rotaframe.review.pile import read_pile
from rotaframe.review.routes import make_app
from rotaframe.review.session import Session
from rotaframe.review.start import FromPile, FromRun, Start
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.update import check_apart
from rotaframe.runs.updating.loading import load_run

_LOOPBACK = "127.0.0.1"
_THREADS = 8
_LARGEST_REQUEST = 2**24

_Path = str | os.PathLike[str]


@contextmanager
def serve(
    run: _Path,
    *paths: _Path,
    labels: _Path | None = None,
    out: _Path | None = None,
    port: int = 0,
    unlabelled: bool = False,
    backbone: _Path | None = None,
    image_size: int | None = None,
    data: Source = None,
    val: Source = None,
    test: Source = None,
    cache: Path | None = None,
    device: str = "auto",
    quiet: bool = False,
    **reading: Any,
) -> Iterator[str]:
    """Serve the review page for as long as the `with` block lasts, and give it the page's link.

    Args:
        run: A run folder; or, to start without one, a folder or a table of samples, of which some
            may have labels. It is left as it is.
        paths: New samples: files, folders, tables or .npz files.
        labels: The file that keeps the labels. By default RUN.labels.sqlite, beside the run.
        out: Where retraining puts its run. By default RUN-reviewed, beside the run.
        port: The port on 127.0.0.1. By default, any that is free.
        unlabelled: Without a run, take no labels from folders' names or from a column.
        backbone: Without a run, as for `train`.
        image_size: Likewise.
        data: The run's training data, if it has moved or came from Python.
        val: Likewise.
        test: Likewise, or other test data.
        cache: Where features are kept. By default, where the run kept them.
        device: Where the backbone runs.
        quiet: Print nothing. A `RotaframeWarning` is still given.
        reading: How to read `paths`, such as `separator=";"`.
    """
    first, *others = (Path(each).expanduser() for each in (run, *paths))
    for path in (first, *others):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    folder, how, beside = RunFolder(first), Reading.parse(reading), first.resolve()
    stem = beside if beside.is_dir() else beside.with_suffix("")
    place = RunFolder(Path(out or f"{stem}-reviewed").expanduser())
    check_apart(folder, place)
    sources = {"data": data, "val": val, "test": test}
    choices = {"backbone": backbone, "image_size": image_size, "unlabelled": unlabelled or None}
    misplaced = choices if (is_run := folder.record.is_file()) else {"data": data}
    for flag in (name.replace("_", "-") for name, each in misplaced.items() if each is not None):
        raise InputError(
            f"--{flag} does not apply, since {first} is {'a' if is_run else 'no'} run."
        )
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        with default_torch_modes(), quietly(quiet):
            start: Start
            if is_run:
                start = FromRun(load_run(folder, sources, cache, device), others, how)
            else:
                pile = read_pile(first, others, how, unlabelled=unlabelled)
                for name in (name for name in ("val", "test") if sources[name] is not None):
                    schema = pile.unlabelled[0].schema
                    pile.labelled[name] = read_held_out(sources[name], how, name, schema)
                options = {"backbone": backbone, "image_size": image_size, "device": device}
                options |= {"cache": cache and Path(cache).expanduser().absolute()}
                start = FromPile(pile, {k: v for k, v in options.items() if v is not None})
            file = LabelsFile(Path(labels or f"{beside}.labels.sqlite").expanduser())
            stack.enter_context(closing(file))
            catalogue = Catalogue(start, file)
            session = stack.enter_context(closing(Session(start, catalogue, place)))
        token, cards = secrets.token_urlsafe(16), Cards(catalogue, session.queues, how)
        stack.enter_context(_answering(make_app(session, cards, token), listener))
        yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --port, "
            "or leave it out for any that is free."
        ) from error


@contextmanager
def _answering(app: Any, listener: socket.socket) -> Iterator[None]:
    # Its messages give the address, and so the token. The app logs its own faults.
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    channels, is_over = dict[int, Any](), Event()
    server = create_server(
        app, channels, sockets=[listener], threads=_THREADS, max_request_body_size=_LARGEST_REQUEST
    )

    def answer() -> None:
        while not is_over.is_set():
            wasyncore.loop(0.1, map=channels, count=1)

    (thread := Thread(target=answer, daemon=True)).start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        is_over.set()
        thread.join()
        wasyncore.close_all(channels)
