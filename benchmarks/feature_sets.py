"""Labelled features of images, texts and tables, made without rotaframe and cached as files.

Run by itself, it fills the cache. Inputs are small and common classes are cut, so that all the sets
take about a quarter of an hour on one core.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

MOST_IMAGES, MOST_TEST_IMAGES = 50, 20
MOST_TEST_TEXTS, MOST_TOKENS = 100, 128
MOST_TABLE_ROWS = 1500
"""Like the other caps on samples, this is for each class."""


class FeatureSet(NamedTuple):
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray


def capped(samples, most):
    """A random `most` rows of each class of a data frame."""
    return samples.sample(frac=1, random_state=0).groupby("label").head(most).sort_index()


def class_folders(folder):
    paths = sorted(folder.glob("*/*"))
    return pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})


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
        drawings = [(path, str(character)) for path in sorted(characters[character].iterdir())]
        train += drawings[:count]
        test += drawings[12:]
    return tuple(pd.DataFrame(rows, columns=["path", "label"]) for rows in (train, test))


def pixels(paths, size):
    squares = [
        Image.open(path).convert("RGB").resize((size, size), Image.BICUBIC) for path in paths
    ]
    scaled = (np.stack(squares) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.from_numpy(scaled).float().permute(0, 3, 1, 2)


def dinov2():
    """A function from paths to DINOv2-small's class tokens at 84 px."""
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    return lambda paths: network(pixels(paths, 84)).pooler_output


def resnet18():
    """A function from paths to ResNet-18's pooled features at 96 px."""
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    return lambda paths: network(pixels(paths, 96))


def minilm():
    """A function from texts to all-MiniLM-L6-v2's embeddings: the tokens' mean, at unit length."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, network = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()

    def embed(texts):
        tokens = tokenizer(
            texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        states = network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(1))

    return embed


@torch.inference_mode()
def in_batches(embed, inputs):
    inputs = list(inputs)
    batches = (inputs[start : start + 32] for start in range(0, len(inputs), 32))
    return np.concatenate([embed(batch).float().numpy() for batch in batches])


def images(name, backbone, data):
    embed, (train, test) = backbone(), image_samples(data, name)
    return in_batches(embed, train.path), train.label, in_batches(embed, test.path), test.label


def texts(name, data):
    embed = minilm()
    train, test = (pd.read_csv(data / "text" / name / f"{s}.csv") for s in ("train", "test"))
    parts = []
    for samples in (train, capped(test, MOST_TEST_TEXTS)):
        # Texts of like length waste little on padding.
        order = np.argsort(samples.text.str.len().to_numpy(), kind="stable")
        parts += [in_batches(embed, samples.text.iloc[order])[order.argsort()], samples.label]
    return parts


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
    **{
        f"{name}.{backbone.__name__}": partial(images, name, backbone)
        for backbone in (resnet18, dinov2)
        for name in ("omniglot", "cifar100-lt100", "plankton")
    },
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
