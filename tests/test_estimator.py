import doctest
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs

from rotaframe import RotaframeWarning, RotatedFrameClassifier, estimator, train

FEATURES, LABELS = blobs([40, 15, 6], width=6, noise=0.9)


def probabilities(**options):
    return RotatedFrameClassifier(**options).fit(FEATURES, LABELS).predict_proba(FEATURES)


@pytest.mark.filterwarnings("ignore::rotaframe.RotaframeWarning")
@parametrize_with_checks([RotatedFrameClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_with_a_data_frame_and_names():
    features, labels = blobs([160, 24, 9], width=4, noise=1.5)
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
        *blobs([3 + 20 // n for n in range(1, 41)], width=6, noise=0.1)
    )
    assert model.score(*blobs([10] * 40, width=6, noise=0.1, seed=1)) > 0.97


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
    model = RotatedFrameClassifier().fit(*blobs([2000, 900, 400, 250], 100, noise=6))
    features, labels = blobs([1000] * 4, 100, noise=6, seed=1)
    assert model.predict_proba(features).max(1).mean() == pytest.approx(
        model.score(features, labels), abs=0.04
    )


def test_the_docstrings_example():
    assert doctest.testmod(estimator) == (0, 4)


def test_a_dictionary_as_the_prior_multiplies_the_probabilities():
    expected = probabilities() * [1, 3, 0]
    found = probabilities(prior={2: 0, 0: 10, 1: 30.0})
    assert found == pytest.approx(expected / expected.sum(1, keepdims=True), abs=1e-5)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({0: 1, 1: 1}, "no count for 2"),
        ({0: 1, 1: 1, 2: 1, 3: 1}, "lacks: 3"),
        ({0: 1, 1: -1, 2: 1}, "none negative"),
        ({0: 0, 1: 0, 2: 0}, "not all zero"),
        (np.ones(3), "or a dict"),
    ],
)
def test_a_wrong_prior_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        probabilities(prior=prior)


@pytest.mark.filterwarnings("error")
def test_light_weights_mute_wrong_labels():
    features, labels = blobs([50, 50], width=4)
    model = RotatedFrameClassifier().fit(
        np.r_[features, features + 0.01, features - 0.01],
        np.r_[labels, 1 - labels, 1 - labels],
        sample_weight=np.repeat([1e-3, 1e-6, 1e-6], 100),
    )
    assert model.score(features, labels) > 0.9


def test_sparse_input_gives_the_same_answers():
    model = RotatedFrameClassifier().fit(sparse.coo_array(FEATURES), LABELS)
    assert model.predict_proba(sparse.csc_matrix(FEATURES)) == pytest.approx(probabilities())


@pytest.mark.parametrize("shape", [(4, 100_001), (10_000, 100_000)])
def test_too_much_is_refused_at_once(shape):
    with pytest.raises(ValueError, match="the limit"):
        RotatedFrameClassifier().fit(sparse.csr_array(shape), np.arange(shape[0]) % 2)


def test_wide_data_gives_a_small_model():
    model = RotatedFrameClassifier().fit(*blobs([12, 8], width=8000, noise=4))
    assert model.score(*blobs([20, 20], width=8000, noise=4, seed=1)) == 1
    assert len(pickle.dumps(model)) < 8 * 8000 * 30


def test_the_callers_torch_modes_and_the_seeds_type_change_nothing():
    expected = probabilities(random_state=3)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            found = probabilities(random_state=np.int64(3))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert (found == expected).all()


def test_copies_of_noise_do_not_pass_for_learning():
    noise = np.random.default_rng(0).normal(size=(60, 80))
    with pytest.warns(RotaframeWarning, match="near chance"):
        RotatedFrameClassifier().fit(np.tile(noise, (4, 1)), np.arange(240) % 3)


def test_a_class_of_one_sample_is_named_and_a_good_fit_is_quiet():
    with pytest.warns(RotaframeWarning, match="could not be scored.*: 3"):
        RotatedFrameClassifier().fit(np.r_[FEATURES, np.ones((1, 6))], np.r_[LABELS, 3])
    with warnings.catch_warnings(action="error"):
        probabilities()


def test_words_that_occur_by_chance_do_not_drown_the_telling_ones():
    generator, labels = np.random.default_rng(0), np.arange(600) % 6
    telling = generator.random((600, 12)) < np.where(
        np.arange(12) // 2 == labels[:, None], 0.7, 0.05
    )
    words = sparse.csr_array(np.c_[telling, generator.random((600, 1500)) < 0.01])
    model = RotatedFrameClassifier().fit(words[:180], labels[:180])
    assert model.score(words[180:], labels[180:]) > 0.75


def test_stacked_with_trees_a_narrow_table_stays_calibrated_and_robust():
    counts = [500, 200, 100]
    features, labels = blobs(counts, width=5, noise=1.3)
    features[0] *= 1e4
    model = pickle.loads(pickle.dumps(RotatedFrameClassifier().fit(features, labels)))
    test, truth = blobs([700] * len(counts), width=5, noise=1.3, seed=1)
    centres = blobs([1] * len(counts), width=5, noise=0)[0]
    best = (np.linalg.norm(test[:, None] - centres, axis=2).argmin(1) == truth).mean()
    assert model.score(test, truth) > best - 0.03
    assert model.predict_proba(test).max(1).mean() == pytest.approx(best, abs=0.05)


def customers(count, seed):
    """A rare class that shows in a category, on weekends, and in a number's being missing."""
    generator = np.random.default_rng(seed)
    is_rare = generator.random(count) < 0.15
    days = 7 * generator.integers(100, size=count) + np.where(is_rare, 5, 2)
    frame = pd.DataFrame(
        {
            "id": np.arange(count) + 1000 * seed,
            "plan": pd.Categorical(np.where(is_rare ^ (generator.random(count) < 0.2), "a", "b")),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "spend": np.where(is_rare, np.nan, generator.normal(size=count)),
        }
    )
    return frame, np.where(is_rare, "left", "stayed")


def test_a_raw_frame_gives_one_answer_from_pandas_polars_and_train(tmp_path, no_report):
    (frame, labels), (new, truth) = customers(150, 0), customers(60, 1)
    model = RotatedFrameClassifier().fit(frame, labels)
    expected = model.predict_proba(new)
    assert (model.score(new, truth), list(model.unused_columns_)) == (1, ["id"])
    in_polars = RotatedFrameClassifier().fit(pl.from_pandas(frame), pl.Series(labels))
    assert in_polars.predict_proba(pl.from_pandas(new)) == pytest.approx(expected)
    run = train(frame.assign(label=labels), tmp_path)
    found = [dict(each.top)["left"] for each in run.predict(new, top_k=2, prior="uniform")]
    assert found == pytest.approx(expected[:, 0], abs=1e-4)


@pytest.mark.parametrize(("counts", "width"), [([150, 50, 12], 4), ([40, 15, 6], 128)])
def test_train_gives_the_same_answer_for_a_matrix(counts, width, tmp_path, no_report):
    (features, labels), (new, _) = blobs(counts, width, 2), blobs([9] * 3, width, 2, seed=1)
    expected = RotatedFrameClassifier().fit(features, labels).predict_proba(new)
    found = train((features, labels), tmp_path).predict(new, top_k=3, prior="uniform")
    assert [dict(each.top)["0"] for each in found] == pytest.approx(expected[:, 0], abs=1e-4)


def test_a_model_of_a_frame_takes_its_rows_as_an_array_too():
    frame = pd.DataFrame(FEATURES, columns=list("abcdef"))
    model = RotatedFrameClassifier().fit(frame, LABELS)
    with pytest.warns(UserWarning, match="valid feature names"):
        assert model.predict_proba(FEATURES) == pytest.approx(model.predict_proba(frame))
