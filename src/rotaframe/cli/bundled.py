"""A bundle's `predict.py`."""

from functools import partial
from pathlib import Path

from rotaframe.cli import shell
from rotaframe.cli.answering import Answering, AnsweringFlags, InputFlags, InputReading, answer
from rotaframe.errors import InputError

_ASKED, _READING = Answering(), InputReading()


def main(bundle: Path) -> None:
    def predict(
        *paths: Path, asked: AnsweringFlags = _ASKED, reading: InputFlags = _READING
    ) -> None:
        """Classify images, texts or rows, and print CSV.

        Args:
            paths: Files, folders of them, or tables.
        """
        from rotaframe.serve.bundle import open_bundle

        asked.check(paths)
        predictor = open_bundle(bundle)
        try:
            answer(predictor, paths, asked, reading)
        except ModuleNotFoundError as error:
            more = bundle / "requirements-more.txt"
            raise InputError(f"This input needs {error.name}: pip install -r {more}") from error

    app = shell.new_app(name="predict.py", version_flags=())
    app.default(predict)
    shell.exit_after(partial(shell.run, app))
