"""The `rotaframe` command."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rotaframe.cli import demo, reproducing, training, using
from rotaframe.errors import InputError
from rotaframe.options import explain

app = App(
    name="rotaframe",
    help="Train classifiers whose classes are badly imbalanced.",
    help_format="markdown",
    version=lambda: version("rotaframe"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    using.inspect,
    training.train,
    training.resume,
    training.compare,
    training.methods,
    using.evaluate,
    using.predict,
    using.export,
    reproducing.reproduce,
)
_CARRYING_ON = {
    **dict.fromkeys(("train", "resume"), "`rotaframe resume RUN` carries on."),
    **dict.fromkeys(("compare", "reproduce"), "The same command carries on."),
}
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        error.verbose = False
        cause = error.__cause__
        return _fail(explain(cause) if isinstance(cause, ValidationError) else str(error), 2)
    except InputError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {_CARRYING_ON.get(arguments[0], '')}".rstrip(), 130)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def main() -> None:
    # A name that the terminal's encoding lacks should not end a long run.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if os.environ.get("RANK", "0") != "0":
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(run(sys.argv[1:]))


def _fail(message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status
