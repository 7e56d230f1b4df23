"""What bf16 and int8 cost: the estimator's accuracy on exact and on rounded features.

The samples are those of `images.py peers`, and `banking77-lt`, dealt anew into training and
test sets for each seed.

Without bf16 hardware, real autocast is very slow. So autocast rounds as usual, but each product is
taken in fp32 and then rounded, as hardware that accumulates in fp32 does. The first line of output
shows how closely that follows real autocast. Run it with OMP_NUM_THREADS=1: other threads would not
be emulated.
"""

import argparse
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from images import DINOV2, embedded, image_samples
from sklearn.metrics import balanced_accuracy_score
from torch.utils._python_dispatch import TorchDispatchMode

from rotaframe import RotatedFrameClassifier

PRODUCTS = ("linear", "mm", "addmm", "bmm", "matmul", "conv", "scaled_dot", "_scaled_dot")


def widened(value):
    return value.float() if getattr(value, "dtype", None) == torch.bfloat16 else value


class ProductsInFp32(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        is_rounded = any(getattr(each, "dtype", None) == torch.bfloat16 for each in arguments)
        if not (operator.__name__.startswith(PRODUCTS) and is_rounded):
            return operator(*arguments, **options or {})
        named = {name: widened(value) for name, value in (options or {}).items()}
        result = operator(*map(widened, arguments), **named)
        # Attention's kernel returns its output first, and then statistics in fp32.
        return (
            (result[0].bfloat16(), *result[1:]) if isinstance(result, tuple) else result.bfloat16()
        )


def in_precision(make, precision, data, *, emulated=True):
    if precision != "bf16":
        return list(make(data, precision=precision))
    # A cache of its own, so that no real run is given emulated features.
    with tempfile.TemporaryDirectory() as cache, ProductsInFp32() if emulated else nullcontext():
        return list(make(data, precision=precision, cache=cache))


def relative_error(found, exact):
    return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).mean()


def compare_with_autocast(data):
    def few(data, **options):
        samples = image_samples(data, "plankton")[0].iloc[:60:3]
        return embedded(samples, samples[:1], backbone=DINOV2, image_size=112, **options)

    exact, real, ours = (
        in_precision(few, precision, data, emulated=emulated)[0]
        for precision, emulated in (("fp32", False), ("bf16", False), ("bf16", True))
    )
    print(
        f"Relative error against fp32: real autocast {relative_error(real, exact):.4f}, "
        f"emulated {relative_error(ours, exact):.4f}; between them {relative_error(ours, real):.4f}"
    )


def accuracy(train, train_labels, test, test_labels, seed):
    """After shuffling the samples within each class, across the training and the test set."""
    features, labels = np.r_[train, test], np.r_[train_labels, test_labels]
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    features[np.argsort(labels, kind="stable")] = features[shuffled]
    train, test = np.split(features, [len(train)])
    with warnings.catch_warnings(action="ignore"):
        model = RotatedFrameClassifier(random_state=seed).fit(train, train_labels)
    return 100 * balanced_accuracy_score(test_labels, model.predict(test))


def banking(data, **options):
    frames = (pd.read_csv(data / f"text/banking77-lt/{split}.csv") for split in ("train", "test"))
    return embedded(*frames, **options)


def plankton(data, **options):
    return embedded(*image_samples(data, "plankton"), image_size=112, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    compare_with_autocast(arguments.data)
    for make in (banking, plankton):
        for precision in ("fp32", "bf16", "int8"):
            data = in_precision(make, precision, arguments.data)
            found = np.array([accuracy(*data, seed) for seed in range(arguments.seeds)])
            if precision == "fp32":
                exact, baseline = data, found
            changes = found - baseline
            print(
                f"{make.__name__}, {precision}: {found.mean():.2f}; change {changes.mean():+.2f}, "
                f"standard error {changes.std(ddof=1) / len(changes) ** 0.5:.2f}; "
                f"relative error of the features {relative_error(data[0], exact[0]):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
