"""Data in, run folder out."""

import os
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import is_main_process, quietly, say
from rotaframe.data.readers.sources import Source, is_path
from rotaframe.errors import Diverged, InputError, first_line
from rotaframe.files import remove
from rotaframe.methods.method import Method
from rotaframe.methods.registry import own_fingerprint
from rotaframe.runs.fitting.choices import describe_choices, with_speed
from rotaframe.runs.fitting.training import Training
from rotaframe.runs.planning.candidates import split_backbones
from rotaframe.runs.planning.preparation import Prepared, ResumeState, prepare
from rotaframe.runs.planning.records import IN_MEMORY
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.runs.run import Run, load
from rotaframe.runs.saving import save_run
from rotaframe.runs.settings import Settings
from rotaframe.runs.stored.folder import RunFolder, locked, unused_path


@Settings.document
@default_torch_modes()
def train(
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    val: Source = None,
    test: Source = None,
    overwrite: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train a classifier and save it.

    Args:
        data: A path (class folders, a table, a list file, an .npz file or CIFAR), an
            (inputs, labels) pair of arrays, or a torch `Dataset`.
        out: The run folder. By default, a new one under `runs/`.
        val: Validation data, of the same kinds, if `data` has none.
        test: Test data, which is only reported on.
        overwrite: Replace the run in `out`, once the new one is whole.
        quiet: Print nothing. A `RotaframeWarning` is still given.
        options: The flags of `rotaframe train`, with underscores for hyphens. Those of
            `--rotation` go in one dictionary, and `method` may also be a `Method`.

    Raises:
        InputError: The data or an option cannot be used. The message names the cause.
    """
    clock = Clock()
    place = RunFolder(unused_path(name_of(data)) if out is None else Path(out).expanduser())
    if is_main_process():
        place.check_vacant(overwrite=overwrite, inputs=(data, val, test, options.get("label_file")))
    with quietly(quiet):
        prepared = prepare(data, val, test, options, clock=clock)
        training, machine = Training(prepared), prepared.machine
        with locked(place.path) if machine.is_main else nullcontext():
            folder = place
            if machine.is_main:
                place.check_vacant(overwrite=overwrite)
                folder = place.begin(make_record(prepared, data, val, test))
            return _fit_and_save(prepared, training, place, machine.agree(folder), clock)


@default_torch_modes()
def resume(
    run: str | os.PathLike[str],
    *,
    data: Source = None,
    val: Source = None,
    test: Source = None,
    method: Method | None = None,
    quiet: bool = False,
) -> Run:
    """Finish an interrupted run. On a CPU, the model is the one that an unbroken run would give.

    Args:
        run: The run folder.
        data: Needed only if it has moved, or came from Python rather than from a path.
        val: Likewise.
        test: Likewise.
        method: Needed only if it was your own `Method`.
        quiet: Print nothing. A `RotaframeWarning` is still given.
    """
    clock, place = Clock(), RunFolder(Path(run).expanduser())
    if place.replacement.results.exists() and is_main_process():
        with locked(place.path):
            place.adopt_replacement()
    folder = place.replacement if place.replacement.record.exists() else place
    record = folder.read_record()
    with quietly(quiet):
        if folder.results.exists():
            say(f"{place.path} is already finished")
            return load(run)
        if folder != place:
            say(f"Continuing the run that is to replace the one in {place.path}")
        given = {"data": data, "val": val, "test": test}
        prepared = _prepare_again(folder.record, record, given, method)
        with locked(place.path) if prepared.machine.is_main else nullcontext():
            if record["format"] < 4 and prepared.machine.is_main:
                say("An early release began this run. It starts again, under today's defaults.")
                places = {
                    name: record[name] if each is None else each for name, each in given.items()
                }
                folder = place.begin(make_record(prepared, **places))
            folder = prepared.machine.agree(folder)
            return _fit_and_save(prepared, Training(prepared), place, folder, clock)


def make_record(prepared: Prepared, data: Source, val: Source, test: Source) -> dict[str, Any]:
    """What `resume` needs, with paths that hold from any working folder."""
    settings, backbone = prepared.settings, prepared.backbone
    paths = {"root": _place(settings.root), "cache": _place(settings.cache)}
    if settings.label_file and Path(settings.label_file).expanduser().is_file():
        paths["label_file"] = _place(settings.label_file)
    if backbone is not None and backbone.pretrained:
        names = split_backbones(settings.backbone)
        paths["backbone"] = "+".join(str(_place(n)) if Path(n).is_dir() else n for n in names)
    paths |= {"class_names": _place(settings.class_names), "taxonomy": _place(settings.taxonomy)}
    return {
        "data": _place(data),
        "val": _place(val),
        "test": _place(test),
        "fingerprint": fingerprint(prepared.splits, ("train", "val")),
        "own_method": own_fingerprint(prepared.method, prepared.splits["train"].counts),
        "descriptions": prepared.descriptions,
        "settings": settings.model_dump(mode="json") | paths,
        "plan": [asdict(stage) for stage in prepared.plan],
    }


def name_of(data: Source) -> str:
    if not is_path(data):
        return "run"
    path = Path(data).expanduser().resolve()
    return (path.parent.name if path.name == "train" else path.stem) or "run"


def _place(source: Source) -> str | None:
    if source is None:
        return None
    return str(Path(source).expanduser().absolute()) if is_path(source) else IN_MEMORY


def _prepare_again(
    path: Path, record: dict[str, Any], given: dict[str, Source], method: Method | None
) -> Prepared:
    try:
        options, begun = dict(Settings.parse(record["settings"])), ResumeState.of(record)
        sources = {name: record[name] if each is None else each for name, each in given.items()}
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
    lost = [name for name, source in sources.items() if is_path(source) and source == IN_MEMORY]
    if lost := lost + (["method"] if record.get("own_method") and method is None else []):
        raise InputError(
            f"This run's {lost[0]} came from Python. Pass it again: resume(run, {lost[0]}=...)."
        )
    prepared = prepare(
        **sources,
        options=options | {"method": method or options["method"]},
        begun=begun,
    )
    splits, found = prepared.splits, prepared.method
    now = fingerprint(splits, ("train", "val"), as_first_released=record["format"] < 4)
    if now != record["fingerprint"]:
        raise InputError(f"The data has changed since {path} was written, so it cannot be resumed.")
    if prepared.descriptions != record.get("descriptions", {}):
        raise InputError(
            f"--class-names has changed since {path} was written, so it cannot be resumed."
        )
    own = own_fingerprint(found, splits["train"].counts)
    if (found.name, own) != (options["method"], record.get("own_method")):
        raise InputError(f"{path} began with another method, so it cannot be resumed with this.")
    return prepared


def _fit_and_save(
    prepared: Prepared, training: Training, place: RunFolder, folder: RunFolder, clock: Clock
) -> Run:
    on_epoch = folder.write_metrics if prepared.machine.is_main else lambda history: None
    try:
        stage, fit = training.fit(folder.checkpoint, clock, on_epoch)
    except Diverged:
        # It would only diverge again, and until then `resume` could not reach the earlier run.
        if folder != place and prepared.machine.is_main:
            remove(folder.path)
        raise
    if prepared.settings.preset:
        fit = with_speed(
            fit, prepared.splits["train"], prepared.machine.working_in(stage.precision)
        )
    for line in describe_choices(fit.chosen):
        say(line)
    return save_run(prepared, stage, fit, place, folder, clock)
