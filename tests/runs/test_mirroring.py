"""Training mirrors images only where that leaves their classes apart."""

from dataclasses import replace

import numpy as np
import pytest

from rotaframe import train
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.tuning.mirroring import mirroring_merges_classes

SQUARE = Preprocessing(16, (0,) * 3, (1,) * 3, "bilinear", None)
ARROW = np.abs(np.arange(-4, 5))[:, None] <= np.arange(9) / 2
LEFT, RIGHT, UP, DOWN = ARROW, ARROW[:, ::-1], ARROW.T, ARROW.T[::-1]


def drawn(classes, each=20, seed=0):
    """Each class is some shapes, which are drawn in turn at random places on a noisy ground."""
    generator = np.random.default_rng(seed)
    images = generator.integers(190, 256, (len(classes), each, 12, 12), dtype=np.uint8)
    for label, number in np.ndindex(images.shape[:2]):
        (top, left), shapes = generator.integers(4, size=2), classes[label]
        images[label, number, top : top + 9, left : left + 9][shapes[number % len(shapes)]] = 0
    return images.reshape(-1, 12, 12), np.repeat(np.arange(len(classes)), each)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("classes", "merges"),
    [
        ([[LEFT], [RIGHT]], True),
        ([[UP], [DOWN], [LEFT], [RIGHT]], True),
        ([[UP], [DOWN]], False),
        ([[UP], [DOWN], [LEFT, RIGHT]], False),
    ],
)
def test_only_classes_that_mirror_each_other_merge(classes, merges, seed):
    samples = read_held_out(drawn(classes, seed=seed), Reading())
    assert mirroring_merges_classes(samples, SQUARE) == merges


def test_copies_do_not_hide_a_merge():
    images, labels = drawn([[LEFT], [RIGHT]])
    samples = read_held_out((images.repeat(3, 0), labels.repeat(3)), Reading())
    assert mirroring_merges_classes(replace(samples, groups=np.arange(120) // 3), SQUARE)


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("augment", "learns"), [(None, True), ("nudge", False)])
def test_arrows_are_learned_unless_a_flip_is_asked_for(augment, learns, tmp_path):
    arrows, test = (drawn([[LEFT], [RIGHT]], seed=seed) for seed in (0, 1))
    options = {"backbone": "mlp", "epochs": 5, "batch_size": 8, "augment": augment}
    scores = train(arrows, tmp_path, test=test, **options).scores["test"]
    assert (scores["balanced_accuracy"] > 0.9) == learns
