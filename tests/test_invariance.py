"""What must not change the head's answers, on tall and on wide data drawn from several seeds."""

from functools import cache

import numpy as np
import pytest
from support import blobs, fitted_to

from rotaframe import RotaframeWarning, RotatedFrameClassifier

COUNTS = [60, 30, 12, 6]
TRAIN = sum(COUNTS)
TRUTH = np.repeat(np.arange(4), 150)
WIDTHS = pytest.mark.parametrize("width", [24, 300])


@cache
def sample(width):
    """Training rows and then test rows, with correlated columns, and the training labels."""
    noise = 0.35 * width**0.5
    (train, labels), (test, _) = (
        blobs(counts, width, min(noise, 3), seed) for seed, counts in enumerate([COUNTS, [150] * 4])
    )
    rows = np.r_[train, test].astype(np.float64)
    return rows + 0.3 * np.roll(rows, 1, axis=1), labels


def answers(rows, labels):
    return RotatedFrameClassifier().fit(rows[:TRAIN], labels).predict_proba(rows[TRAIN:])


def raw_answers(rows, labels):
    """As for a backbone's features, which are float32 and are not scaled beforehand."""
    return fitted_to(rows[:TRAIN], labels)[0].stack.logits(np.float32(rows[TRAIN:]))


@cache
def unchanged(width):
    return answers(*sample(width))


def accuracy(scores):
    return (scores.argmax(1) == TRUTH).mean()


def rescaled(rows, generator):
    width = rows.shape[1]
    return rows * 10 ** generator.uniform(-33, 25, width) * generator.choice([-1, 1], width)


def offset(rows, generator):
    return 60 * rows + generator.choice([0, -3e6, 1.7e9, 1.7e12], rows.shape[1])


def with_constants(rows, generator):
    rounding = np.where(generator.random(len(rows)) < 0.5, 0.1 + 0.2, 0.3)
    return np.c_[np.tile([0, 0.1, -1e25, 1e-33], (len(rows), 20)), rows, rounding]


def with_dead_columns(rows, generator):
    """As all-MiniLM-L6-v2 has."""
    dead = generator.normal([-4e-33, 2e-33, -2e-8], [1e-33, 1e-33, 4e-9], (len(rows), 3))
    return np.c_[rows, dead]


def with_repeats(rows, generator):
    repeats = rescaled(rows[:, generator.integers(3, size=200)] + 5, generator)
    return np.c_[repeats.astype(np.float32), rows]


def reordered(rows, generator):
    return generator.permutation(rows, axis=1)


@WIDTHS
@pytest.mark.parametrize(
    "change", [rescaled, offset, with_constants, with_dead_columns, with_repeats, reordered]
)
def test_the_columns_units_repeats_and_order_change_nothing(change, width):
    rows, labels = sample(width)
    changed = answers(change(rows, np.random.default_rng(width)), labels)
    assert 0.7 < accuracy(changed) < 1
    assert changed == pytest.approx(unchanged(width), abs=2e-3)


@WIDTHS
def test_the_order_of_rows_and_classes_changes_only_the_folds(width):
    (rows, labels), generator = sample(width), np.random.default_rng(width)
    order, renamed = generator.permutation(TRAIN), np.array([2, 0, 3, 1])
    changed = answers(np.r_[rows[order], rows[TRAIN:]], renamed[labels[order]])[:, renamed]
    assert (changed.argmax(1) == unchanged(width).argmax(1)).mean() > 0.9
    assert accuracy(changed) == pytest.approx(accuracy(unchanged(width)), abs=0.04)


@pytest.mark.parametrize("fit", [answers, raw_answers])
def test_dead_columns_do_no_harm_even_when_they_come_to_life(fit):
    rows, labels = sample(24)
    rows = with_dead_columns(rows, np.random.default_rng(0))
    rows[TRAIN::2, -3:] = 0.05
    assert accuracy(fit(rows, labels)) == pytest.approx(accuracy(fit(*sample(24))), abs=0.005)


@pytest.mark.parametrize(("means", "deviations"), [([0, 4], [1, 1]), ([0, 0], [1, 20])])
def test_a_tiny_column_counts_if_its_mean_or_spread_tells_the_classes_apart(means, deviations):
    generator, labels = np.random.default_rng(0), np.arange(600) % 2
    rows = generator.normal(size=(600, 6))
    rows[:, 0] = generator.normal(np.take(means, labels), np.take(deviations, labels))
    plain, tiny = (
        RotatedFrameClassifier().fit(x[:400], labels[:400]).predict(x[400:])
        for x in (rows, rows * [1e-20, 1, 1, 1, 1, 1])
    )
    assert (plain == labels[400:]).mean() > 0.65
    assert (tiny == plain).mean() > 0.99


def test_a_value_far_beyond_the_last_class_belongs_to_it_and_is_warned_of():
    generator, labels = np.random.default_rng(0), np.arange(90) % 3
    rows = generator.normal(size=(90, 3)) + np.outer(labels, [8, 0, 0])
    model = RotatedFrameClassifier().fit(rows, labels)
    sizes = np.array([30, 1e3, 1e5, 1e300])
    with pytest.warns(RotaframeWarning, match="far out.* 6 of its 8 rows"):
        found = model.predict(np.outer(np.r_[sizes, -sizes], [1, 0, 0]))
    assert found.tolist() == [2] * 4 + [0] * 4


@pytest.mark.parametrize("fit", [answers, raw_answers])
@pytest.mark.parametrize(
    ("where", "times"), [(np.s_[0], 1e4), (np.s_[TRAIN - 1, 2], 1e12), (np.s_[5], 1e37)]
)
def test_one_huge_row_or_cell_does_no_harm(fit, where, times):
    rows, labels = sample(24)
    rows = rows.copy()
    rows[where] *= times
    assert accuracy(fit(rows, labels)) > accuracy(unchanged(24)) - 0.04


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_raw_features_may_have_any_one_scale(scale):
    rows, labels = sample(24)
    plain, scaled = (raw_answers(each, labels).argmax(1) for each in (rows, rows * scale))
    assert (plain == scaled).mean() > 0.995


def test_kernel_columns_draw_a_ring_whatever_the_columns_units_and_repeats():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(700, 3))
    is_outside = np.hypot(rows[:, 0], rows[:, 1]) > 1.7
    changed = with_constants(with_repeats(rows, generator), generator)
    plain, other = (
        RotatedFrameClassifier().fit(x[:400], is_outside[:400]).predict(x[400:])
        for x in (rows, changed)
    )
    assert (plain == is_outside[400:]).mean() > 0.9
    assert (plain == other).mean() > 0.99
