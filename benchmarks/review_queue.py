"""Simulate labelling from the review's first queue, against labelling at random.

    python benchmarks/review_queue.py RUN [--validate]

RUN is a frozen run with test data. The pool is the training samples whose features it cached.
Each draw starts from 3 labels a class, on which the head's settings are chosen. Labels are then
given a page at a time, and after every third page the head is fitted again as `update` does it.
With --validate, up to a third of each class of the pool stands in for the test data.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from rotaframe.compute.clock import Clock
from rotaframe.console import quietly
from rotaframe.data.splits import at_most_per_class, rank_within_class
from rotaframe.decide.calibration import fit_sharpness
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.methods.fit import folds_of
from rotaframe.methods.registry import find_method
from rotaframe.methods.selection import fit_as_chosen, select_and_fit
from rotaframe.review.choosing import most_useful
from rotaframe.review.survey import Survey
from rotaframe.runs.stored.folder import RunFolder
from rotaframe.runs.update import features_of
from rotaframe.runs.updating import folds as dealing
from rotaframe.runs.updating.reopening import reopen

DRAWS, FIRST, PAGE, PAGES_A_ROUND, ROUNDS, MOST_TO_VALIDATE = 3, 3, 50, 3, 5, 20
BUDGET = PAGE * PAGES_A_ROUND * ROUNDS


class Pool:
    def __init__(self, folder, validate):
        run = reopen(RunFolder(folder), dict.fromkeys(("data", "val", "test")), None, "cpu")
        samples = run.samples.take(np.flatnonzero(dealing.rows_in_use(run)))
        test = run.test.with_classes(samples.classes)
        if validate:
            quota = np.minimum(samples.counts // 3, MOST_TO_VALIDATE) * (samples.counts > FIRST)
            is_held = rank_within_class(samples.labels, 99) < quota[samples.labels]
            samples, test = (samples.take(np.flatnonzero(is_held == held)) for held in (0, 1))
        self.samples, self.labels, self.truth = samples, samples.labels, test.labels
        self.features, self.unseen = features_of(run, samples), features_of(run, test)
        self.model, self.method = run.model, find_method(run.model.method)
        self.survey = Survey(len(samples), run.model)
        self.survey.likeness.add(np.arange(len(samples)), self.features)

    def start(self, draw):
        """The first labelled rows, and the settings that a run on them alone would choose."""
        first = at_most_per_class(self.labels, FIRST, draw)
        return first, select_and_fit(self.method, self._folds(first), 0, Clock()).chosen

    def accuracy(self, rows, chosen):
        folds = self._folds(rows, np.full(len(rows), dealing.ALWAYS_TRAINED))
        head = fit_as_chosen(self.method, folds, 0, chosen).classifier
        return 100 * balanced_accuracy(head(self.unseen), self.truth)

    def retrain(self, rows, first, chosen):
        """Score the pool by a head calibrated on the `first` rows, with which `rows` begin."""
        is_added, labels = np.arange(len(rows)) >= len(first), self.labels[rows]
        fold_of = np.resize(self._folds(first)._fold_of, len(rows))
        fold_of = dealing.beside_neighbours(fold_of, is_added, labels, self.features[rows])
        folds = self._folds(rows, fold_of)
        fit, is_first = fit_as_chosen(self.method, folds, 0, chosen), ~is_added[folds.held_out]
        scored = fit.logits.numpy()[is_first], labels[folds.held_out][is_first]
        logits = fit_sharpness(*scored, balanced=True) * fit.classifier(self.features).numpy()
        self.survey.rank(np.arange(len(logits)), logits, np.arange(logits.shape[1]))

    def _folds(self, rows, fold_of=None):
        samples = self.samples.take(rows)
        return folds_of(samples, self.features[rows], self.model.encoders, 0, fold_of)


def by_queue(pool, labelled, waiting):
    survey, counts = pool.survey, np.bincount(pool.labels[labelled])
    return most_useful(survey.candidates[waiting], survey.probabilities[waiting], counts, PAGE)


def by_margin(pool, labelled, waiting):
    """The usual rule: where the two likeliest classes are closest."""
    probabilities = pool.survey.probabilities[waiting]
    return np.argsort(probabilities[:, 0] - probabilities[:, 1])[:PAGE]


def simulate(pool, first, chosen, choose):
    rows = first
    for page in range(ROUNDS * PAGES_A_ROUND):
        if page % PAGES_A_ROUND == 0:
            pool.retrain(rows, first, chosen)
        waiting = np.setdiff1d(range(len(pool.labels)), rows)
        rows = np.r_[rows, waiting[choose(pool, rows, waiting)]]
    return rows


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    with quietly():
        pool, found = Pool(arguments.run, arguments.validate), defaultdict(list)
    counts = pool.samples.counts
    print(f"A pool of {counts.sum():,}, from {counts.max():,} down to {counts.min()} a class")
    for draw in range(DRAWS):
        first, chosen = pool.start(draw)
        rest = np.random.default_rng(draw).permutation(np.setdiff1d(range(counts.sum()), first))
        sizes = (0, BUDGET, BUDGET * 4 // 3, BUDGET * 5 // 3, 2 * BUDGET)
        labelled = {f"{size:,} at random": np.r_[first, rest[:size]] for size in sizes}
        for name, choose in (("margin", by_margin), ("the queue", by_queue)):
            labelled[f"{BUDGET} by {name}"] = simulate(pool, first, chosen, choose)
        for name, rows in labelled.items():
            found[name].append(pool.accuracy(rows, chosen))
    for name, values in found.items():
        print(f"{name:20}{np.mean(values):6.1f} ± {np.std(values, ddof=1):.1f}")


if __name__ == "__main__":
    main()
