"""The thresholds and the counts, against slow, obvious forms and against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from rotaframe.decide.counting import Bias, Likeliest, estimate_counts
from rotaframe.decide.priors import Classes
from rotaframe.decide.suspects import suspected_labels
from rotaframe.decide.trust import Trust, candidates


def scored(counts, generator, gap=2.5):
    """Gaussian classes at the corners of a simplex, with their exact logits."""
    labels = np.repeat(np.arange(len(counts)), counts)
    points = gap * np.eye(len(counts))[labels] + generator.normal(size=(len(labels), len(counts)))
    return (gap * points).astype(np.float32), labels


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.5, 0.97), st.integers(0))
def test_the_sure_are_as_many_as_keep_the_promise(counts, level, seed):
    logits, labels = scored(counts, np.random.default_rng(seed))
    trust = Trust.fit(logits, labels)
    weights = 1 / np.array(counts)[labels] / len(counts)
    right, known = logits.argmax(1) == labels, trust.novelty(logits) <= 0.95
    confidence = softmax(logits.astype(float), axis=1).max(1)
    sets = (known & (confidence >= least) for least in confidence)
    kept = [s for s in sets if weights @ (s & right) / (weights @ s + weights @ weights) >= level]
    largest = max(kept, key=np.sum, default=np.zeros(len(labels), bool))
    assert ((trust.statuses(logits, trust.sure_from(level)) == "sure") == largest).all()


def test_candidates_cover_as_promised_though_the_rare_classes_are_hard():
    generator, covered = np.random.default_rng(0), []
    handicap = np.float32([0, 0, 0, 3, 3, 3])
    for _ in range(150):
        logits, labels = scored([200, 100, 50, 10, 6, 4], generator)
        least = Trust.fit(logits - handicap, labels).candidates_from(0.8, handicap > 0)
        logits, labels = scored([40] * 6, generator)
        covered.append(candidates(logits - handicap, least)[np.arange(240), labels])
    assert 0.8 <= np.mean(covered) < 0.92
    assert np.mean(covered, axis=0)[120:].mean() > 0.77


def test_samples_of_no_class_are_novel():
    generator = np.random.default_rng(0)
    trust = Trust.fit(*scored([300, 50, 20], generator, gap=5))
    strangers = 5 * generator.normal(size=(200, 3))
    assert (trust.statuses(strangers, 0) == "unknown").mean() > 0.9


def test_copies_of_a_common_row_are_not_unknown():
    logits = np.tile(np.float32([[1, 0], [0, 9]]), (100, 1))
    assert Trust.fit(logits, np.tile([0, 1], 100)).novelty(logits).max() <= 0.5


def test_a_class_that_was_never_measured_is_never_sure():
    generator = np.random.default_rng(0)
    trust = Trust.fit(*scored([99, 99, 0], generator, gap=6))
    statuses = trust.statuses(30 * np.eye(3) + [0, 0, 30], trust.sure_from(0.9))
    assert statuses[2] == "check"
    assert trust.statuses(np.array([[60.0, 0, 0]]), trust.sure_from(0.9)) == "sure"


def test_intervals_cover_the_counts_of_a_biased_model():
    generator, inside = np.random.default_rng(0), []
    error = np.float32([1, -1, 0, 0.5, 0, -0.5])
    for _ in range(60):
        logits, labels = scored([200, 100, 50, 20, 20, 10], generator)
        bias = Bias.fit(logits + error, labels)
        truth = generator.permutation([900, 300, 100, 30, 10, 0])
        samples = Likeliest.of(scored(truth, generator)[0] + error + bias.shift)
        found = estimate_counts(samples, np.zeros(truth.sum(), bool), bias)
        assert found.counts.sum() == pytest.approx(truth.sum())
        inside.append((found.low <= truth) & (truth <= found.high))
    assert 0.9 < np.mean(inside) < 0.998


def test_a_crowd_of_unknowns_cannot_swell_a_class():
    logits = np.float32([[20, 0]] * 100 + [[0, 20]] * 9 + [[0, 5]] * 70)
    no_bias = Bias(np.zeros(2), np.zeros(2))
    found = estimate_counts(Likeliest.of(logits), np.arange(179) >= 109, no_bias)
    assert found.counts[1] == pytest.approx(10)


def test_a_label_is_doubted_only_under_both_priors():
    classes = Classes(("common", "rare"), np.array([1000, 10]), None)
    logits = np.float32([[0, 3], [0, 9], [1, 0], [12, 0]])
    suspects = suspected_labels(logits, np.array([0, 0, 1, 1]), classes)
    assert (suspects.rows.tolist(), suspects.suggested.tolist()) == ([3, 1], [0, 1])
