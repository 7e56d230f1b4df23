import pytest

from rotaframe import InputError
from rotaframe.data.readers.class_names import read_counts
from rotaframe.data.reading import Reading


def read(path, content, classes=("0", "1", "2"), **options):
    path.write_text(content)
    return read_counts(path, classes, Reading(**options))


@pytest.mark.parametrize(
    "content",
    [
        "0,30\n1,12\n2,5\n",
        "30,0\n12,1\n5,2\n",
        "count,class\n30,0\n12,1\n5,2\n",
        ",label,count\n0,2,5\n1,1,12\n2,0,30\n",
        "class,class_id,count,year\n0,1,30,2024\n1,2,12,2024\n2,0,5,2024\n",
        "Spring survey\n\nGrade;Seen\n0.0;30\n1.0;12\n2.0;5\nTotal;47\n",
        "0,30,very,common\n1,12,less,so\n2,5,quite,rare\n",
        ",0\n0,30\n1,12\n2,5\n",
        "0,3000%\n1,1200%\n2,500%\n",
    ],
)
def test_counts_are_found_wherever_their_column_is(content, tmp_path):
    assert read(tmp_path / "p.csv", content) == {"0": 30, "1": 12, "2": 5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("class,count,year\n0,,2024\n1,12,2024\n2,5,2024\n", "line 2.*not a count"),
        ("class,spring,autumn\n0,1,2\n1,3,4\n2,5,6\n", "call that column `count`"),
        ("0,7\n1,8\n1,9\n", "more than once"),
        ("ant,7\nbee,8\n", "none of the classes"),
    ],
)
def test_doubtful_counts_are_refused(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "p.csv", content)


def test_the_advice_on_thousands_works(tmp_path):
    content = 'class,count\n0,"1,200"\n1,35\n2,4\n'
    with pytest.raises(InputError, match="--decimal point"):
        read(tmp_path / "p.csv", content)
    assert read(tmp_path / "p.csv", content, decimal="point")["0"] == 1200


def test_a_class_may_have_the_name_of_a_header(tmp_path):
    found = read(tmp_path / "p.csv", "target,3\ntotal,4\n", classes=("target", "total"))
    assert found == {"target": 3, "total": 4}
