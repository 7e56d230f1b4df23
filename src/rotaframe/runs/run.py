"""A finished run or a bundle, as users hold it. A bundle has few libraries, so imports wait."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rotaframe.console import quietly, warn
from rotaframe.data.cache import default_cache_folder
from rotaframe.data.reading import Reading
from rotaframe.decide.costs import Costs
from rotaframe.decide.priors import Prior
from rotaframe.errors import InputError
from rotaframe.files import read_json
from rotaframe.runs.stored.neighbours import NEIGHBOURS, Neighbours
from rotaframe.serve.bundle import DESCRIPTION, Bundle
from rotaframe.serve.counts import Counts, count
from rotaframe.serve.frames import as_frame
from rotaframe.serve.outputs import check_export_target
from rotaframe.serve.prediction import Prediction
from rotaframe.serve.predictor import Predictor
from rotaframe.serve.request import Asked
from rotaframe.serve.sorting import Sorter

if TYPE_CHECKING:
    from rotaframe.evaluation.metrics import Scores
    from rotaframe.runs.stored.model import Model

TaxonomyChoice = str | os.PathLike[str] | Mapping[str, Any] | None
CacheChoice = str | os.PathLike[str] | bool | None


@dataclass(frozen=True, repr=False)
class Run:
    """What `train` and `load` return."""

    folder: Path
    scores: dict[str, "Scores"]
    """The scores under "cross_validation", "validation" and "test", as far as there were any."""
    _model: "Model | Bundle"
    _device: str = "auto"
    _predictors: dict[tuple, Predictor] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        method = "bundle" if isinstance(self._model, Bundle) else self._model.method
        return f"Run({str(self.folder)!r}, {method!r}, {len(self.classes)} classes)"

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes.names

    def predict(
        self,
        inputs: Any,
        *,
        prior: Prior = None,
        goal: str | None = None,
        costs: Costs = None,
        top_k: int = 1,
        sure: float | None = None,
        coverage: float | None = None,
        taxonomy: TaxonomyChoice = None,
        probabilities: bool = False,
        explain: bool = False,
        sort_into: str | os.PathLike[str] | None = None,
        link: bool = False,
        cache: CacheChoice = True,
        precision: Literal["fp32"] | None = None,
        quiet: bool = False,
        **reading: Any,
    ) -> list[Prediction]:
        """Classify samples.

        Args:
            inputs: Files, folders or tables; PIL images; texts; a data frame; or arrays of images
                or embeddings. One of these, or any iterable of them.
            prior: How common the classes are among the inputs: "uniform", "train", "estimate",
                counts by class name, or a file of them. Labels and probabilities follow it. Left
                out, probabilities follow the training data, and labels treat all classes equally.
            goal: What the labels should achieve: "balanced", "accuracy", "f1", "recall=0.9" or
                "precision=0.8". The last three are about the rarer of two classes, or one that is
                named, as in "recall:NAME=0.9". With more classes, "f1" alone is macro-F1.
            costs: In place of a goal, give the label with the least expected cost:
                `{true class: {answer: cost}}`, or a file. A mistake that is not listed costs 1.
            top_k: How many classes to give, in each prediction's `top`.
            sure: The share of each class's "sure" answers that should be right. By default 0.95.
            coverage: Give `candidates`, which hold the true class this often.
            taxonomy: Give `broader` from these groups: a CSV file, or `{class: "birds/owls"}`.
                By default, the taxonomy of training, if there was one.
            probabilities: Give every class's probability, as `p_CLASS`.
            explain: Give the words or columns behind each answer as `because`, and from a run
                folder the `nearest` training samples.
            sort_into: Copy each file into a folder of this one, by its answer.
            link: Sort by links in place of copies.
            cache: Where the features of image files and texts are kept. False keeps none.
            precision: "fp32" predicts as an export does. By default, as in training.
            quiet: Print nothing. A `RotaframeWarning` is still given.
            reading: How to read a table, such as `separator=";"`.

        Returns:
            A prediction for each sample, in order. That of an unreadable file has only an `error`.
        """
        asked: dict[str, Any] = {"prior": prior, "goal": goal, "costs": costs, "top_k": top_k}
        asked |= {"sure": sure, "coverage": coverage, "taxonomy": taxonomy}
        asked |= {"probabilities": probabilities, "explain": explain}
        with quietly(quiet):
            predictions = self.stream(inputs, cache=cache, precision=precision, **asked, **reading)
            if sort_into is not None:
                sources = inputs if isinstance(inputs, list | tuple) else [inputs]
                sorter = Sorter(Path(sort_into), self.classes, sources, link=link)
                predictions = sorter.sorting(predictions)
            return list(predictions)

    def stream(
        self,
        inputs: Any,
        *,
        cache: CacheChoice = True,
        precision: Literal["fp32"] | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """As `predict`, with its options but for sorting, and yielding a batch at a time."""
        asked = Asked.parse({n: options.pop(n) for n in Asked.model_fields if n in options})
        return self._predictor(cache, precision).stream(inputs, Reading.parse(options), asked)

    def predict_frame(self, inputs: Any, **options: Any) -> Any:
        """As `predict`, with its options, as a data frame with a row for each sample.

        It is of pandas, unless `inputs` are of Polars or Arrow, and has their index. Its labels are
        numbers or booleans if those of training were.
        """
        predictions = [] if _has_no_rows(inputs) else self.predict(inputs, **options)
        return as_frame(predictions, inputs, self._model.classes)

    def predict_proba(self, inputs: Any, **options: Any) -> np.ndarray:
        """(N, C) probabilities, in the order of `classes`, with the options of `predict`.

        The row of an unreadable file is NaN. The label is the likeliest class only under a `prior`.
        """
        found = [] if _has_no_rows(inputs) else self.predict(inputs, probabilities=True, **options)
        rows = [[each.get(f"p_{name}") for name in self.classes] for each in found]
        return np.array(rows, float).reshape(-1, len(self.classes))

    def count(
        self,
        inputs: Any,
        *,
        by: str | None = None,
        taxonomy: TaxonomyChoice = None,
        cache: CacheChoice = True,
        quiet: bool = False,
        **reading: Any,
    ) -> Counts:
        """Estimate how many inputs each class has, correcting for the model's mistakes.

        Args:
            inputs: As for `predict`. A file that is given twice counts once.
            by: Also count each site: "folder" for the one that a file lies in, or a table's column.
            taxonomy: As for `predict`.
            cache: As for `predict`.
            quiet: Print nothing. A `RotaframeWarning` is still given.
            reading: How to read a table.

        Returns:
            "counts", with each class's "estimate" and the "low" and "high" of its 95% interval;
            "unknown", which brings the estimates up to "samples"; and the number of "unreadable"
            files. With a taxonomy, "ranks" has counts for each. With `by`, "by" has each site's.
        """
        with quietly(quiet):
            return count(self._predictor(cache), inputs, Reading.parse(reading), by, taxonomy)

    def embed(
        self, inputs: Any, *, cache: CacheChoice = True, quiet: bool = False, **reading: Any
    ) -> dict[str, np.ndarray]:
        """Give the features that the model's head sees.

        Args:
            inputs: As for `predict`. An unreadable file is left out, with a warning.
            cache: As for `predict`.
            quiet: Print nothing. A `RotaframeWarning` is still given.
            reading: How to read a table.

        Returns:
            The (N, width) "features", and the (N,) "paths" of their samples.
        """
        predictor, paths, features = self._predictor(cache), [], []
        with quietly(quiet):
            for batch in predictor.runtime.embed(predictor.read(inputs, Reading.parse(reading))):
                if batch.content is None:
                    warn(f"Cannot read {batch.names[0]}: {batch.error}")
                else:
                    paths += batch.names
                    features.append(np.asarray(batch.content))
        if not features:
            raise InputError("None of the inputs could be read.")
        return {"features": np.concatenate(features), "paths": np.array(paths)}

    def evaluate(
        self,
        data: Any,
        *,
        prior: Prior = None,
        goal: str | None = None,
        costs: Costs = None,
        taxonomy: TaxonomyChoice = None,
        cache: Path | None = None,
        quiet: bool = False,
        **reading: Any,
    ) -> "Scores":
        """Score the labels that `predict` gives to labelled data.

        Args:
            data: Anything that `train` takes. If it has splits, its test split is used. Classes
                are matched by name.
            prior: As for `predict`.
            goal: As for `predict`.
            costs: As for `predict`.
            taxonomy: As for `predict`.
            cache: The folder where features are kept.
            quiet: Print nothing. A `RotaframeWarning` is still given.
            reading: How to read the data, such as `label_column="species"`.

        Returns:
            Fractions such as "balanced_accuracy" and "accuracy", with their 95% "intervals". With
            `costs`, also the mean "cost"; with a goal for one class, its scores under "goal";
            with a taxonomy, the accuracies of each rank under "ranks".
        """
        from rotaframe.runs.evaluating import evaluate

        asked = Asked.parse({"prior": prior, "goal": goal, "costs": costs, "taxonomy": taxonomy})
        with quietly(quiet):
            return evaluate(self._predictor(cache), data, asked, reading)

    def export(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        bundle: str | os.PathLike[str] | None = None,
        prior: Prior = None,
        quiet: bool = False,
    ) -> Path:
        """Write the model for use without torch, checked with onnxruntime.

        Args:
            path: The ONNX file to write. By default, the run's `model.onnx`.
            bundle: Write this folder instead, which `load` opens without torch.
            prior: The prior to build into an ONNX file. By default it is uniform, so that the
                largest probability is that of the label.
            quiet: Print nothing. A `RotaframeWarning` is still given.

        Returns:
            The file or folder that was written.
        """
        if isinstance(self._model, Bundle):
            raise InputError(f"{self.folder} is a bundle already. Export from its run folder.")
        from rotaframe.compute.defaults import default_torch_modes
        from rotaframe.runs.stored.bundling import write_bundle
        from rotaframe.runs.stored.export import export_onnx

        with quietly(quiet), default_torch_modes():
            if bundle is None:
                target = self.folder / "model.onnx" if path is None else Path(path)
                check_export_target(target)
                export_onnx(self._model, target, prior)
                return target
            if path is not None or prior is not None:
                raise InputError("--bundle takes no --out or --prior. Its predict.py takes both.")
            write_bundle(self._model, target := Path(bundle).expanduser())
            return target

    def _predictor(self, cache: CacheChoice, precision: Literal["fp32"] | None = None) -> Predictor:
        """Kept, so that a call for one sample does not pay for setting up."""
        if precision not in (None, "fp32"):
            raise InputError(f"--precision can only be fp32, not {precision}.")
        folder = Path(cache) if isinstance(cache, str | os.PathLike) else default_cache_folder()
        model, key = self._model, (precision, None if cache is False else folder)
        if key not in self._predictors:
            neighbours = None
            if not isinstance(model, Bundle) and (self.folder / NEIGHBOURS).is_file():
                neighbours = Neighbours(self.folder / NEIGHBOURS, model.classifier.embed)
            self._predictors[key] = Predictor(model, self._device, *key, neighbours)
        return self._predictors[key]


def _has_no_rows(inputs: Any) -> bool:
    return tuple(getattr(inputs, "shape", ()))[:1] == (0,)


def load(run: str | os.PathLike[str], *, device: str = "auto") -> Run:
    """Open a trained model. No data or network is needed.

    Args:
        run: A run folder, the `model` folder inside one, or a bundle.
        device: Where a backbone runs: "auto", "cpu", "cuda" or "mps".
    """
    if ((path := Path(run).expanduser()) / DESCRIPTION).is_file():
        return Run(path, {}, Bundle.open(path), device)
    from rotaframe.runs.stored.folder import RunFolder
    from rotaframe.runs.stored.model import Model

    folder = RunFolder(path)
    if (folder.path / "model.json").is_file():
        return Run(folder.path, {}, Model.open(folder.path), device)
    is_changing_over = folder.replacement.results.exists()
    if is_changing_over or not folder.model.is_dir():
        if not is_changing_over:
            folder.read_record()
        raise InputError(f"{folder.path} has no model yet. Finish it with: rotaframe resume {run}")
    scores = read_json(folder.results).get("scores", {}) if folder.results.exists() else {}
    return Run(folder.path, scores, Model.open(folder.model), device)
