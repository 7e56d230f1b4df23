"""Whether `sure`, `candidates`, `novelty` and `count` keep their promises on test data.

    python benchmarks/trust.py RUN [--unknown FILE]

RUN is a frozen run with test data. Each draw refits its head, under its settings, to another nine
tenths of its training samples, in other folds. Unknowns are the rows of FILE, or else the test
samples of a fifth of the classes, which a second head is fitted without.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from rotaframe import load
from rotaframe.data.class_sizes import balanced_weights, shot_groups
from rotaframe.data.screening import keep_readable
from rotaframe.data.splits import rank_within_class
from rotaframe.decide.counting import Likeliest, estimate_counts
from rotaframe.decide.trust import UNKNOWN_ABOVE, candidates
from rotaframe.methods.registry import find_method
from rotaframe.runs.fitting.assessment import calibrate
from rotaframe.runs.fitting.frozen import refit
from rotaframe.runs.fitting.rounds import rows_used
from rotaframe.runs.planning.training_data import read_splits
from rotaframe.runs.settings import Settings

DRAWS, TAILS, TAIL_RATIO = 3, 10, 100


def promises(model, logits, labels):
    trust, weights = model.trust, balanced_weights(labels)
    statuses, right = trust.statuses(logits, trust.sure_from(0.95)), logits.argmax(1) == labels
    sure, few = weights * (statuses == "sure"), shot_groups(model.classes.counts)["few"]
    sets = candidates(logits, trust.candidates_from(0.9, few))
    sets[np.arange(len(labels)), logits.argmax(1)] = True
    covered = sets[np.arange(len(labels)), labels]
    found = {
        "right": 100 * weights @ right,
        "sure": 100 * sure.sum(),
        "sure and right": 100 * sure @ right / sure.sum(),
        "known, called unknown": 100 * weights @ (statuses == "unknown"),
        "coverage": 100 * weights @ covered,
        "candidates": weights @ sets.sum(1),
    }
    if (is_few := few[labels]).any():
        found["coverage, few"] = 100 * np.average(covered[is_few], weights=weights[is_few])
    return found


def counts(model, logits, labels, generator):
    """On test samples cut to long tails in random orders of the classes."""
    classes, trust, found = len(model.classes.names), model.trust, defaultdict(list)
    for _ in range(TAILS):
        shares = TAIL_RATIO ** -generator.permutation(np.linspace(0, 1, classes))
        kept = generator.random(len(labels)) < shares[labels]
        truth, scores = np.bincount(labels[kept], minlength=classes), logits[kept]
        samples, is_unknown = Likeliest.of(scores + trust.bias.shift), trust.novelty(scores)
        estimate = estimate_counts(samples, is_unknown > UNKNOWN_ABOVE, trust.bias)
        labelled = np.bincount(scores.argmax(1), minlength=classes)
        found["error of top labels"].append(np.abs(labelled - truth).mean())
        found["error of counts"].append(np.abs(estimate.counts - truth).mean())
        found["intervals cover"].append(100 * ((estimate.low <= truth) & (truth <= estimate.high)))
        found["interval width"].append(estimate.high - estimate.low)
    return {name: np.mean(values) for name, values in found.items()}


def unknowns(model, logits, is_unknown):
    novelty = model.trust.novelty(logits)
    return {
        "AUROC": 100 * roc_auc_score(is_unknown, novelty),
        "unknowns found": 100 * (novelty[is_unknown] > UNKNOWN_ABOVE).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--unknown", type=Path)
    arguments = parser.parse_args()
    run = load(arguments.run)
    record, results = (
        json.loads((run.folder / f"{n}.json").read_text()) for n in ("run", "results")
    )
    saved, chosen = run._model, results["chosen"]
    splits = read_splits(record["data"], None, record["test"], Settings.parse(record["settings"]))
    train, test, method = splits["train"], splits["test"], find_method(saved.method)
    train, test = keep_readable(train), keep_readable(test)
    train = train.take(rows_used(train, chosen))
    features, unseen = (saved.features(s, saved.machine_for("cpu"), None) for s in (train, test))

    def fitted(kept, draw):
        rows = np.flatnonzero(kept)
        samples = train.take(rows)
        fit = refit(saved.encoders, samples, features[rows], method, chosen, split_seed=draw)
        return calibrate(fit, samples, method, is_frozen=True, precision=saved.precision)[0]

    found = defaultdict(list)
    for draw in range(DRAWS):
        generator = np.random.default_rng(draw)
        kept = rank_within_class(train.labels, seed=draw + 1) % 10 != 9
        logits = (model := fitted(kept, draw)).classifier(unseen).numpy()
        measured = promises(model, logits, test.labels) | counts(
            model, logits, test.labels, generator
        )
        if arguments.unknown:
            strangers = torch.from_numpy(run.embed(arguments.unknown)["features"])
            both = np.concatenate([logits, model.classifier(strangers).numpy()])
            measured |= unknowns(model, both, np.arange(len(both)) >= len(logits))
        else:
            left_out = generator.permutation(len(run.classes))[: len(run.classes) // 5]
            model = fitted(kept & ~np.isin(train.labels, left_out), draw)
            is_unknown = np.isin(test.labels, left_out)
            measured |= unknowns(model, model.classifier(unseen).numpy(), is_unknown)
        for name, value in measured.items():
            found[name].append(value)
    for name, values in found.items():
        print(f"{name:24}{np.mean(values):7.2f} ± {np.std(values, ddof=1):.2f}")


if __name__ == "__main__":
    main()
