import numpy as np
import pytest

from rotaframe.data.kinds.scaling import Scaling


def test_columns_of_any_scale_and_offset_keep_their_digits():
    steps = np.arange(-2, 3)[:, None]
    array = steps * [1e-300, 1, 1e300, 0] + [0, 1.7e15, 0, 7]
    scaled = Scaling.fit(array)(array)
    assert scaled.dtype == np.float32
    assert scaled == pytest.approx(steps * [0.5, 0.5, 0.5, 0])


def test_a_later_value_is_clipped_or_if_absurd_ignored():
    scaling = Scaling.fit(np.array([[-1, 5], [0, 5], [1, 5]]))
    later = np.array([[1.5, 9], [-30, 5], [1e9, 5]])
    assert scaling(later).tolist() == [[1.5, 0], [-2, 0], [0, 0]]
