import numpy as np
import pytest

from rotaframe.data.kinds.scaling import Scaling


def test_columns_of_any_scale_and_offset_keep_their_digits():
    steps = np.arange(-2, 3)[:, None]
    array = steps * [1e-300, 1, 1e300, 0] + [0, 1.7e15, 0, 7]
    scaled = Scaling.fit(array)(array)
    assert scaled.dtype == np.float32
    assert scaled == pytest.approx(steps * [0.5, 0.5, 0.5, 0])


def test_a_later_value_keeps_its_side_however_far_out_and_is_counted():
    scaling = Scaling.fit(np.array([[-1, 5], [0, 5], [1, 5]]))
    later = np.array([[1.5, 9], [-30, 5], [1e9, 5], [-1.7e308, 1e9]])
    assert scaling(later).tolist() == [[1.5, 0], [-2, 0], [2, 0], [-2, 0]]
    assert scaling.far_rows(later) == 3


@pytest.mark.parametrize("marker", [np.finfo(np.float32).min, np.finfo(np.float64).max])
def test_a_marker_for_no_data_leaves_the_other_values_their_digits(marker):
    column = np.array([[-2], [-1], [0], [1], [2], [3], [marker]])
    steps = np.diff(Scaling.fit(column)(column)[:-1, 0])
    assert steps.min() ** 2 > 0
    assert steps / steps[0] == pytest.approx(1)
