"""The `rotaframe` command."""

from collections.abc import Callable, Sequence
from importlib.metadata import version

from rotaframe.cli import (
    demo,
    flags,
    inspecting,
    predicting,
    reproducing,
    reviewing,
    shell,
    training,
    using,
)
from rotaframe.cli.allocator import keep_freed_memory

app = shell.new_app(
    name="rotaframe",
    help="Train classifiers whose classes are badly imbalanced.",
    version=lambda: version("rotaframe"),
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    inspecting.inspect,
    training.train,
    training.resume,
    training.compare,
    training.methods,
    using.evaluate,
    predicting.predict,
    predicting.count,
    predicting.embed,
    predicting.serve,
    reviewing.review,
    reviewing.update,
    using.export,
    reproducing.reproduce,
)
_CARRYING_ON = {
    **dict.fromkeys(("train", "resume"), "`rotaframe resume RUN` carries on."),
    **dict.fromkeys(("compare", "reproduce"), "The same command carries on."),
}
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position, group_parameters=flags.COMMON)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    return shell.run(app, arguments, _CARRYING_ON.get(next(iter(arguments), ""), ""))


def main() -> None:
    keep_freed_memory()
    shell.exit_after(run)
