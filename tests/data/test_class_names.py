"""Files of labels beside descriptions, as people write them."""

import pytest

from rotaframe import InputError
from rotaframe.data.readers.class_names import read_class_names
from rotaframe.data.reading import Reading

EXPECTED = {"007": "a grey heron", "8": "café owl", "new": "a kite, flying"}


def read(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return read_class_names(path, ["007", "8", "9"], Reading(separator="|"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"007": "a grey heron", "8.0": " café owl", "new": "a kite, flying"}'),
        ("a.csv", '007,a grey heron\n8,café owl\nnew,"a kite, flying"\n'),
        ("a.csv", 'new,"a kite, flying"\n007,a grey heron\n8,café owl'),
        ("a.csv", ',label,description\n7,007,a grey heron\n8,8,café owl\n9,new,"a kite, flying"\n'),
        ("a.csv", "\ufeffName;Code\r\na grey heron;007\r\ncafé owl;8\r\na kite, flying;new\r\n"),
        ("a.txt", "007\ta grey heron\n8\tcafé owl\nnew\ta kite, flying\n".encode("utf-16")),
    ],
)
def test_every_layout_gives_the_same_descriptions(name, content, tmp_path):
    assert read(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"007": "heron", "007": "owl"}', "two ways"),
        ("a.json", '["heron", "owl"]', "neither a list of records"),
        ("a.json", '{"007": 3}', "beside one of descriptions"),
        ("a.json", '{"007"', "not JSON"),
        ("a.csv", "label,description\ncat,a cat\n", "none of the classes"),
        ("a.csv", "label,description\n8,owl\n,heron\n", "without a label"),
        ("a.csv", "007\n8\n", "beside one of descriptions"),
        ("a.csv", "007,heron,grey\n8,owl,barn\n", "call that column"),
    ],
)
def test_a_mistake_is_named(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)
