import pytest
from support import blobs

from rotaframe import train


@pytest.mark.filterwarnings("error:.*singular")
def test_classes_of_one_size_are_drawn_without_a_warning(tmp_path):
    train(blobs([10, 10, 10]), tmp_path)
    assert "data:image" in (tmp_path / "report.html").read_text(encoding="utf-8")
