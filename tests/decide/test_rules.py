"""The thresholds and the counts, against slow, obvious forms and against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from rotaframe.decide.counting import Bias, estimate_counts, estimate_prior
from rotaframe.decide.logits import Likeliest
from rotaframe.decide.priors import Classes
from rotaframe.decide.suspects import suspected_labels
from rotaframe.decide.trust import FAMILIAR_UP_TO, Trust, candidates


def scored(counts, generator, gap=2.5):
    """Gaussian classes at the corners of a simplex, with their exact logits."""
    labels = np.repeat(np.arange(len(counts)), counts)
    points = gap * np.eye(len(counts))[labels] + generator.normal(size=(len(labels), len(counts)))
    return (gap * points).astype(np.float32), labels


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.floats(0.5, 0.97), st.integers(0))
def test_each_class_keeps_the_promise_on_its_held_out_samples(counts, level, seed):
    logits, labels = scored(counts, np.random.default_rng(seed))
    trust = Trust.fit(logits := 3 * logits, labels)  # Overconfident, so its own odds are no guide.
    answers, is_sure = logits.argmax(1), trust.statuses(logits, trust.sure_from(level)) == "sure"
    assert (trust.novelty(logits)[is_sure] <= FAMILIAR_UP_TO).all()
    for prior in (np.ones(len(counts)), np.array(counts)):
        is_sure = trust.statuses(logits, trust.sure_from(level, np.log(prior))) == "sure"
        weights = (prior / counts)[labels] * is_sure
        for answer in np.unique(answers[is_sure]):
            own = answers == answer
            spare = weights[own].max()  # Stored scores are rounded, which can move one sample.
            assert weights[own] @ ((labels[own] == answer) - level) >= -spare


def test_a_class_that_swallows_another_is_never_sure():
    logits, labels = scored([99, 99, 3, *[99] * 30], np.random.default_rng(0), gap=6)
    logits[labels == 2] = logits[:3]
    trust = Trust.fit(logits, labels)
    statuses = trust.statuses(90 * np.eye(33)[:2], trust.sure_from(0.95))
    assert statuses.tolist() == ["check", "sure"]


def test_probabilities_sum_to_the_count_of_a_rare_class_though_the_logits_are_biased():
    generator, error = np.random.default_rng(0), np.float32([0, 1.5])
    logits, labels = scored([6000, 150], generator, gap=2)
    trust = Trust.fit(logits + error, labels)
    logits = scored([6000, 150], generator, gap=2)[0] + error
    assert softmax(logits + trust.train_prior, axis=1)[:, 1].sum() > 250
    shift = trust.shift_for(trust.train_prior)
    assert softmax(logits + shift, axis=1)[:, 1].sum() == pytest.approx(150, rel=0.2)


def test_the_prior_is_recovered_from_unlabelled_logits():
    logits, _ = scored([4000, 900, 100], np.random.default_rng(0))
    batches = [Likeliest.of(each) for each in np.array_split(logits, 6)]
    assert estimate_prior(batches, 3) == pytest.approx([0.8, 0.18, 0.02], abs=0.015)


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
    assert (trust.statuses(strangers, []) == "unknown").mean() > 0.9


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
        trust = Trust.fit(logits + error, labels)
        truth = generator.permutation([900, 300, 100, 30, 10, 0])
        samples = Likeliest.of(scored(truth, generator)[0] + error)
        bias = trust.bias_under(estimate_prior([samples], 6))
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
