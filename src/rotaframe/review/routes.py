"""What the page may ask of the server."""

import io
import sqlite3
from collections.abc import Callable, Iterable
from hmac import compare_digest
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from flask import Flask, Response, abort, request, send_from_directory
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from werkzeug.exceptions import HTTPException

from rotaframe.data.kinds.decode import UnreadableImage
from rotaframe.data.spelling import plain_text
from rotaframe.errors import InputError, first_line
from rotaframe.files import write_rows
from rotaframe.review.cards import SIDES, Cards, rendered
from rotaframe.review.catalogue import Written
from rotaframe.review.queues import Query
from rotaframe.review.session import Session

_PAGE = Path(__file__).with_name("page")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_LONGEST_NAME = 1000


class _Decision(BaseModel):
    labels: dict[int, Annotated[str, StringConstraints(max_length=_LONGEST_NAME)] | None]
    """By sample. None skips it."""


class _Cards(BaseModel):
    ids: list[int]
    whole: bool = False


class _Undo(BaseModel):
    action: Annotated[int, Field(gt=0, lt=2**63)]
    own: set[int] = set()
    """The tab's other actions."""


def make_app(session: Session, cards: Cards, token: str) -> Flask:
    """Everything lies under /TOKEN/. A cookie would be sent to every other local server too."""
    app, catalogue, home = Flask(__name__, static_folder=None), session.catalogue, f"/{token}/"
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    writes: dict[str | None, Written] = {}

    def listed(rows: Iterable[int]) -> list[int]:
        rows = list(rows)
        if not all(0 <= row < len(catalogue.samples) and catalogue.is_listed[row] for row in rows):
            abort(404, "There is no such sample.")
        return rows

    def once(write: Callable[..., Written], *arguments: Any) -> dict[str, Any]:
        """The page sends a write again if it gets no answer, under the same `key`."""
        with session.lock:
            if (key := request.args.get("key")) is None or key not in writes:
                writes[key] = write(*arguments)
            action, changed = writes[key]
            return {"action": action, "cards": cards(changed), "state": state()}

    @app.before_request
    def guard() -> None:
        own_origin = f"http://{request.host}"
        if request.headers.get("Origin", own_origin) != own_origin:
            abort(403, "Other sites may not use this page.")
        if not compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(403, "Open the link that `rotaframe review` printed. It is new each time.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> Response:
        """The page tries a write again if its status is 503."""
        if isinstance(error, HTTPException):
            return Response(error.description, error.code, mimetype="text/plain")
        if isinstance(error, ValidationError):
            status, text = 400, error.errors()[0]["msg"].removeprefix("Value error, ")
        elif isinstance(error, InputError):
            status, text = 503 if isinstance(error.__cause__, sqlite3.Error) else 409, str(error)
        else:  # Flask's own log would give the address, and so the token.
            app.logger.error("The review failed to answer %s", request.endpoint, exc_info=error)
            status, text = 500, f"The review failed: {first_line(error)}"
        return Response(text.encode(errors="replace"), status, mimetype="text/plain")

    @app.get(home)
    @app.get(f"{home}page/<name>")
    def page(name: str = "index.html") -> Response:
        # Windows may have any type registered for these, and a browser needs the right one.
        kinds = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
        return send_from_directory(_PAGE, name, mimetype=kinds.get(Path(name).suffix, "text/html"))

    @app.get(f"{home}state")
    def state() -> dict[str, Any]:
        """Its news are the decisions after the revision `since`, which show a tab its conflicts."""
        with session.lock:
            found = session.state()
            since = min(request.args.get("since", found["revision"], int), found["revision"])
            return found | {"news": catalogue.news(max(since, 0))}

    @app.post(f"{home}queue")
    def queue() -> dict[str, Any]:
        query = Query.model_validate(request.json)
        with session.lock:
            listed(query.shown)
            for row in (about := listed([] if query.sample is None else [query.sample])):
                session.hurry(row)
            rows, headings, remaining = session.queues.page(query)
            found = {"cards": cards(rows), "about": next(iter(cards(about)), None)}
            return found | {"headings": headings, "remaining": remaining}

    @app.post(f"{home}cards")
    def fresh_cards() -> list[dict[str, Any]]:
        wanted = _Cards.model_validate(request.json)
        with session.lock:
            return cards(listed(wanted.ids), whole=wanted.whole)

    @app.get(f"{home}examples")
    def examples() -> list[dict[str, Any]]:
        with session.lock:
            return cards(session.queues.examples(request.args["class"]))

    @app.get(f"{home}reasons/<int:row>")
    def reasons(row: int) -> dict[str, Any]:
        return {"because": session.reasons(*listed([row]))}

    @app.get(f"{home}images/<int:row>/<any(small, large):size>")
    def image(row: int, size: str) -> Response:
        try:
            content, kind = rendered(catalogue.samples.pictures[listed([row])[0]], SIDES[size])
        except UnreadableImage as fault:
            abort(404, f"Cannot read {fault}")
        return Response(content, mimetype=kind, headers={"Cache-Control": "private, max-age=3600"})

    @app.post(f"{home}labels")
    def decide() -> dict[str, Any]:
        given = _Decision.model_validate(request.json).labels
        labels = {
            row: name if name is None or name in catalogue.classes else plain_text(name)
            for row, name in zip(listed(given), given.values(), strict=True)
        }
        if "" in labels.values():
            raise InputError("A class needs a name.")
        return once(catalogue.decide, labels)

    @app.post(f"{home}remove")
    def remove() -> dict[str, Any]:
        return once(catalogue.remove, listed(_Cards.model_validate(request.json).ids))

    @app.post(f"{home}undo")
    def undo() -> dict[str, Any]:
        wanted = _Undo.model_validate(request.json)
        return once(catalogue.undo, wanted.action, wanted.own)

    @app.post(f"{home}retrain")
    def retrain() -> dict[str, Any]:
        with session.lock:
            session.retrain()
            return state()

    @app.get(f"{home}labels.csv")
    def download() -> Response:
        with session.lock:
            catalogue.catch_up()
            header, rows = cards.table(np.flatnonzero(catalogue.decided_at))
        write_rows(text := io.StringIO(), header, rows)
        headers = {"Content-Disposition": "attachment; filename=labels.csv"}
        content = text.getvalue().encode(errors="backslashreplace")
        return Response(content, mimetype="text/csv", headers=headers)

    return app
