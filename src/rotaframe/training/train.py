"""Data in, run folder out."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.console import say
from rotaframe.data.readers.sources import Source, is_path
from rotaframe.errors import InputError
from rotaframe.evaluation.metrics import score
from rotaframe.evaluation.report import write_report
from rotaframe.files import remove, write_json
from rotaframe.training.assessment import assess, calibrate
from rotaframe.training.auto import AutoTraining
from rotaframe.training.fit import Fit
from rotaframe.training.folder import RunFolder, locked, unused_path
from rotaframe.training.frozen import fit_frozen
from rotaframe.training.job import Job, prepare
from rotaframe.training.run import Run, load
from rotaframe.training.settings import Settings
from rotaframe.training.tuned import TunedTraining

_IN_MEMORY = "(given in Python)"


def train(
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    val: Source = None,
    test: Source = None,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Train a classifier and save it in the folder `out`, by default a new one under `runs/`.

    `data`, `val` and `test` are each a path (class folders, a table, a list file, an .npz file or
    CIFAR), an (inputs, labels) pair of arrays, or a torch `Dataset`. `options` are the flags of
    `rotaframe train` with underscores for hyphens; those of `--rotation` go in one dictionary.
    """
    settings = Settings.parse(options)
    clock = Clock()
    folder = RunFolder(unused_path(name_of(data)) if out is None else Path(out).expanduser())
    if os.environ.get("RANK", "0") == "0":
        folder.check_vacant(overwrite=overwrite)
    job = prepare(data, val, test, settings)
    clock.set_limit(job.settings.time_limit)  # A preset may have brought one.
    training = _plan(job)
    with _writing(job, folder):
        if job.machine.is_main:
            folder.check_vacant(overwrite=overwrite)
            folder.begin(make_record(job, data, val, test))
        return _fit_and_save(job, training, folder, clock)


def resume(
    run: str | os.PathLike[str], *, data: Source = None, val: Source = None, test: Source = None
) -> Run:
    """Finish an interrupted run. On a CPU, the model is the one that an unbroken run would give.

    The data need be given again only if it has moved, or came from Python rather than from a path.
    """
    folder = RunFolder(Path(run).expanduser())
    record = folder.read_record()
    if folder.results.exists():
        say(f"{folder.path} is already finished")
        return load(run)
    try:
        settings, fingerprint = Settings.parse(record["settings"]), record["fingerprint"]
        given = {"data": data, "val": val, "test": test}
        sources = {
            name: record[name] if source is None else source for name, source in given.items()
        }
    except (KeyError, InputError) as error:
        raise InputError(f"{folder.record} is damaged: {error}") from error
    if lost := [
        name for name, source in sources.items() if is_path(source) and source == _IN_MEMORY
    ]:
        raise InputError(
            f"This run's {lost[0]} came from Python. Pass it again: resume(run, {lost[0]}=...)."
        )
    clock = Clock(settings.time_limit)
    job = prepare(**sources, settings=settings, begun=record)
    if job.fingerprint() != fingerprint:
        raise InputError(
            f"The data has changed since {folder.path} began, so it cannot be resumed."
        )
    with _writing(job, folder):
        return _fit_and_save(job, _plan(job), folder, clock)


def save_run(job: Job, fit: Fit, folder: RunFolder, clock: Clock) -> Run:
    """Calibrate and score a fit, and write its model, report and results."""
    seconds = clock.elapsed
    model, sharpness = calibrate(job, fit)
    if job.machine.is_main:  # Before scoring, which can take long on a large test set.
        model.save(folder.model)
    evidence = assess(job, fit, model, sharpness)
    scores = {
        name: score(each.outcomes, model.counts) | {"data": each.manifest.origin}
        for name, each in evidence.items()
    }
    if job.machine.is_main:
        folder.write_metrics(fit.history)
        shown = job.settings.model_dump(mode="json", exclude_defaults=True) | fit.chosen
        shown = (
            {"method": model.method}
            | ({"backbone": job.settings.backbone} if model.encoder else {})
            | shown
        )
        write_report(folder.report, folder.path.name, shown, model.counts, evidence, fit.history)
        write_json(folder.results, {"scores": scores, "chosen": fit.chosen, "seconds": seconds})
        remove(folder.checkpoint)
    job.machine.accelerator.wait_for_everyone()
    return Run(folder.path, scores, model, job.settings.device)


def make_record(job: Job, data: Source, val: Source, test: Source) -> dict[str, Any]:
    """What `resume` needs, with paths that hold from any working folder."""

    def place(source: Source) -> str | None:
        if source is None:
            return None
        return str(Path(source).expanduser().absolute()) if is_path(source) else _IN_MEMORY

    settings = job.settings.model_dump(mode="json")
    settings |= {"root": place(job.settings.root), "cache": place(job.settings.cache)}
    if (
        job.backbone is not None
        and job.backbone.pretrained
        and Path(job.settings.backbone).is_dir()
    ):
        settings["backbone"] = place(job.settings.backbone)
    sources = {"data": place(data), "val": place(val), "test": place(test)}
    return {**sources, "fingerprint": job.fingerprint(), "settings": settings, **job.rounding}


def name_of(data: Source) -> str:
    if not is_path(data):
        return "run"
    path = Path(data).expanduser().resolve()
    return (path.parent.name if path.name == "train" else path.stem) or "run"


def _plan(job: Job) -> AutoTraining | TunedTraining | None:
    if job.is_frozen:
        return None
    return AutoTraining(job) if job.settings.tune == "auto" else TunedTraining(job)


def _fit_and_save(
    job: Job, training: AutoTraining | TunedTraining | None, folder: RunFolder, clock: Clock
) -> Run:
    on_epoch = folder.write_metrics if job.machine.is_main else lambda history: None
    if training is None:
        fit = fit_frozen(job, clock)
    elif isinstance(training, AutoTraining):
        job, fit = training.fit(folder.checkpoint, clock, on_epoch)
    else:
        fit = training.fit(folder.checkpoint, clock, on_epoch)
    return save_run(job, fit, folder, clock)


def _writing(job: Job, folder: RunFolder) -> AbstractContextManager[None]:
    return locked(folder.path) if job.machine.is_main else nullcontext()
