"""A bundle's `predict.py` and `serve.py`: the commands of those names, with the folder given."""

from functools import partial, update_wrapper
from inspect import signature
from pathlib import Path

from rotaframe.cli import predicting, shell
from rotaframe.errors import InputError


def main(script: Path) -> None:
    command = getattr(predicting, script.stem)

    def bound(*arguments: object, **options: object) -> None:
        try:
            command(script.parent, *arguments, **options)
        except ModuleNotFoundError as error:
            more = script.parent / "requirements-more.txt"
            raise InputError(f"This input needs {error.name}: pip install -r {more}") from error

    update_wrapper(bound, command).__signature__ = signature(partial(command, script))  # type: ignore[attr-defined]
    app = shell.new_app(name=script.name, version_flags=())
    app.default(bound)
    shell.exit_after(partial(shell.run, app))
