"""Adding up heads and class names, on features whose truth is known."""

import json

import numpy as np
import pytest
import torch
from scipy.special import softmax
from support import blobs
from torch.nn import functional as F

from rotaframe.compute.arrays import open_record, save_record
from rotaframe.data.kinds.numbers import Vectors
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.samples import Samples
from rotaframe.encoders.images import ImageEncoder
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.heads.cascade import MOST_ACCURACY_LOST, find_cascade
from rotaframe.heads.stack import margins
from rotaframe.heads.weighting import fit_weights
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.registry import METHODS
from rotaframe.models.class_names import NameVectors, has_a_word
from rotaframe.models.scratch import ScratchBackbone

WIDTH, COUNTS = 64, [40] * 6 + [3] * 14
CENTRES = torch.from_numpy(blobs([1] * 20, WIDTH, noise=0)[0])
TEST, TEST_LABELS = blobs([100] * 20, WIDTH, noise=2, seed=1)


def fitted(vectors, counts=COUNTS):
    """A fit whose classes' names have these vectors. A row of zeros is a class without a name."""
    features, labels = blobs(counts, WIDTH, noise=2)
    classes = [str(label) for label in range(20)]
    samples = Samples.of("blobs", Vectors(features), labels).with_classes(classes)
    encoder = ImageEncoder(ScratchBackbone("resnet20"), Preprocessing(8, (0,) * 3, (1,) * 3, "", 1))
    if vectors is not None:
        encoder.class_names = NameVectors(torch.eye(WIDTH), tuple(classes), F.normalize(vectors))
    return FrozenFeatures([encoder], samples, features, 0).fit(METHODS["rbl"])


def recalls(fit):
    correct = fit.classifier(TEST).argmax(1) == TEST_LABELS
    return np.bincount(TEST_LABELS, correct) / 100


@pytest.fixture(scope="module")
def nameless():
    return recalls(fitted(None))


def test_good_names_help_the_rare_classes(nameless):
    assert recalls(fitted(CENTRES + torch.randn(20, WIDTH)))[6:].mean() > nameless[6:].mean() + 0.05


@pytest.mark.parametrize("seed", range(3))
def test_names_that_mean_nothing_change_no_answer(seed, nameless):
    vectors = torch.randn(20, WIDTH, generator=torch.Generator().manual_seed(seed))
    np.testing.assert_array_equal(recalls(fitted(vectors)), nameless)


def test_classes_without_a_name_do_not_lose_to_those_with_one(nameless):
    some = CENTRES * (torch.arange(20) % 2)[:, None]
    assert recalls(fitted(some))[::2].mean() > nameless[::2].mean() - 0.02


def test_a_name_alone_is_trusted_only_as_far_as_other_names_proved_good():
    counts = [*COUNTS[:-1], 0]
    good = fitted(CENTRES, counts)
    assert (good.chosen["unmeasured"], recalls(good)[-1] > 0.5) == (["19"], True)
    bad = fitted(torch.randn(20, WIDTH), counts)
    assert (recalls(bad)[-1], "will never be predicted: 19" in bad.failures[0]) == (0, True)


def test_a_stack_is_saved_whole_and_can_be_scaled_and_shifted(tmp_path):
    stack, plus, file = fitted(CENTRES).classifier, np.arange(20, dtype="f4"), tmp_path / "stack"
    described = json.loads(json.dumps(save_record(stack.adjusted(times=0.3, plus=plus), file)))
    assert open_record(described, file)(TEST) == pytest.approx(0.3 * stack(TEST) + plus, abs=1e-4)


def test_codes_are_not_words():
    names = ["007", "A3", "n01440764", "1.5", "ox", "grey_heron", "猫"]
    assert list(filter(has_a_word, names)) == names[-3:]


def test_stacking_finds_the_weights_that_the_labels_were_drawn_with():
    generator = np.random.default_rng(0)
    terms = generator.normal(size=(3, 4000, 5)) * np.array([1, 100, 1])[:, None, None]
    chances = softmax(2 * terms[0] + 0.01 * terms[1] - 0.1 * terms[2], axis=1)
    labels = (chances.cumsum(1) < generator.random((4000, 1))).sum(1)
    assert fit_weights(terms, labels, np.full(4000, 1 / 4000)).weights == pytest.approx(
        [2, 0.01, 0], rel=0.1
    )


def test_a_cascade_keeps_its_promise_on_new_samples():
    def drawn(signal):
        labels = torch.arange(20_000) % 10
        first = signal * F.one_hot(labels) + torch.randn(20_000, 10)
        joined = first + signal * F.one_hot(labels) + torch.randn(20_000, 10)
        return first.numpy(), joined.numpy(), labels.numpy()

    found, (first, joined, labels) = find_cascade(*drawn(3.0), 0.25), drawn(3.0)
    is_sure = margins(first) > found.margin
    lazy = np.where(is_sure[:, None], first, joined)
    assert balanced_accuracy(joined, labels) - balanced_accuracy(lazy, labels) < MOST_ACCURACY_LOST
    assert 1 / (0.25 + 0.75 * (~is_sure).mean()) == pytest.approx(found.speed_up, rel=0.03)
    assert find_cascade(*drawn(1.0), 0.25) is None
