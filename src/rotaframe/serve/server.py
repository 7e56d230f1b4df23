"""Predictions over HTTP. No input is taken for a path or an address, kept, or logged."""

import hmac
import ipaddress
import json
import logging
import socket
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from threading import Lock
from typing import Any

import numpy as np
from flask import Flask, request
from waitress import create_server
from werkzeug.exceptions import BadRequest, HTTPException, Unauthorized

from rotaframe.console import quietly, say
from rotaframe.data.kinds.images import Images
from rotaframe.data.kinds.pictures import ImageBytes
from rotaframe.data.matching import column_key, find_columns
from rotaframe.data.readers.json_records import flattened
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.samples import Samples
from rotaframe.errors import InputError, RotaframeWarning, first_line
from rotaframe.serve.batches import Batch
from rotaframe.serve.predictor import Batches, Predictor
from rotaframe.serve.request import Asked

MOST_INPUTS = 10_000

_Input = tuple[Any, ImageBytes | None]
"""A text, a row or a list of numbers, and an image. Either may be None."""

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_READING = Reading()


def listen(
    predictor: Predictor, asked: Asked, host: str, port: int, token: str | None, most_bytes: int
) -> Any:
    """A waitress server that is bound, and ready to `run`. Port 0 is any that is free."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(f"To listen on {host}, set ROTAFRAME_TOKEN to a long secret.")
        app = make_app(predictor, asked, token, (host, *_LOOPBACK_NAMES))
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    # Requests are meant to queue, which waitress would remark on each time.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    return create_server(app, sockets=[listener], max_request_body_size=most_bytes + 1)


def make_app(predictor: Predictor, asked: Asked, token: str | None, hosts: Sequence[str]) -> Flask:
    """`asked` are the default options. Without a token, a request must name one of `hosts`."""
    app, model, lock = Flask(__name__, static_folder=None), predictor.model, Lock()
    # A web page can point a name of its own at this machine, and would then read the answers.
    app.config.update(TRUSTED_HOSTS=None if token else list(hosts), MAX_FORM_MEMORY_SIZE=None)
    app.config["MAX_FORM_PARTS"] = 2 * MOST_INPUTS
    app.json.sort_keys = False  # type: ignore[attr-defined]
    usual, _ = predictor.query(asked, _READING), predictor.runtime  # Any fault shows at the start.

    @app.before_request
    def check_token() -> None:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if token and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            raise Unauthorized("Give the header `Authorization: Bearer TOKEN`.")

    @app.get("/health")
    def health() -> dict[str, Any]:
        inputs = {name: form.kind for name, form in model.schema.items()}
        return {"status": "ok", "classes": model.classes.names, "inputs": inputs}

    @app.post("/predict")
    def predict() -> tuple[dict[str, Any], int]:
        inputs, options = _read_request()
        # One at a time: a model uses every core, and warnings are caught for the whole process.
        with lock, quietly(), warnings.catch_warnings(record=True) as caught:
            query = (
                predictor.query(Asked.parse(dict(asked) | options), _READING) if options else usual
            )
            predictions = list(predictor.answer(query, _batches(predictor, inputs, 0)))
        notes = [str(each.message) for each in caught if each.category is RotaframeWarning]
        body = {"predictions": predictions, "warnings": list(dict.fromkeys(notes))}
        if predictions and all(each.error for each in predictions):
            return {"error": f"No input could be read. {predictions[0].error}"} | body, 400
        return body, 200

    @app.errorhandler(Exception)
    def failed(error: Exception) -> tuple[dict[str, Any], int]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code or 400
        if isinstance(error, InputError):
            return {"error": str(error)}, 400
        say(f"A request failed with {type(error).__name__}.")  # Its message may quote an input.
        return {"error": f"{type(error).__name__}: {first_line(error)}"}, 500

    return app


def _read_request() -> tuple[list[_Input], dict[str, Any]]:
    """From a JSON object or an upload. Options may also be in a form's fields, or the address."""
    is_form = request.mimetype == "multipart/form-data"
    files = [file for _, file in request.files.items(multi=True)] if is_form else []
    images = [ImageBytes(file.filename or "upload", file.read()) for file in files]
    fields = {**request.args, **(request.form if is_form else {})}
    try:
        body = {} if is_form else json.loads(request.get_data())
        fields = {k: json.loads(v) if v.startswith(("[", "{")) else v for k, v in fields.items()}
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not JSON: {first_line(error)}.") from None
    options = fields | body if isinstance(body, dict) else {}
    inputs = options.pop("inputs", [None] * len(images) or None)
    if not isinstance(inputs, list) or len(images) not in (0, len(inputs)):
        raise BadRequest('"inputs" must be a list, with one for each image if any are uploaded.')
    if len(inputs) > MOST_INPUTS:
        raise BadRequest(f"A request may have up to {MOST_INPUTS:,} inputs.")
    for name in ("prior", "costs", "taxonomy"):
        is_named = name == "prior" and options.get(name) in ("uniform", "train", "estimate")
        if not (is_named or isinstance(options.get(name), dict | None)):
            raise BadRequest(f"Give {name} as an object, by class. No file is read.")
    return list(zip_longest(inputs, images)), options


def _batches(predictor: Predictor, inputs: list[_Input], start: int) -> Batches:
    """Inputs that cannot be read together are halved, to find those at fault."""
    try:
        parts = [_samples(predictor, inputs)] if inputs else []
    except (ArithmeticError, TypeError, ValueError) as error:
        if (half := len(inputs) // 2) == 0:
            nothing = Samples("input", {}, np.array([-1]), (), np.array([start]))
            yield nothing, Batch(list(nothing.names()), None, str(error))
        else:
            yield from _batches(predictor, inputs[:half], start)
            yield from _batches(predictor, inputs[half:], start + half)
    else:
        yield from predictor.score(replace(p, positions=start + p.positions) for p in parts)


def _samples(predictor: Predictor, inputs: list[_Input]) -> Samples:
    schema = predictor.model.schema
    values, images = zip(*inputs, strict=True)
    # A text is never the name of a file here, whatever it was in training.
    cells = {
        name: form._replace(notation="cells") if form.kind == "text" else form
        for name, form in schema.items()
        if form.kind != "image"
    }
    if (takes_images := len(cells) < len(schema)) != all(images):
        raise InputError(f"The model takes {'uploaded' if takes_images else 'no'} images.")
    pictures = {name: Images.of(filter(None, images)) for name in schema.keys() - cells.keys()}
    if not cells:
        return Samples.unlabelled("input", pictures).with_columns(schema)
    rows = [_as_row(value, cells) for value in values]
    (samples,) = read_unlabelled(rows, _READING, cells, len(rows))
    return replace(samples, columns={**samples.columns, **pictures}).with_columns(schema)


def _as_row(value: Any, cells: dict[str, Any]) -> dict[str, Any]:
    """A text or an embedding may come without its column's name. A gap must be given as null."""
    if isinstance(value, list):  # JSON writes 1.0 as 1.
        value = [float(each) if type(each) is int else each for each in value]
    if len(cells) == 1 and isinstance(value, str | list):
        value = {next(iter(cells)): value}
    if not isinstance(value, dict):
        raise InputError("Expected a text or an object, as /health lists the inputs.")
    (row,) = flattened("The input", [value])
    find_columns("The input", list(map(column_key, row)), cells)
    return row
