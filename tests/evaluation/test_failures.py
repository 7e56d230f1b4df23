import numpy as np
import pytest

from rotaframe.evaluation.failures import failures


@pytest.mark.parametrize(
    ("each", "right", "warns"),
    [(20, 13, True), (20, 17, False), (2, 2, False), (10**5, 52_000, True), (10**3, 600, False)],
)
def test_near_chance_depends_on_the_number_of_samples(each, right, warns):
    messages = failures(np.tile(np.arange(each) < right, 2), np.repeat([0, 1], each), "ab")
    assert ["near chance" in message for message in messages] == [True] * warns


def test_always_naming_the_common_class_is_chance():
    labels = np.repeat([0, 1], [990, 10])
    assert "is 50.0%, and guessing gives 50.0%" in failures(labels == 0, labels, "ab")[0]


def test_classes_without_held_out_samples_are_named():
    labels, classes = np.repeat([0, 2], 9), ["ant", "bee", "cat"]
    [message] = failures(labels >= 0, labels, classes)
    assert message.startswith("1 of the 3 classes")
    assert message.endswith(": bee.")
    assert not failures(labels >= 0, labels, classes, unscored=[])
    assert "unscored" in failures(labels[:0] > 0, labels[:0], classes)[0]
