"""Many methods on one split, backbone and budget."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rotaframe.compute.clock import Clock
from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly, say
from rotaframe.data.readers.sources import Source
from rotaframe.errors import InputError, some
from rotaframe.evaluation import plots
from rotaframe.evaluation.evidence import MEASURED_ON
from rotaframe.evaluation.ranking import rank
from rotaframe.files import atomically, write_csv, write_json
from rotaframe.heads.registry import HEADS
from rotaframe.methods.method import Method
from rotaframe.methods.registry import METHODS, TABLE_METHODS, find_method, is_built_in
from rotaframe.runs.fitting.trials import Trials
from rotaframe.runs.planning.modes import check_method
from rotaframe.runs.planning.preparation import Prepared, ResumeState, prepare
from rotaframe.runs.planning.records import RUN_FORMAT, read_comparison
from rotaframe.runs.planning.training_data import fingerprint
from rotaframe.runs.run import Run
from rotaframe.runs.saving import save_run
from rotaframe.runs.stored.folder import RunFolder, check_empty, locked
from rotaframe.runs.train import make_record, name_of

_FREE_TO_CHANGE = {"method", "seed", "device", "cache", "workers", "all_images"}
# Leaving out images of the common classes would do part of the methods' work for them.
_EVERY_IMAGE = {"all_images": True}


@dataclass(frozen=True)
class Comparison:
    folder: Path
    rows: list[dict[str, Any]]
    """The rows of `comparison.csv`, best first."""
    ranked_on: str
    """"validation" or "cross_validation"."""
    winner: Run


@default_torch_modes()
def compare(
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    methods: Sequence[str | Method] | None = None,
    seeds: int = 3,
    val: Source = None,
    test: Source = None,
    quiet: bool = False,
    **options: Any,
) -> Comparison:
    """Train each method with each seed, rank them on validation data and save the winner as a run.

    Args:
        data: As for `train`.
        out: The folder for the results. Finished trials there are not run again, so a later call
            resumes, or adds methods and seeds.
        methods: Names, or your own `Method`s. By default, every built-in one that applies.
        seeds: How many seeds each method gets, counting up from `seed`.
        val: As for `train`.
        test: As for `train`.
        quiet: As for `train`.
        options: As for `train`. They hold for every method.
    """
    if "method" in options or seeds < 1:
        raise InputError("compare takes --methods, not --method, and at least one of --seeds.")
    chosen = _distinct(map(find_method, methods or ()))
    folder = Path("runs", f"{name_of(data)}-compare") if out is None else Path(out).expanduser()
    earlier = _read_earlier(folder)
    begun = replace(ResumeState.of(earlier), plan=())
    with quietly(quiet):
        prepared = prepare(data, val, test, options | _EVERY_IMAGE, begun)
        settings, machine = prepared.settings, prepared.machine
        if settings.tune == "auto":
            raise InputError(
                "compare needs one mode for every method: --tune frozen, rotate or full."
            )
        chosen = chosen or _applicable(prepared)
        for method in chosen:
            check_method(method, frozen=settings.tune == "frozen")
        with locked(folder) if machine.is_main else nullcontext():
            place = work = RunFolder(folder / "winner")
            if machine.is_main:
                place.check_vacant(overwrite=True)
                _claim(folder, prepared, earlier)
            trials = Trials(prepared, folder / "trials")
            rows = rank(trials.run(chosen, range(settings.seed, settings.seed + seeds)))
            # The first seed is kept, because the luckiest would overstate the winner's score.
            best = next(method for method in chosen if method.name == rows[0]["method"])
            winning, clock = prepared.for_trial(best, settings.seed), Clock()
            fit = trials.fit(winning, clock)
            if machine.is_main:
                work = place.begin(make_record(winning, data, val, test))
                _write_table_and_plot(folder, rows, trials.ranked_on)
            winner = save_run(winning, winning.plan[0], fit, place, machine.agree(work), clock)
    return Comparison(folder, rows, trials.ranked_on, winner)


def _distinct(methods: Iterable[Method]) -> list[Method]:
    by_name: dict[str, Method] = {}
    for method in methods:
        if by_name.setdefault(method.name, method) != method and not is_built_in(method):
            raise InputError(f"Two methods are named {method.name}. Rename one.")
    return list(by_name.values())


def _read_earlier(folder: Path) -> dict[str, Any]:
    """The record of a comparison that has trials, which alone make it binding."""
    if not (record := folder / "comparison.json").exists():
        check_empty(folder)
        return {}
    earlier = read_comparison(record)
    return earlier if any(folder.glob("trials/*")) else {}


def _claim(folder: Path, prepared: Prepared, earlier: dict[str, Any]) -> None:
    """Write down the terms that all trials share, or check that they are the earlier ones."""
    terms = prepared.settings.model_dump(
        mode="json", exclude=_FREE_TO_CHANGE, exclude_defaults=True
    )
    is_first_release = bool(earlier) and earlier["format"] < 4
    splits = ("train", "val", "test")
    terms["data"] = fingerprint(prepared.splits, splits, as_first_released=is_first_release)
    if prepared.descriptions:
        terms["class_names"] = prepared.descriptions
    if not earlier:
        record = {"format": RUN_FORMAT, "terms": terms, "plan": list(map(asdict, prepared.plan))}
        write_json(folder / "comparison.json", record)
    elif changed := [
        k for k in terms | earlier["terms"] if terms.get(k) != earlier["terms"].get(k)
    ]:
        raise InputError(
            f"{folder} holds a comparison with other {some(sorted(changed))}. Use another --out."
        )
    (folder / "trials").mkdir(exist_ok=True)


def _applicable(prepared: Prepared) -> list[Method]:
    frozen = prepared.settings.tune == "frozen"
    skipped = [name for name, method in METHODS.items() if frozen and method.needs_tuning]
    if skipped:
        say(f"Leaving out {some(skipped)}, which need --tune rotate or full")
    trees = [each for each in TABLE_METHODS.values() if each.head and HEADS[each.head] == "columns"]
    methods = [method for name, method in METHODS.items() if name not in skipped]
    return methods + (trees if frozen and prepared.facts.has_table else [])


def _write_table_and_plot(folder: Path, rows: list[dict[str, Any]], ranked_on: str) -> None:
    columns = list(dict.fromkeys(["rank", "method", "verdict", *rows[0]]))
    write_csv(folder / "comparison.csv", columns, ([row[c] for c in columns] for row in rows))
    with atomically(folder / "comparison.png") as partial:
        plots.comparison(rows, MEASURED_ON[ranked_on]).savefig(partial, format="png", dpi=130)
