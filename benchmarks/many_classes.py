"""Fit the estimator to synthetic embeddings, by default of iNaturalist 2018's shape."""

import argparse
import resource
import time

import numpy as np

from rotaframe import RotatedFrameClassifier


def embeddings(labels, centres, generator):
    features = generator.standard_normal((len(labels), centres.shape[1]), dtype=np.float32)
    for start in range(0, len(labels), 10_000):
        features[start : start + 10_000] += centres[labels[start : start + 10_000]]
    return features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=437_000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--classes", type=int, default=8142)
    rows, width, classes = vars(parser.parse_args()).values()
    generator = np.random.default_rng(0)
    centres = 0.25 * generator.standard_normal((classes, width), dtype=np.float32)
    shares = 1 / (np.arange(classes) + 80)
    counts = 2 + generator.multinomial(rows - 2 * classes, shares / shares.sum())
    labels = np.repeat(np.arange(classes), counts)
    features = embeddings(labels, centres, generator)
    started = time.process_time()
    model = RotatedFrameClassifier().fit(features, labels)
    seconds = time.process_time() - started
    accuracy = model.score(embeddings(np.arange(classes), centres, generator), np.arange(classes))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"classes of {counts.max()} down to {counts.min()}: fitted in {seconds:.1f} s")
    print(f"{peak:.2f} GB for the whole process; {accuracy:.1%} balanced")


if __name__ == "__main__":
    main()
