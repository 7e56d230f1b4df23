import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs

from rotaframe import RotatedFrameClassifier


@parametrize_with_checks([RotatedFrameClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_with_a_data_frame_and_names():
    features, labels = blobs([300, 30, 9], width=4, noise=1.5)
    frame, names = (
        pd.DataFrame(features, columns=list("abcd")),
        pd.Series(np.array(["x", "y", "z"])[labels]),
    )
    pipeline = make_pipeline(StandardScaler(), RotatedFrameClassifier())
    grid = {"rotatedframeclassifier__prior": ["train", "uniform"]}
    search = GridSearchCV(pipeline, grid, scoring="balanced_accuracy", cv=3).fit(frame, names)
    assert search.best_estimator_[-1].prior == "uniform"
    assert set(search.predict(frame)) == {"x", "y", "z"}


def test_more_classes_than_features():
    model = RotatedFrameClassifier().fit(
        *blobs([3 + 90 // n for n in range(1, 61)], width=6, noise=0.1)
    )
    assert model.score(*blobs([10] * 60, width=6, noise=0.1, seed=1)) > 0.97


def test_columns_may_have_any_units_or_none():
    features, labels = load_iris(return_X_y=True)
    features = np.column_stack([features * [1e-4, 1, 1e5, 1], np.full(150, 0.1), features[:, 0]])
    assert (
        cross_val_score(
            RotatedFrameClassifier(), features, labels, cv=3, params={"groups": list(range(150))}
        ).mean()
        > 0.93
    )


def test_probabilities_are_calibrated_for_balanced_data():
    model = RotatedFrameClassifier().fit(*blobs([900, 300, 100, 60], noise=2.5))
    features, labels = blobs([1000] * 4, noise=2.5, seed=1)
    assert model.predict_proba(features).max(1).mean() == pytest.approx(
        model.score(features, labels), abs=0.04
    )
