"""Labelled features of images, texts and tables, cached as files.

Run by itself, it fills the cache. Common classes are cut, to keep the tuned peers affordable.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from rotaframe.data.splits import at_most_per_class
from rotaframe.encoders.extraction import extract_cached
from rotaframe.runs.fitting.stages import frozen_training
from rotaframe.runs.planning.preparation import prepare

DINOV2, RESNET18 = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DINOV2_SIZES = {"omniglot": 84, "cifar100-lt100": 154, "plankton": 112}

MOST_IMAGES, MOST_TEST_IMAGES = 50, 20
MOST_TEST_TEXTS = 100
MOST_TABLE_ROWS = 1500
"""Like the other caps on samples, this is for each class."""


class FeatureSet(NamedTuple):
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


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
    """The last block's features of two data frames, as a frozen run with these options has them."""
    prepared = prepare(train, None, test, {"tune": "frozen", **options})
    training = frozen_training(prepared, prepared.plan[0])
    encoder = training.encoders[0]
    for samples in (prepared.splits["train"], prepared.splits["test"]):
        features, _ = extract_cached(encoder, samples, training.machine, training.cache)
        yield features[:, : encoder.blocks["last"]].numpy()
        yield np.array(samples.classes)[samples.labels]


def images(name, backbone, size, data, **options):
    return embedded(*image_samples(data, name), backbone=backbone, image_size=size, **options)


def texts(name, data, **options):
    train, test = (pd.read_csv(data / "text" / name / f"{s}.csv") for s in ("train", "test"))
    return embedded(train, capped(test, MOST_TEST_TEXTS), backbone=MINILM, **options)


def table(name, data):
    """Numbers as normal quantiles, with gaps filled and flagged; categories as 0/1 columns."""
    train, test = (
        capped(pd.read_csv(data / "tables" / name / f"{split}.csv"), MOST_TABLE_ROWS)
        for split in ("train", "test")
    )
    train_labels, test_labels = train.pop("label"), test.pop("label")
    numbers = make_column_selector(dtype_include="number")
    quantiles = QuantileTransformer(n_quantiles=300, output_distribution="normal", random_state=0)
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), quantiles), numbers),
        (MissingIndicator(error_on_new=False), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(train)
    return encoder.transform(train), train_labels, encoder.transform(test), test_labels


SETS = {
    **{
        name: partial(table, name)
        for name in ("thyroid0387", "nsl-kdd", "yeast", "soybean", "arrhythmia", "wine-quality")
    },
    **{
        name: partial(texts, name)
        for name in ("banking77-lt", "banking77", "clinc150-imbalanced", "ohsumed23")
    },
    **{f"{name}.resnet18": partial(images, name, RESNET18, 96) for name in DINOV2_SIZES},
    **{f"{name}.dinov2": partial(images, name, DINOV2, px) for name, px in DINOV2_SIZES.items()},
}


def load(name, data, cache, make=None):
    """One of `SETS`, or what `make(data)` returns, from the cache if it is there."""
    file = cache / f"{name}.npz"
    if not file.exists():
        train, train_labels, test, test_labels = (make or SETS[name])(data)
        features = (np.asarray(array, np.float32) for array in (train, test))
        labels = (np.asarray(array, str) for array in (train_labels, test_labels))
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part.npz")
        np.savez(unfinished, *(a for pair in zip(features, labels, strict=True) for a in pair))
        unfinished.replace(file)
    with np.load(file) as arrays:
        return FeatureSet(*arrays.values())


def parser_with_folders(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("cache", type=Path, help="a folder for features, made if need be")
    return parser


if __name__ == "__main__":
    arguments = parser_with_folders(__doc__).parse_args()
    for name in SETS:
        found = load(name, arguments.data, arguments.cache)
        print(f"{name}: {found.train.shape} to train on, {len(found.test)} to test on", flush=True)
