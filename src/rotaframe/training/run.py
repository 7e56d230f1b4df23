"""A finished run, as users hold it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rotaframe.compute.machine import Machine
from rotaframe.data.readers.sources import Source, read_held_out, read_unlabelled
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable
from rotaframe.errors import InputError
from rotaframe.evaluation.metrics import Outcomes, Scores, score
from rotaframe.files import read_json
from rotaframe.training.export import export_onnx
from rotaframe.training.folder import RunFolder
from rotaframe.training.model import Model
from rotaframe.training.predicting import Prediction, estimated_shift, stream_predictions
from rotaframe.training.priors import Prior, logit_shift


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
        return self._model.classes

    def predict(
        self, inputs: Any, *, prior: Prior = None, top_k: int = 1, **reading: Any
    ) -> list[Prediction]:
        """Classify image files, folders, tables, PIL images, or arrays of images or embeddings."""
        return list(self.stream(inputs, prior=prior, top_k=top_k, **reading))

    def stream(
        self, inputs: Any, *, prior: Prior = None, top_k: int = 1, **reading: Any
    ) -> Iterator[Prediction]:
        """As `predict`, a batch at a time."""
        if top_k < 1:
            raise InputError(f"--top-k must be at least 1, not {top_k}.")
        pieces = read_unlabelled(inputs, Reading.parse(reading), self._model.columns)
        return stream_predictions(self._model, pieces, prior, top_k, self._machine())

    def evaluate(
        self, data: Source, *, prior: Prior = None, cache: Path | None = None, **reading: Any
    ) -> Scores:
        """Score labelled data: its test split, if it has splits. Classes are matched by name."""
        model, machine = self._model, self._machine()
        shift = None if prior == "estimate" else logit_shift(model, prior)
        manifest = read_held_out(data, Reading.parse(reading))
        manifest = keep_readable(
            manifest.like(model.classes, model.embedding_width, model.columns), cache
        )
        if model.encoder is None:
            features = torch.tensor(manifest.inputs)
        elif model.is_frozen:
            features, _ = model.encoder.to(machine.device).encode_cached(manifest, machine, cache)
        else:
            features = model.encoder.to(machine.device).encode(manifest, machine)
        if shift is None:
            shift = estimated_shift(model, lambda: model.logit_batches(features))
        outcomes = Outcomes.of(model.logit_batches(features, shift), manifest.labels)
        return score(outcomes, model.counts) | {"data": manifest.origin}

    def export(self, path: str | os.PathLike[str] | None = None, *, prior: Prior = None) -> Path:
        """Write one ONNX file, by default the run's `model.onnx`, checked with onnxruntime."""
        target = self.folder / "model.onnx" if path is None else Path(path)
        export_onnx(self._model, target, prior)
        return target

    def _machine(self) -> Machine:
        machine = Machine(self._device)
        return machine.preferring_bf16() if self._model.bf16 else machine


def load(run: str | os.PathLike[str], *, device: str = "auto") -> Run:
    """Open a run folder, or the `model` folder inside one. No data or network is needed."""
    folder = RunFolder(Path(run).expanduser())
    if (folder.path / "model.json").is_file():
        return Run(folder.path, {}, Model.open(folder.path), device)
    if not folder.model.is_dir():
        folder.read_record()
        raise InputError(f"{folder.path} has no model yet. Finish it with: rotaframe resume {run}")
    scores = read_json(folder.results).get("scores", {}) if folder.results.exists() else {}
    return Run(folder.path, scores, Model.open(folder.model), device)
