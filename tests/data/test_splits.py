import numpy as np
import pytest

from rotaframe.data.splits import assign_folds, join_copies, sparing_cap, validation_mask


def test_without_copies_the_groups_come_back_as_they_were():
    groups = np.array(["a", "a", "b"])
    assert join_copies(groups, np.eye(3)) is groups
    assert join_copies(None, np.array([b"x", b"y", b"z"])) is None


def test_copies_join_the_groups_that_they_lie_in():
    rows = np.array([[0.0, 1], [2, 3], [-0.0, 1], [4, 5], [4, 5], [6, 7]])
    joined = join_copies(np.array(list("aabbcd")), rows)
    assert len(set(joined[:5])) == 1
    assert joined[5] != joined[0]


def test_the_splits_of_independent_samples_are_those_of_version_0_1():
    labels = np.arange(24) % 3
    assert np.flatnonzero(validation_mask(labels, 0.3, 1)).tolist() == [2, 9, 14, 16, 18, 19]
    assert "".join(map(str, assign_folds(labels, 4, 1))) == "102331203022333010120211"


@pytest.mark.parametrize("per_class", [2, 3, 12])
def test_validation_reaches_every_class_that_has_two_groups(per_class):
    groups = np.arange(10 * per_class * 6) // 6
    labels = groups // per_class
    assert np.bincount(labels[validation_mask(labels, 0.1, 0, groups)]).tolist() == [6] * 10


def test_one_class_alone_is_never_held_out():
    labels, groups = np.repeat([0, 1], 20), np.r_[np.arange(20), np.full(20, 20)]
    assert (assign_folds(labels, 4, 0, groups) == -1).all()


@pytest.mark.parametrize("mislabelled", [0, 0.05])
@pytest.mark.parametrize("distinct", [150, 3000, 10**6])
def test_copies_stay_together_and_the_parts_stay_even(distinct, mislabelled):
    generator = np.random.default_rng(0)
    digests = generator.integers(distinct, size=6000)
    labels = (digests % 10 + (generator.random(6000) < mislabelled)).clip(max=2)
    groups = join_copies(None, digests)
    folds, held_out = assign_folds(labels, 4, 0, groups), validation_mask(labels, 0.1, 0, groups)
    for part in (held_out, *(folds == fold for fold in range(4))):
        assert not set(digests[part]) & set(digests[~part])
    for label in range(3):
        own = labels == label
        assert np.bincount(folds[own]) / own.sum() == pytest.approx([0.25] * 4, abs=0.05)
        assert 0.005 < held_out[own].mean() < 0.2


def test_a_sample_that_is_half_its_class_is_not_held_out():
    labels, digests = np.arange(80) // 40, np.arange(80).clip(min=20)
    groups = join_copies(None, digests)
    assert not any(validation_mask(labels, 0.2, seed, groups)[0] for seed in range(20))


@pytest.mark.parametrize("has_copies", [False, True])
def test_a_sparing_split_holds_out_a_third_as_much_and_is_nearly_as_precise(has_copies):
    counts = (500 * 0.01 ** np.linspace(0, 1, 100)).astype(int)
    labels = np.repeat(np.arange(100), counts)
    groups = join_copies(None, np.arange(len(labels)).clip(min=1)) if has_copies else None
    usual, spared = (
        np.bincount(labels[validation_mask(labels, 0.1, 0, groups, most)])
        for most in (50, sparing_cap(counts, 0.1))
    )
    assert 300 <= spared.sum() < usual.sum() / 3
    assert (1 / spared).sum() ** 0.5 <= 1.1 * (1 / usual).sum() ** 0.5


@pytest.mark.parametrize("counts", [[5000, 5], [1000, 1000, 20], [1, 2], [30] * 50])
def test_a_small_validation_set_is_not_cut(counts):
    assert sparing_cap(np.array(counts), 0.1) == 50
