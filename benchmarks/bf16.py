"""What bf16 costs: the estimator's accuracy on DINOv2-small's exact and rounded features.

The images are those of `feature_sets.py`, dealt anew into training and test sets for each seed.

Without bf16 hardware, real autocast is very slow. So autocast rounds as usual, but each product is
taken in fp32 and then rounded, as hardware that accumulates in fp32 does. The first line of output
shows how closely that follows real autocast.
"""

import warnings
from functools import partial

import numpy as np
import torch
from feature_sets import dinov2, image_samples, images, in_batches, load, parser_with_folders
from sklearn.metrics import balanced_accuracy_score
from torch.utils._python_dispatch import TorchDispatchMode

from rotaframe import RotatedFrameClassifier

PRODUCTS = ("linear", "mm", "addmm", "bmm", "matmul", "conv", "scaled_dot", "_scaled_dot")


class ProductsInFp32(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        is_rounded = [getattr(each, "dtype", None) == torch.bfloat16 for each in arguments]
        if not (operator.__name__.startswith(PRODUCTS) and any(is_rounded)):
            return operator(*arguments, **options or {})
        widened = (x.float() if flag else x for x, flag in zip(arguments, is_rounded, strict=True))
        result = operator(*widened, **options or {})
        # Attention's kernel returns its output first, and then statistics in fp32.
        return (
            (result[0].bfloat16(), *result[1:]) if isinstance(result, tuple) else result.bfloat16()
        )


def dinov2_in_bf16():
    embed = dinov2()

    def rounded(paths):
        with torch.autocast("cpu", torch.bfloat16), ProductsInFp32():
            return embed(paths)

    return rounded


def relative_error(found, exact):
    return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).mean()


def compare_with_autocast(paths):
    embed = dinov2()
    exact, real, ours = (
        in_batches(each, paths)
        for each in (embed, torch.autocast("cpu", torch.bfloat16)(embed), dinov2_in_bf16())
    )
    print(
        f"Relative error against fp32: real autocast {relative_error(real, exact):.4f}, "
        f"emulated {relative_error(ours, exact):.4f}; between them {relative_error(ours, real):.4f}"
    )


def accuracy(data, seed):
    """After shuffling the images within each class, across the training and the test set."""
    features, labels = np.r_[data.train, data.test], np.r_[data.train_labels, data.test_labels]
    shuffled = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    features[np.argsort(labels, kind="stable")] = features[shuffled]
    train, test = np.split(features, [len(data.train)])
    with warnings.catch_warnings(action="ignore"):
        model = RotatedFrameClassifier(random_state=seed).fit(train, data.train_labels)
    return 100 * balanced_accuracy_score(data.test_labels, model.predict(test))


def main():
    parser = parser_with_folders(__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    folders = arguments.data, arguments.cache
    compare_with_autocast(image_samples(arguments.data, "plankton")[0].path[::300])
    for name in ("plankton", "cifar100-lt100"):
        exact = load(f"{name}.dinov2", *folders)
        rounded = load(f"{name}.dinov2-bf16", *folders, partial(images, name, dinov2_in_bf16))
        fp32, bf16 = (
            np.array([accuracy(data, seed) for seed in range(arguments.seeds)])
            for data in (exact, rounded)
        )
        changes = bf16 - fp32
        print(
            f"{name}: relative error {relative_error(rounded.train, exact.train):.3f}; "
            f"fp32 {fp32.mean():.2f}, bf16 {bf16.mean():.2f}; change {changes.mean():+.2f}, "
            f"standard error {changes.std(ddof=1) / len(changes) ** 0.5:.2f}, "
            f"from {changes.min():+.2f} to {changes.max():+.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
