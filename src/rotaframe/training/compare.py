"""Many methods on one split, backbone and budget."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rotaframe.compute.clock import Clock
from rotaframe.console import say, warn
from rotaframe.data.readers.sources import Source
from rotaframe.errors import Diverged, InputError, look_up, some
from rotaframe.evaluation import plots
from rotaframe.evaluation.evidence import MEASURED_ON
from rotaframe.evaluation.metrics import score
from rotaframe.evaluation.ranking import Trial, rank
from rotaframe.files import atomically, read_json, write_csv, write_json
from rotaframe.methods.registry import METHODS
from rotaframe.training.assessment import assess, calibrate
from rotaframe.training.fit import Fit
from rotaframe.training.folder import RunFolder, check_empty, locked
from rotaframe.training.frozen import fit_frozen, make_folds
from rotaframe.training.job import Job, prepare
from rotaframe.training.modes import check_method
from rotaframe.training.records import RUN_FORMAT, read_comparison
from rotaframe.training.run import Run
from rotaframe.training.settings import Settings
from rotaframe.training.train import make_record, name_of, save_run
from rotaframe.training.tuned import TunedTraining

_FREE_TO_CHANGE = {"method", "seed", "device", "cache"}


@dataclass(frozen=True)
class Comparison:
    folder: Path
    rows: list[dict[str, Any]]
    """The rows of `comparison.csv`, best first."""
    ranked_on: str
    """"validation" or "cross_validation"."""
    winner: Run


def compare(
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    val: Source = None,
    test: Source = None,
    **options: Any,
) -> Comparison:
    """Train each method with each seed, rank them on validation data and save the winner as a run.

    `options` are `train`'s, and hold for every method. Finished trials in `out` are not run again,
    so a later call resumes, or adds methods and seeds.
    """
    if "method" in options or seeds < 1:
        raise InputError("compare takes --methods, not --method, and at least one of --seeds.")
    for name in methods or ():
        look_up("method", name, METHODS)
    folder = Path("runs", f"{name_of(data)}-compare") if out is None else Path(out).expanduser()
    if not (record := folder / "comparison.json").exists():
        check_empty(folder)
    begun = read_comparison(record) if record.exists() and _has_trials(folder) else {}
    left_open = {k: v for k, v in begun.get("defaults", {}).items() if options.get(k) is None}
    job = prepare(data, val, test, Settings.parse(options | left_open), begun=begun)
    if job.settings.tune == "auto":
        raise InputError("compare needs one mode for every method: --tune frozen, rotate or full.")
    names = list(dict.fromkeys(methods or _applicable(job)))
    for name in names:
        check_method(name, frozen=job.is_frozen)

    with locked(folder) if job.machine.is_main else nullcontext():
        contest = _Contest(job, folder, begun)
        every_seed = range(job.settings.seed, job.settings.seed + seeds)
        rows = rank(contest.trials(names, every_seed))
        # The first seed is kept, because picking the luckiest would overstate the winner's score.
        winning, winner = (
            contest.job_for(rows[0]["method"], every_seed[0]),
            RunFolder(folder / "winner"),
        )
        clock = Clock(job.settings.time_limit)
        fit = contest.fit(winning, clock)
        if job.machine.is_main:
            winner.path.mkdir(exist_ok=True)
            winner.begin(make_record(winning, data, val, test))
            _write_table_and_plot(folder, rows, contest.ranked_on)
        return Comparison(folder, rows, contest.ranked_on, save_run(winning, fit, winner, clock))


class _Contest:
    """Runs trials, and keeps what they can share: features, first stages and finished results."""

    def __init__(self, job: Job, folder: Path, begun: dict[str, Any]) -> None:
        self.job, self.folder = job, folder
        has_val = "val" in job.splits or not job.is_frozen
        self.ranked_on = "validation" if has_val else "cross_validation"
        if job.machine.is_main:
            self._claim_folder(begun)
        self.folds = make_folds(job, Clock()) if job.is_frozen else None

    def job_for(self, method: str, seed: int) -> Job:
        settings = self.job.settings.model_copy(update={"method": method, "seed": seed})
        return replace(self.job, settings=settings)

    def fit(self, job: Job, clock: Clock) -> Fit:
        if job.is_frozen:
            return fit_frozen(job, clock, self.folds)
        # A finished checkpoint is the first stage of every method with the same learner.
        owner = next(name for name, each in METHODS.items() if each.learner is job.method.learner)
        checkpoint = self.folder / "trials" / f"{owner}-{job.settings.seed}.safetensors"
        return TunedTraining(job).fit(checkpoint, clock)

    def trials(self, methods: Sequence[str], seeds: range) -> dict[str, list[Trial]]:
        finished = {}
        for method in methods:
            try:
                finished[method] = [self._trial(method, seed) for seed in seeds]
            except Diverged as error:
                warn(f"{method} is left out of the ranking. {error}")
        if not finished:
            raise InputError("No method could be trained. Lower --lr.")
        return finished

    def _trial(self, method: str, seed: int) -> Trial:
        machine, path = self.job.machine, self.folder / "trials" / f"{method}-{seed}.json"
        kept = machine.agree(read_json(path) if machine.is_main and path.exists() else None)
        if kept is None:
            kept = self._run(self.job_for(method, seed))
            if machine.is_main:
                write_json(path, kept)
        say(f"{method}, seed {seed}: {kept['validation']['balanced_accuracy']:.1%} balanced")
        return Trial(**kept | {name: np.array(kept[name]) for name in ("labels", "correct")})

    def _run(self, job: Job) -> dict[str, Any]:
        clock = Clock(job.settings.time_limit)
        fit = self.fit(job, clock)
        seconds = clock.elapsed
        model, sharpness = calibrate(job, fit)
        evidence = assess(job, fit, model, sharpness)
        if self.ranked_on not in evidence:
            raise InputError("Nothing can be held out to rank the methods on. Give --val.")
        outcomes = evidence[self.ranked_on].outcomes
        return {
            "validation": score(outcomes, model.counts),
            "test": score(evidence["test"].outcomes, model.counts) if "test" in evidence else None,
            "seconds": seconds,
            "labels": outcomes.labels.tolist(),
            "correct": outcomes.correct.astype(int).tolist(),
        }

    def _claim_folder(self, begun: dict[str, Any]) -> None:
        terms = self.job.settings.model_dump(
            mode="json", exclude=_FREE_TO_CHANGE, exclude_defaults=True
        )
        terms["data"] = self.job.fingerprint(("train", "val", "test"))
        if _has_trials(self.folder):
            earlier = begun.get("terms", {})
            if changed := sorted(
                key for key in terms | earlier if terms.get(key) != earlier.get(key)
            ):
                raise InputError(
                    f"{self.folder} holds a comparison with other {some(changed)}. "
                    "Use another --out."
                )
        else:
            record = {"terms": terms, **self.job.rounding}
            write_json(self.folder / "comparison.json", {"format": RUN_FORMAT, **record})
        (self.folder / "trials").mkdir(exist_ok=True)


def _has_trials(folder: Path) -> bool:
    return any(folder.glob("trials/*"))


def _applicable(job: Job) -> list[str]:
    skipped = [name for name, method in METHODS.items() if job.is_frozen and method.needs_tuning]
    if skipped:
        say(f"Leaving out {some(skipped)}, which need --tune rotate or full")
    return [name for name in METHODS if name not in skipped]


def _write_table_and_plot(folder: Path, rows: list[dict[str, Any]], ranked_on: str) -> None:
    columns = list(dict.fromkeys(["rank", "method", "verdict", *rows[0]]))
    write_csv(folder / "comparison.csv", columns, ([row[c] for c in columns] for row in rows))
    with atomically(folder / "comparison.png") as partial:
        plots.comparison(rows, MEASURED_ON[ranked_on]).savefig(partial, format="png", dpi=130)
