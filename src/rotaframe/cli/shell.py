"""How every command behaves in a shell: its output, its errors and its exit status."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError
from pydantic import ValidationError

from rotaframe.console import is_main_process, printable, show_warning
from rotaframe.errors import InputError, is_out_of_memory
from rotaframe.options import explain


def new_app(**settings: Any) -> App:
    return App(
        help_format="markdown",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
        **settings,
    )


def run(app: App, arguments: Sequence[str], carrying_on: str = "") -> int:
    """Run one command and return its exit status. `carrying_on` is said if it is interrupted."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        error.verbose = False
        cause = error.__cause__
        if isinstance(error, UnusedCliTokensError):
            words = " ".join(error.unused_tokens or ())
            return _fail(f"{words} needs a flag before it. --help lists them.", 2)
        return _fail(explain(cause) if isinstance(cause, ValidationError) else str(error), 2)
    except InputError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {carrying_on}".rstrip(), 130)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        _discard_output()
    except OSError as error:
        return _fail(f"{error.filename or 'Cannot go on'}: {error.strerror or error}.", 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _fail("Out of memory. Try a smaller --batch-size or --image-size, or less data.", 1)
    return 0


def exit_after(command: Callable[[Sequence[str]], int]) -> NoReturn:
    """Give `command` the process's arguments, and end the process with its status."""
    # A name that the terminal's encoding lacks should not end a long run.
    # Redirected output is UTF-8, as the files that we write are. Windows would use a code page.
    encoding = None if sys.stdout.isatty() else "utf-8"
    sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    if not is_main_process():
        _discard_output()
    status = command(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.close()  # If it is full, that has been said, and exiting would say it again.
    sys.exit(status)


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return status
