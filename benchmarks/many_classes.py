"""Fit the estimator to synthetic embeddings of iNaturalist 2018's shape."""

import resource
import time

import numpy as np

from rotaframe import RotatedFrameClassifier

SAMPLES, WIDTH, CLASSES = 437_000, 512, 8142


def embeddings(labels, centres, generator):
    features = generator.standard_normal((len(labels), WIDTH), dtype=np.float32)
    for start in range(0, len(labels), 10_000):
        features[start : start + 10_000] += centres[labels[start : start + 10_000]]
    return features


def main() -> None:
    generator = np.random.default_rng(0)
    centres = 0.25 * generator.standard_normal((CLASSES, WIDTH), dtype=np.float32)
    shares = 1 / (np.arange(CLASSES) + 80)
    counts = 2 + generator.multinomial(SAMPLES - 2 * CLASSES, shares / shares.sum())
    labels = np.repeat(np.arange(CLASSES), counts)
    features = embeddings(labels, centres, generator)
    started = time.perf_counter()
    model = RotatedFrameClassifier().fit(features, labels)
    seconds = time.perf_counter() - started
    accuracy = model.score(embeddings(np.arange(CLASSES), centres, generator), np.arange(CLASSES))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"classes of {counts.max()} down to {counts.min()}: fitted in {seconds:.0f} s")
    print(f"{peak:.2f} GB for the whole process; {accuracy:.1%} balanced")


if __name__ == "__main__":
    main()
