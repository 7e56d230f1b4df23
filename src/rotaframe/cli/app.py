"""The `rotaframe` command."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rotaframe.cli import demo, reproducing, training, using
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.console import is_main_process, printable, show_warning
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
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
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
        _discard_output()
    except OSError as error:
        return _fail(f"{error.filename or 'Cannot go on'}: {error.strerror or error}.", 1)
    except (MemoryError, RuntimeError) as error:
        from rotaframe.compute.machine import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        return _fail("Out of memory. Try a smaller --batch-size or --image-size, or less data.", 1)
    return 0


def main() -> None:
    # A name that the terminal's encoding lacks should not end a long run.
    # Redirected output is UTF-8, as the files that we write are. Windows would use a code page.
    encoding = None if sys.stdout.isatty() else "utf-8"
    sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    if not is_main_process():
        _discard_output()
    keep_freed_memory()
    status = run(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.close()  # If it is full, that has been said, and exiting would say it again.
    sys.exit(status)


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return status
