"""The estimator against tuned peers, on features of images, texts and tables.

Accuracies are balanced, and times are processor seconds. The estimator's are means over its seeds.
The peers' results are cached beside the features; delete their JSON files to measure them again.
"""

import json
import time
import warnings
from functools import partial

import numpy as np
from feature_sets import SETS, load, parser_with_folders
from peers import PEERS
from sklearn.metrics import balanced_accuracy_score

from rotaframe import RotatedFrameClassifier

LARGE_TEST = 1000


def measure(fit, data):
    """`fit` takes features and labels, and returns a model and what it has to say of itself."""
    classes = np.unique(np.r_[data.train_labels, data.test_labels])
    labels, truth = classes.searchsorted(data.train_labels), classes.searchsorted(data.test_labels)
    with warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        model, note = fit(data.train, labels)
        seconds = time.process_time() - started
        accuracy = 100 * balanced_accuracy_score(truth, model.predict(data.test))
    return {"accuracy": accuracy, "seconds": seconds, "note": note}


def estimator(seed, features, labels):
    model = RotatedFrameClassifier(random_state=seed).fit(features, labels)
    return model, model.settings_


def peer_results(file, data):
    if not file.exists():
        file.write_text(json.dumps({name: measure(fit, data) for name, fit in PEERS.items()}))
    return json.loads(file.read_text())


def main():
    parser = parser_with_folders(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Set | Rows, width | Test rows | Estimator | Logistic | Nearest mean | Lead | Seconds |"
    )
    rows = []
    for name in arguments.sets:
        data = load(name, arguments.data, arguments.cache)
        peers = peer_results(arguments.cache / f"{name}.json", data)
        ours = [measure(partial(estimator, seed), data) for seed in range(arguments.seeds)]
        accuracies = [each["accuracy"] for each in ours]
        lead = np.mean(accuracies) - max(peer["accuracy"] for peer in peers.values())
        times = np.mean([each["seconds"] for each in ours]), peers["logistic"]["seconds"]
        rows.append((lead, len(data.test), *times))
        cells = [
            name,
            "{:,} × {}".format(*data.train.shape),
            f"{len(data.test):,}",
            f"{np.mean(accuracies):.1f} ({min(accuracies):.1f} to {max(accuracies):.1f})",
            *(f"{peer['accuracy']:.1f}" for peer in peers.values()),
            f"{lead:+.1f}",
            "{:.1f}, {:.1f}".format(*times),
        ]
        print(f"| {' | '.join(cells)} | {ours[0]['note']}", flush=True)
    leads, test_rows, seconds, peer_seconds = np.transpose(rows)
    least, ratios = leads[test_rows >= LARGE_TEST].min(initial=np.inf), peer_seconds / seconds
    print(
        f"Mean lead {leads.mean():+.2f}; least with {LARGE_TEST:,} test rows or more {least:+.2f}"
    )
    print(
        f"{peer_seconds.sum() / seconds.sum():.1f} times as fast as logistic regression in all; "
        f"by set, {ratios.min():.1f} to {ratios.max():.1f}, median {np.median(ratios):.1f}"
    )


if __name__ == "__main__":
    main()
