"""The figures of docs/images.md. Each command has its own --help."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cyclopts import App
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms
from transformers import AutoImageProcessor, AutoModel

import rotaframe
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.compute.clock import Clock
from rotaframe.console import hushed
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.splits import assign_folds, at_most_per_class
from rotaframe.encoders.extraction import extract, extract_all
from rotaframe.encoders.images import VIEWS
from rotaframe.methods.learning_curve import quick_head
from rotaframe.models.networks import resnet32
from rotaframe.runs.fitting.stages import frozen_training, tuner
from rotaframe.runs.planning.preparation import prepare

DINOV2, RESNET18 = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
DINOV2_SIZES = {"cifar100-lt100": 154, "plankton": 112, "omniglot": 84}
MOST_IMAGES, MOST_TEST_IMAGES = 50, 20
ROUNDS, EPOCHS = 3, 3

app = App(help=__doc__)


def command(*arguments, checkout=None, cache):
    """Run rotaframe, from this checkout or another. Returns its processor seconds."""
    source = (checkout or Path(__file__).parents[1]).resolve() / "src"
    variables = os.environ | {"PYTHONPATH": str(source), "ROTAFRAME_CACHE": str(cache)}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = [sys.executable, "-m", "rotaframe", *map(str, arguments)]
    subprocess.run(words, env=variables, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


@app.command
def run(data: Path, *flags: str, checkout: Path | None = None):
    """Time `rotaframe train DATA/train` from an empty cache, and score it on DATA/test.

    Args:
        data: Class folders under train/ and test/.
        flags: For `train`, after --.
        checkout: The root of another checkout to train with, such as the last release.
    """
    with tempfile.TemporaryDirectory() as cache:
        out = Path(cache, "run")
        seconds = command(
            "train", data / "train", "--out", out, *flags, checkout=checkout, cache=cache
        )
        results = json.loads((out / "results.json").read_text())
        test = rotaframe.load(out).evaluate(data / "test", cache=cache)
    print(f"{results['seconds'] / 60:.1f} minutes, {seconds / 60:.1f} of the processor")
    print(results["chosen"])
    print(*(f"{name} {test[name]}" for name in ("balanced_accuracy", "many", "medium", "few")))


@app.command
def views(folder: Path, *, size: int = 112, most: int = 20, every: int = 2, seeds: int = 3):
    """Cross-validate the closed form on the mean of the plain view and each other one.

    Args:
        folder: Class folders of training images.
        size: Of the input.
        most: Images of a class.
        every: Take one class in so many.
        seeds: Of the folds.
    """
    prepared = prepare(folder, None, None, {"image_size": size})
    frozen, train = frozen_training(prepared, prepared.plan[0]), prepared.splits["train"]
    rows = at_most_per_class(train.labels, most, seed=0)
    some = train.take(rows[train.labels[rows] % every == 0])
    found = {
        view: extract_all([frozen.encoders[0].with_views([view])], some, frozen.machine, None)
        for view in VIEWS
    }

    def accuracy(features, seed):
        folds, predicted = assign_folds(some.labels, 4, seed), some.labels.copy()
        for fold in range(4):
            head = quick_head(some, features, np.flatnonzero(folds != fold))
            predicted[folds == fold] = head(features[folds == fold]).argmax(1)
        return 100 * balanced_accuracy_score(some.labels, predicted)

    for names in (*(("plain", view) for view in VIEWS), VIEWS):
        features = np.mean([found[view] for view in names], axis=0)
        features = features[:, : frozen.encoders[0].blocks["last"]]
        scores = [accuracy(features, seed) for seed in range(seeds)]
        print(f"{', '.join(dict.fromkeys(names))}: {np.mean(scores):.1f} ± {np.std(scores):.1f}")


def capped(samples, most):
    """A random `most` rows of each class of a data frame."""
    return samples.iloc[at_most_per_class(samples.label.factorize(sort=True)[0], most, seed=0)]


def class_folders(folder):
    paths = sorted(folder.glob("*/*"))
    return pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]})


def image_samples(data, name):
    """Data frames of the training and test images, with the columns `path` and `label`."""
    if name != "omniglot":
        train, test = (class_folders(data / name / split) for split in ("train", "test"))
        return capped(train, MOST_IMAGES), capped(test, MOST_TEST_IMAGES)
    # 150 characters, with 12 down to 2 drawings to train on and 8 others to test on.
    characters = sorted((data / "omniglot/images_evaluation").glob("*/*"))
    chosen = np.random.default_rng(0).permutation(len(characters))[:150]
    train, test = [], []
    for character, count in zip(chosen, np.geomspace(12, 2, 150).round().astype(int), strict=True):
        drawings = [(str(path), character) for path in sorted(characters[character].iterdir())]
        train += drawings[:count]
        test += drawings[12:]
    return tuple(pd.DataFrame(rows, columns=["path", "label"]) for rows in (train, test))


def embedded(train, test, **options):
    """The last block's features and the labels of two data frames, in a frozen run's plain view."""
    prepared = prepare(train, None, test, {"tune": "frozen", **options})
    frozen = frozen_training(prepared, prepared.plan[0])
    for samples in (prepared.splits["train"], prepared.splits["test"]):
        features = extract_all(frozen.encoders[:1], samples, frozen.machine, frozen.cache)
        yield features[:, : frozen.encoders[0].blocks["last"]]
        yield np.array(samples.classes)[samples.labels]


def scalers(features):
    """Centred columns, each with a variance of one, or sharing one unit as embeddings do."""
    centre, unit = features.mean(0), np.sqrt(features.var(0).mean())
    return [StandardScaler(), FunctionTransformer(lambda rows: (rows - centre) / unit)]


def tuned(pipelines, settings, features, labels):
    """The best pipeline under the best setting of its last step, refitted, and its score.

    A fold tries the settings in order on one model, so that each can start from the one before.
    """
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(features, labels))
    predicted = np.empty((len(pipelines), len(settings), len(labels)), dtype=labels.dtype)
    for (row, pipeline), (train, held_out) in product(enumerate(pipelines), folds):
        scaler, model = clone(pipeline[:-1]), clone(pipeline[-1])
        seen, unseen = scaler.fit_transform(features[train]), scaler.transform(features[held_out])
        for column, setting in enumerate(settings):
            model.set_params(**setting).fit(seen, labels[train])
            predicted[row, column, held_out] = model.predict(unseen)
    scores = np.apply_along_axis(lambda each: balanced_accuracy_score(labels, each), 2, predicted)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    pipelines[row][-1].set_params(**settings[column])
    return pipelines[row].fit(features, labels), scores.max()


def logistic_regression(features, labels):
    model = LogisticRegression(class_weight="balanced", max_iter=300, warm_start=True)
    pipelines = [make_pipeline(scaler, clone(model)) for scaler in scalers(features)]
    return tuned(pipelines, [{"C": c} for c in np.logspace(-4, 2, 9)], features, labels)


def nearest_mean(features, labels):
    pipelines = [
        make_pipeline(clone(scaler), length, NearestCentroid())
        for scaler, length in product(scalers(features), ("passthrough", Normalizer()))
    ]
    return tuned(pipelines, [{}], features, labels)


def estimator(features, labels):
    return rotaframe.RotatedFrameClassifier(random_state=0).fit(features, labels), None


@app.command
def peers(data: Path):
    """The estimator beside tuned peers, on two backbones' features of three sets.

    Args:
        data: The folder that docs/benchmarks.md describes.
    """
    warnings.simplefilter("ignore")
    for (name, size), backbone in product(DINOV2_SIZES.items(), (DINOV2, RESNET18)):
        options = {"backbone": backbone, "image_size": size if backbone == DINOV2 else 96}
        train, labels, test, truth = embedded(*image_samples(data, name), **options)
        for fit in (estimator, logistic_regression, nearest_mean):
            started = time.process_time()
            model, seconds = fit(train, labels)[0], time.process_time() - started
            accuracy = balanced_accuracy_score(truth, model.predict(test))
            print(f"{name}, {backbone}, {fit.__name__}: {accuracy:.1%} in {seconds:.1f} s")


def race(title, count, contenders):
    seconds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    rates = {name: count / statistics.median(times) for name, times in seconds.items()}
    best_plain = max(rate for name, rate in rates.items() if name.startswith("plain"))
    for name, rate in rates.items():
        print(f"{title}, {name}: {rate:.1f} a second, {rate / best_plain:.2f}×", flush=True)


def race_extraction(images, size, precision):
    model = AutoModel.from_pretrained(DINOV2).eval()
    sizes = {"size": {"shortest_edge": size}, "crop_size": {"height": size, "width": size}}
    processor = AutoImageProcessor.from_pretrained(DINOV2, **sizes)
    files = [picture.name for picture in images.pictures]

    @torch.inference_mode()
    def plain():
        for start in range(0, len(files), 32):
            opened = [Image.open(file).convert("RGB") for file in files[start : start + 32]]
            model(**processor(images=opened, return_tensors="pt"))

    def ours():
        options = {"backbone": DINOV2, "image_size": size, "precision": precision}
        prepared = prepare(images, None, None, options | {"device": "cpu"})
        frozen = frozen_training(prepared, prepared.plan[0])
        return lambda: extract(frozen.encoders[0], images, frozen.machine)

    contenders = {"plain": plain, "rotaframe": ours()}
    race(f"Extraction at {size} px", len(images), contenders)


def race_training(folder, images):
    changes = [
        transforms.RandomCrop(32, padding=4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    dataset = datasets.ImageFolder(folder, transforms.Compose(changes))
    dataset = Subset(dataset, np.linspace(0, len(dataset) - 1, len(images), dtype=int))
    model = resnet32()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)

    def plain(workers):
        loader = DataLoader(
            dataset, 128, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )

        def fit():
            for _ in range(EPOCHS):
                for inputs, labels in loader:
                    optimizer.zero_grad()
                    F.cross_entropy(model(inputs), labels).backward()
                    optimizer.step()

        return fit

    def ours(recipe):
        flags = {"epochs": EPOCHS, "batch_size": 128, "augment": "crop", "val_fraction": 0}
        flags |= {"backbone": "resnet32", "recipe": recipe, "refit": "never", "device": "cpu"}
        prepared = prepare(images, None, None, flags)

        def fit():
            with tempfile.TemporaryDirectory() as scratch:
                tuner(prepared, prepared.plan[0]).fit(Path(scratch, "checkpoint"), Clock())

        return fit

    contenders = {"plain": plain(0), "plain with 2 workers": plain(2)}
    contenders |= {"--recipe standard": ours("standard"), "--recipe fast": ours("fast")}
    race("ResNet-32", EPOCHS * len(images), contenders)


@app.command
def throughput(folder: Path, *, precision: str = "auto"):
    """Images a second, reading included, beside the plain loops that a user would write.

    Args:
        folder: Class folders of 32 px images.
        precision: Of rotaframe's extraction.
    """
    images = read_source(folder, Reading())["train"]

    def some(count):
        return images.take(np.linspace(0, len(images) - 1, count, dtype=int))

    with hushed():
        race_extraction(some(528), 154, precision)
        race_training(folder, some(1920))


if __name__ == "__main__":
    keep_freed_memory()  # As the command does. The plain loops gain from it too.
    app()
