import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

from rotaframe.compute.prefetch import prefetch
from rotaframe.compute.seeding import seeded
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.readers.arrays import from_arrays
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.splits import assign_folds, validation_mask
from rotaframe.tuning.augmentation import AUGMENTATIONS
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.sampling import Draw, Sampler

COUNTS = st.lists(st.integers(1, 60), min_size=2, max_size=8)


@given(counts=COUNTS, group_count=st.none() | st.integers(1, 30), seed=st.integers(0, 9))
def test_no_split_takes_a_whole_class_or_cuts_a_group(counts, group_count, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    groups = group_count and np.random.default_rng(seed).integers(group_count, size=len(labels))
    folds = assign_folds(labels, 4, seed, groups)
    for held_out in (validation_mask(labels, 0.5, seed, groups), *(folds == n for n in range(4))):
        assert set(labels[~held_out]) == set(labels)
        assert groups is None or not set(groups[held_out]) & set(groups[~held_out])


def test_the_split_reaches_every_class_that_can_spare_an_image():
    labels = np.repeat(np.arange(5), [900, 50, 3, 2, 1])
    assert np.bincount(labels[validation_mask(labels, 0.1, 0)], minlength=5).tolist() == [
        50,
        5,
        1,
        0,
        0,
    ]


def test_two_processes_take_half_the_steps_with_different_balanced_draws():
    labels = np.repeat([0, 1], [1900, 100])
    alone, first, second = (
        Sampler(labels, 10, seed=0, process=process, processes=processes).epoch(3)
        for process, processes in ((0, 1), (0, 2), (1, 2))
    )
    assert len(alone) == 2 * len(first) == 2 * len(second)
    assert sorted(np.concatenate([draw.rows for draw in first + second])) == list(range(2000))
    balanced = [np.concatenate([draw.balanced_rows for draw in draws]) for draws in (first, second)]
    assert (balanced[0] == balanced[1]).mean() < 0.05
    assert [labels[rows].mean() for rows in balanced] == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_cap_draws_other_samples_each_epoch():
    labels = np.repeat([0, 1], [100, 4])
    sampler = Sampler(labels, 7, seed=0, class_cap=10)
    first, second = (np.concatenate([draw.rows for draw in sampler.epoch(n)]) for n in (0, 1))
    assert np.bincount(labels[first]).tolist() == sampler.counts.tolist() == [10, 4]
    assert set(first) != set(second)


@pytest.mark.parametrize("size", [32, 96])
@pytest.mark.parametrize("name", [name for name in AUGMENTATIONS if name != "none"])
def test_each_image_gets_its_own_repeatable_augmentation(name, size):
    image = np.random.default_rng(0).integers(256, size=(1, 40, 40, 3), dtype=np.uint8)
    preprocessing = Preprocessing(size, (0,) * 3, (1,) * 3, "bilinear", None)
    make = BatchMaker(from_arrays("images", image, [0]), preprocessing, name, second_view=True)
    draw = Draw(np.zeros(16, int), np.zeros(16, int), seed=5)
    batch = make(draw)
    assert len(batch.inputs.unique(dim=0)) > 1
    assert not torch.equal(batch.inputs, batch.second_view)
    assert torch.equal(batch.inputs, make(draw).inputs)


def test_worker_processes_make_the_same_batches():
    images = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)
    samples = from_arrays("images", images, [0, 1] * 4)
    make = BatchMaker(samples, Preprocessing(8, (0,) * 3, (1,) * 3, "bilinear", None), "crop")
    draws = Sampler(samples.labels, 2, seed=0).epoch(0)
    torch.testing.assert_close(list(prefetch(make, draws, 1)), list(prefetch(make, draws, 0)))


@pytest.mark.parametrize(("count", "sizes"), [(9, [4, 4]), (3, [3])])
def test_no_batch_is_a_lone_last_image(count, sizes):
    assert [len(draw.rows) for draw in Sampler(np.arange(count) % 2, 4, seed=0).epoch(0)] == sizes


@pytest.mark.parametrize(
    ("name", "padding", "edge"), [("crop", 4, "constant"), ("nudge", 3, "symmetric")]
)
def test_shifts_and_flips_are_torchvisions(name, padding, edge):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="u1"))
    ours = v2.Compose(AUGMENTATIONS[name](Preprocessing(32, (0,) * 3, (1,) * 3, "bilinear", None)))
    theirs = v2.Compose([v2.RandomCrop(32, padding, padding_mode=edge), v2.RandomHorizontalFlip()])

    def views(change):
        with seeded(0):
            return [change(image).tobytes() for _ in range(50)]

    assert views(ours) == views(theirs)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_image_that_is_kept_decoded_stays_as_its_file_is(name, photos):
    samples = read_source(photos, Reading())["train"]
    make = BatchMaker(samples, Preprocessing(8, (0,) * 3, (1,) * 3, "bilinear", None), name)
    draw = Draw(np.arange(8), np.arange(8), seed=1)
    assert torch.equal(make(draw).inputs, make(draw).inputs)
