"""Serving a review to this machine's browser, and to nobody else."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

from werkzeug.serving import WSGIRequestHandler, make_server

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.data.readers.sources import Source
from rotaframe.data.reading import Reading
from rotaframe.errors import InputError
from rotaframe.review.catalogue import Catalogue
from rotaframe.review.labels_file import LabelsFile
from rotaframe.review.routes import make_app
from rotaframe.review.session import Session
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.update import check_apart
from rotaframe.runs.updating.reopening import reopen

_LOOPBACK = "127.0.0.1"

_Path = str | os.PathLike[str]


@contextmanager
def serve(
    run: _Path,
    *paths: _Path,
    labels: _Path | None = None,
    out: _Path | None = None,
    port: int = 0,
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
        run: The run folder, which is left as it is.
        paths: New samples: files, folders, tables or .npz files.
        labels: The file that keeps the labels. By default RUN.labels.sqlite, beside the run.
        out: Where retraining puts its run. By default RUN-reviewed, beside the run.
        port: The port on 127.0.0.1. By default, any that is free.
        data: The run's training data, if it has moved or came from Python.
        val: Likewise.
        test: Likewise, or other test data.
        cache: Where features are kept. By default, where the run kept them.
        device: Where the backbone runs.
        quiet: Print nothing. A `RotaframeWarning` is still given.
        reading: How to read `paths`, such as `separator=";"`.
    """
    folder, how = RunFolder(Path(run).expanduser()), Reading.parse(reading)
    beside = folder.path.resolve()
    place = RunFolder(Path(out or f"{beside}-reviewed").expanduser())
    check_apart(folder, place)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port))
        with default_torch_modes(), quietly(quiet):
            reopened = reopen(folder, {"data": data, "val": val, "test": test}, cache, device)
            file = LabelsFile(Path(labels or f"{beside}.labels.sqlite").expanduser())
            stack.enter_context(closing(file))
            catalogue = Catalogue(reopened, [Path(p).expanduser() for p in paths], how, file)
            session = stack.enter_context(closing(Session(reopened, catalogue, place)))
        app = make_app(session, token := secrets.token_urlsafe(16))
        server = make_server(
            _LOOPBACK, port, app, threaded=True, request_handler=_Unlogged, fd=listener.fileno()
        )
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        stack.callback(server.shutdown)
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


class _Unlogged(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Every address holds the token."""
