"""Commands that score or export a trained model."""

from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from rotaframe.cli.answering import LabelledFlags, LabelledReading
from rotaframe.cli.output import percent, print_scores
from rotaframe.console import printable
from rotaframe.serve.request import Deciding

Device = Literal["auto", "cpu", "cuda", "mps"]
_DECIDING, _DEFAULTS = Deciding(), LabelledReading()


def evaluate(
    run: Path,
    data: Path,
    /,
    *,
    deciding: Annotated[Deciding, Parameter(name="*")] = _DECIDING,
    json: bool = False,
    cache: Path | None = None,
    device: Device = "auto",
    quiet: bool = False,
    reading: LabelledFlags = _DEFAULTS,
) -> None:
    """Score a model on labelled data.

    Args:
        run: The run folder.
        data: Labelled data. If it has splits, its test split is used.
        json: Print the scores as JSON, in fractions.
        cache: Where features are kept. Default: $ROTAFRAME_CACHE, or ~/.cache/rotaframe.
        device: Where the backbone runs.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import load

    loaded = load(run, device=device)
    scores = loaded.evaluate(data, cache=cache, quiet=quiet, **dict(deciding), **dict(reading))
    if json:
        print(dumps(scores, indent=2))
        return
    print_scores("Accuracy (%) on", {scores["data"]: scores}, loaded.classes)
    low, high = map(percent, scores["intervals"]["balanced_accuracy"])
    error = percent(scores["calibration_error"])
    print(f"Balanced accuracy lies within {low} to {high} (95%). Calibration error: {error}.")
    if goal := scores.get("goal"):
        precision, recall = percent(goal["precision"]), percent(goal["recall"])
        print(printable(f"For {goal['class']}, precision is {precision} and recall {recall}."))
    for rank, own in scores.get("ranks", {}).items():
        balanced, plain = percent(own["balanced_accuracy"]), percent(own["accuracy"])
        print(printable(f"By {rank}, balanced accuracy is {balanced} and plain accuracy {plain}."))
    if "cost" in scores:
        print(f"Mean cost: {scores['cost']:.4g}")


def export(
    run: Path,
    /,
    *,
    out: Path | None = None,
    bundle: Path | None = None,
    prior: str | None = None,
    quiet: bool = False,
) -> None:
    """Write a model as one ONNX file, or as a folder that predicts without torch.

    Args:
        run: The run folder.
        out: The ONNX file to write. Default: RUN/model.onnx.
        bundle: Write this folder instead, whose predict.py and serve.py work as those commands do.
        prior: uniform, train or a file of counts. Default: uniform, but train for ce and focal.
        quiet: Show no progress, only results and warnings.
    """
    from rotaframe import load

    print(printable(load(run, device="cpu").export(out, bundle=bundle, prior=prior, quiet=quiet)))
