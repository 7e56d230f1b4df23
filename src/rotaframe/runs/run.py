"""A finished run, as users hold it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rotaframe.compute.defaults import default_torch_modes
from rotaframe.console import quietly
from rotaframe.data.readers.sources import Source, read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable
from rotaframe.decide.priors import Prior, is_estimate
from rotaframe.errors import InputError
from rotaframe.evaluation.metrics import Outcomes, Scores, score
from rotaframe.files import read_json
from rotaframe.runs.export import export_onnx
from rotaframe.runs.folder import RunFolder
from rotaframe.runs.model import Model
from rotaframe.runs.outputs import check_export_target
from rotaframe.runs.runtime import TorchRuntime
from rotaframe.serve.predictor import Prediction, Predictor


@dataclass(frozen=True, repr=False)
class Run:
    """What `train` and `load` return.

    Everywhere, `prior` is "uniform", "train", "estimate", counts by class name or a file of them.
    Left out, it is uniform, except for the baselines "ce" and "focal", which keep the training one.
    """

    folder: Path
    scores: dict[str, Scores]
    """The scores under "cross_validation", "validation" and "test", as far as there were any."""
    _model: Model
    _device: str = "auto"

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self._model.method!r}, {len(self.classes)} classes)"

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes.names

    def predict(
        self,
        inputs: Any,
        *,
        prior: Prior = None,
        top_k: int = 1,
        quiet: bool = False,
        **reading: Any,
    ) -> list[Prediction]:
        """Classify samples.

        Args:
            inputs: Image files, folders or tables; PIL images; a data frame; or arrays of images or
                embeddings. One of these, or any iterable of them.
            prior: How common the classes are among the inputs.
            top_k: How many of the likeliest classes to give, in each prediction's `top`.
            quiet: Print nothing. A `RotaframeWarning` is still given.
            reading: How to read a table, such as `separator=";"`.

        Returns:
            A prediction for each sample, in order. That of an unreadable file has only an `error`.
        """
        with quietly(quiet):
            return list(self.stream(inputs, prior=prior, top_k=top_k, **reading))

    def stream(
        self, inputs: Any, *, prior: Prior = None, top_k: int = 1, **reading: Any
    ) -> Iterator[Prediction]:
        """As `predict`, a batch at a time."""
        if top_k < 1:
            raise InputError(f"--top-k must be at least 1, not {top_k}.")
        model = self._model
        runtime = TorchRuntime(model, model.machine_for(self._device))
        preprocessors = [encoder.preprocess for encoder in model.encoders]
        predictor = Predictor(model.classes, model.schema, preprocessors, runtime)
        return predictor.stream(inputs, Reading.parse(reading), prior, top_k)

    @default_torch_modes()
    def evaluate(
        self,
        data: Source,
        *,
        prior: Prior = None,
        cache: Path | None = None,
        quiet: bool = False,
        **reading: Any,
    ) -> Scores:
        """Score labelled data: its test split, if it has splits. Classes are matched by name."""
        model, classes, how = self._model, self._model.classes, Reading.parse(reading)
        shift = None if is_estimate(prior) else classes.shift(prior, how)
        with quietly(quiet):
            samples = read_held_out(data, how, schema=model.schema).with_classes(classes.names)
            samples = keep_readable(samples, cache)
            features = model.features(samples, model.machine_for(self._device), cache)
        if shift is None:
            shift = classes.estimated_shift(lambda: model.logit_batches(features))
        outcomes = Outcomes.of((z + shift for z in model.logit_batches(features)), samples.labels)
        return score(outcomes, classes.counts) | {"data": samples.origin}

    @default_torch_modes()
    def export(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        prior: Prior = None,
        quiet: bool = False,
    ) -> Path:
        """Write one ONNX file, by default the run's `model.onnx`, checked with onnxruntime."""
        target = RunFolder(self.folder).export if path is None else Path(path)
        check_export_target(target)
        with quietly(quiet):
            export_onnx(self._model, target, prior)
        return target


@default_torch_modes()
def load(run: str | os.PathLike[str], *, device: str = "auto") -> Run:
    """Open a run folder, or the `model` folder inside one. No data or network is needed."""
    folder = RunFolder(Path(run).expanduser())
    if (folder.path / "model.json").is_file():
        return Run(folder.path, {}, Model.open(folder.path), device)
    is_changing_over = folder.replacement.results.exists()
    if is_changing_over or not folder.model.is_dir():
        if not is_changing_over:
            folder.read_record()
        raise InputError(f"{folder.path} has no model yet. Finish it with: rotaframe resume {run}")
    scores = read_json(folder.results).get("scores", {}) if folder.results.exists() else {}
    return Run(folder.path, scores, Model.open(folder.model), device)
