"""The untuned estimator against tuned, class-weighted logistic regression on the same features."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rotaframe import RotatedFrameClassifier
from rotaframe.runs.preparation import prepare
from rotaframe.runs.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders under train/ and test/")
    job = prepare(parser.parse_args().data, None, None, Settings(precision="fp32", features="last"))
    (train, train_features), (test, test_features) = map(job.frozen_features, ("train", "test"))
    peer = LogisticRegressionCV(
        Cs=np.logspace(-4, 0, 9), cv=4, class_weight="balanced", scoring="balanced_accuracy"
    )
    for name, model in {
        "ours": RotatedFrameClassifier(),
        "peer": make_pipeline(StandardScaler(), peer),
    }.items():
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model.fit(train_features.numpy(), train.labels)
        seconds = time.perf_counter() - started
        accuracy = balanced_accuracy_score(test.labels, model.predict(test_features.numpy()))
        print(f"{name}: {accuracy:.1%} balanced, fitted in {seconds:.1f} s", flush=True)
    print(f"The peer chose C = {np.ravel(peer.C_)[0]:.2g}")


if __name__ == "__main__":
    main()
