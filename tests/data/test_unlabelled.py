"""Reading what is to be predicted, which has to be light and quick."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rotaframe import InputError
from rotaframe.data.kinds.coding import Coding
from rotaframe.data.kinds.column import Form
from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading

NUMBERS = dict.fromkeys(["depth", "flow rate"], Form("number"))
CODING = Coding(tuple(NUMBERS), {}, (), ())

LIGHT = """
import sys
from pathlib import Path
from rotaframe.data.kinds import coding, preprocessing, scaling, tokens, words
from rotaframe.data.kinds.column import Form
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading

folder, row = Path(sys.argv[1]), {"a": "1,5", "b": "13/01/2024", "c": "north"}
for kinds, inputs in [
    (["image"], folder),
    (["text"], ["a b"]),
    (["number", "date", "category"], row),
    (["number", "date", "category"], folder / "row.csv"),
]:
    assert len(list(read_unlabelled(inputs, Reading(), dict(zip(row, map(Form, kinds))), 8))) == 1
print(*sys.modules)
"""


def coded(inputs):
    return np.vstack([CODING(each) for each in read_unlabelled(inputs, Reading(), NUMBERS, 8)])


def test_images_texts_and_tables_need_no_heavy_library(tmp_path):
    (tmp_path / "row.csv").write_text("id,a,b,c\n7,1.5,2024-01-13,north\n")
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    result = subprocess.run(
        [sys.executable, "-c", LIGHT, tmp_path], capture_output=True, check=True
    )
    heavy = {"pandas", "pyarrow", "scipy", "sklearn", "torch", "transformers"}
    assert not heavy.intersection(result.stdout.decode().split())


def test_numbers_are_the_same_as_a_matrix_a_frame_records_or_words():
    frame = pd.DataFrame({"note": ["a", "b"], "Flow_Rate": [0.1, 2e9], "depth": [3, 4]})
    expected = np.array([[3, 0.1], [4, 2e9]])
    for inputs in (expected, list(expected), frame, frame.to_dict("records"), frame.astype(str)):
        assert (coded(inputs) == expected).all()


def test_a_gap_a_word_or_a_lacking_column_among_numbers_is_noticed():
    assert np.isnan(coded([{"depth": 1, "flow rate": 2}, {"depth": 3}])[1, 1])
    with pytest.raises(InputError, match="'deep', where a number is needed"):
        coded([{"depth": "deep", "flow rate": 2}])
    with pytest.raises(InputError, match="lacks columns that training used: flow rate"):
        coded(pd.DataFrame({"depth": [1.0], "flow": [2.0]}))
    with pytest.raises(InputError, match="width 3"):
        coded(np.ones((2, 3)))


@pytest.mark.filterwarnings("ignore:.*without a label")
def test_a_row_has_one_name_in_training_and_in_prediction(tmp_path):
    (path := tmp_path / "a.csv").write_text("depth,flow rate,label\n1,2,a\n3,4,\n5,7,b\n")
    (predicted,) = read_unlabelled(path, Reading(), NUMBERS, 8)
    assert list(read_source(path, Reading())["train"].names()) == list(predicted.names())[::2]


def test_a_file_that_is_no_text_costs_only_its_own_prediction(tmp_path):
    for name, content in {"a": b"first", "b": b"\0\1\2", "c": b"last"}.items():
        (tmp_path / f"{name}.txt").write_bytes(content)
    with pytest.warns(UserWarning, match=r"b\.txt.*no prediction"):
        (samples,) = read_unlabelled(tmp_path, Reading(), {"text": Form("text")}, 8)
    assert samples.columns["text"].values.tolist() == ["first", "last"]
