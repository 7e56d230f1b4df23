import subprocess
import sys

from rotaframe.files import PARTIAL, atomically


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with atomically(path := tmp_path / "out.csv") as first:
        first.write_text("first")
        with atomically(path) as second:
            second.write_text("second")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    (ended := subprocess.Popen([sys.executable, "-c", ""])).wait()
    (tmp_path / f".out.csv.{ended.pid}.abcdef{PARTIAL}").write_text("half")
    with atomically(tmp_path / "out.csv") as partial:
        partial.write_text("whole")
    assert [file.name for file in tmp_path.iterdir()] == ["out.csv"]
