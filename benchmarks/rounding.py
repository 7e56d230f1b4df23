"""What bf16 and int8 cost: the estimator's accuracy on exact and on rounded features.

The samples are those of `feature_sets.py`, dealt anew into training and test sets for each seed.
Without AVX-512 BF16 in the processor, bf16 is very slow.
"""

import warnings
from functools import partial

import numpy as np
from feature_sets import SETS, load, parser_with_folders
from sklearn.metrics import balanced_accuracy_score

from rotaframe import RotatedFrameClassifier


def relative_error(found, exact):
    return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).mean()


def accuracy(data, seed):
    """After shuffling the samples within each class, across the training and the test set."""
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
    for name in ("banking77-lt", "plankton.dinov2"):
        for precision in ("fp32", "bf16", "int8"):
            make = partial(SETS[name], precision=precision)
            data = load(f"{name}.{precision}", arguments.data, arguments.cache, make)
            found = np.array([accuracy(data, seed) for seed in range(arguments.seeds)])
            if precision == "fp32":
                exact, baseline = data, found
            changes = found - baseline
            print(
                f"{name}, {precision}: {found.mean():.2f}; change {changes.mean():+.2f}, "
                f"standard error {changes.std(ddof=1) / len(changes) ** 0.5:.2f}; "
                f"relative error of the features {relative_error(data.train, exact.train):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
