import numpy as np
import pytest

from rotaframe.data.kinds.scaling import Scaling
from rotaframe.encoders.vectors import Scaled


def scaled_by(scaling, array):
    with np.errstate(over="ignore"):
        return Scaled(scaling.centre, scaling.unit)(array)


def test_columns_of_any_scale_and_offset_keep_their_digits():
    steps = np.arange(-2, 3)[:, None]
    array = steps * [1e-300, 1, 1e300, 0] + [0, 1.7e15, 0, 7]
    scaled = scaled_by(Scaling.fit(array), array)
    assert scaled.dtype == np.float32
    assert scaled == pytest.approx(steps * scaled[3])
    assert (scaled[-1] >= 0.5).tolist() == [True, True, True, False]


def test_a_later_value_keeps_its_side_however_far_out_and_is_counted():
    scaling = Scaling.fit(np.array([[-1, 5], [0, 5], [1, 5]]))
    later = np.array([[1.5, 9], [-30, 5], [1e9, 5], [-1.7e308, 1e9]])
    assert scaled_by(scaling, later).tolist() == [[0.75, 0], [-2, 0], [2, 0], [-2, 0]]
    assert scaling.far_rows(later) == 3


@pytest.mark.parametrize("marker", [np.finfo(np.float32).min, np.finfo(np.float64).max])
def test_a_marker_for_no_data_leaves_the_other_values_their_digits(marker):
    column = np.array([[-2], [-1], [0], [1], [2], [3], [marker]])
    steps = np.diff(scaled_by(Scaling.fit(column), column)[:-1, 0])
    assert steps.min() ** 2 > 0
    assert steps / steps[0] == pytest.approx(1)
