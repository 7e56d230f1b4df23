import numpy as np
import openpyxl
import pytest
from support import write_images

from rotaframe import InputError
from rotaframe.data import samples as samples
from rotaframe.data.matching import as_matrix
from rotaframe.data.readers import decoding
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading

CLEAN = "length,mass,label\n1.5,1200.25,Müller\n-2,0.5,007\n3.25,4,NA\n"
EXPECTED = ([[1.5, 1200.25], [-2, 0.5], [3.25, 4]], ["Müller", "007", "NA"])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_source(path, Reading(**options))["train"]
    inputs = list(found.names()) if found.images else as_matrix(found.columns.values()).tolist()
    return inputs, [found.classes[label] for label in found.labels]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1200", "1.200"),
        "sep=;\n" + EUROPEAN,
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("length,mass,label", "Length, MASS ,Class"),
        "Survey of 2024, spring\n\n" + CLEAN,
        "Label;;\n" + EUROPEAN,
        "id,length,mass,label\n0,1.5,1200.25,Müller\n1,-2,0.5,007\n2,3.25,4,NA",
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", ",remark\n"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content, tmp_path):
    assert read(tmp_path / "TABLE.CSV", content) == EXPECTED


def test_a_workbook_with_a_title_and_notes(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the survey"])
    sheet = workbook.create_sheet("data")
    for row in (["Survey"], [], [None, "Size", "Label"], [None, 1.5, 7], [None, "2,5", "007"]):
        sheet.append(row)
    workbook.save(path := tmp_path / "table.xlsx")
    assert read(path) == ([[1.5], [2.5]], ["7", "007"])
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(InputError, match="--sheet"):
        read(path)
    assert read(path, sheet="data")[1] == ["7", "007"]


@pytest.mark.parametrize(
    ("content", "message", "option", "first_row"),
    [
        ("a;label\n1,234;x\n5,678;y\n", "line 2.*--decimal", {"decimal": "comma"}, [1.234]),
        ("a;label\n1.234;x\n5;y\n", "line 2.*--decimal", {"decimal": "comma"}, [1234]),
        ("a,kind\n1,x\n2,y\n", "a, kind.*--label-column", {"label_column": "Kind"}, [1]),
        (
            "a,note,label\n1,2.5,x\n2,3 legs,y\n",
            "line 3.*'note'.*--ignore",
            {"ignore_columns": ["note"]},
            [1],
        ),
        ("class,species,a\n1,x,2\n", "--label-column", {"label_column": "species"}, [1, 2]),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(content, message, option, first_row, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "table.csv", content)
    assert read(tmp_path / "table.csv", **option)[0][0] == pytest.approx(first_row)


@pytest.mark.parametrize(
    "content", [b"", b"a,label\n", b"a,label\n1,x,2\n", b"a,label\n1e39,x\n1,y", bytes(99)]
)
def test_a_broken_table_is_named(content, tmp_path):
    with pytest.raises(InputError, match=r"table\.csv"):
        read(tmp_path / "table.csv", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "path,label\nmy pics/0.png,1.0\nmy pics/1.png,None\n"),
        ("t.csv", "my pics/0.png,1.0\nmy pics/1.png,None\n"),
        ("t.txt", "Label\tPhoto\tWho\n1.0\tMy Pics\\0.PNG\tme\nNone\t.\\my pics\\1.png\tyou\n"),
        ("t.csv", "file;class\nC:\\Users\\x\\my pics\\0.png;1.0\n/mnt/x/my pics/1.png;None\n"),
    ],
)
def test_paths_are_found_and_labels_stay_as_typed(name, content, tmp_path):
    write_images(tmp_path, {"my pics": 2})
    expected = [str(tmp_path / "my pics" / f"{number}.png") for number in (0, 1)]
    assert read(tmp_path / name, content) == (expected, ["1.0", "None"])


def test_a_list_file_with_spaces_and_gaps_in_its_labels(tmp_path):
    paths, labels = read(tmp_path / "list.txt", "a b/1.JPEG 0\n\nc/2 x.jpg 17\n", root="/images")
    assert (paths, labels) == (["/images/a b/1.JPEG", "/images/c/2 x.jpg"], ["0", "17"])


def test_split_and_group_columns(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "a,label,Patient,split\n1,x,p,train\n2,y,p,Train\n3,x,q,test"
    )
    splits = read_source(path, Reading(group_column="patient"))
    assert splits["train"].groups.tolist() == ["p", "p"]
    assert np.array_equal(as_matrix(splits["test"].columns.values()), [[3]])


def test_rows_that_end_in_a_carriage_return_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read(tmp_path / "table.csv", CLEAN.replace("\n", "\r"))


@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3", "+AGE-", "~{<:Ky~}", "\x1b[1mx\x1b[0m"])
def test_utf_8_is_never_taken_for_something_else(name, tmp_path):
    for label in ("x", "é"):
        content = f"{name},label\n" + "1.5,a\n" * 40_000 * (name == "MZ") + f"2,{label}\n"
        (path := tmp_path / "t.csv").write_bytes(content.encode())
        assert decoding.read_text(path, None) == content


@pytest.mark.filterwarnings("ignore:.*not UTF-8")
@pytest.mark.parametrize(
    ("encoding", "names", "is_clear"),
    [
        ("cp1252", ["£5", "£10", "€20"], True),
        ("cp1252", ["maçã", "pêssego"], True),
        ("cp1250", ["Łódź", "Kraków", "żółw"], True),
        ("cp1251", ["кошка", "собака"], True),
        ("shift_jis", ["表示", "ソフト", "能力"], True),
        ("shift_jis", ["犬", "猫", "鳥"], False),
        ("gbk", ["猫", "狗", "鸟"], False),
        ("cp1254", ["köpek", "kuş", "ağaç"], False),
    ],
)
def test_an_encoding_is_right_or_asked_for(encoding, names, is_clear, tmp_path):
    rows = "".join(f"{n / 7:.2f},{name}\n" for n, name in enumerate(names * 50))
    (path := tmp_path / "t.csv").write_bytes(f"a,label\n{rows}".encode(encoding))
    if not is_clear:
        with pytest.raises(InputError, match="--encoding"):
            read(path)
    assert read(path, encoding=None if is_clear else encoding)[1] == names * 50


@pytest.mark.parametrize("separator", [",", " "])
def test_rows_that_start_with_a_name_that_has_no_heading(separator, tmp_path):
    content = '"a","label"\n"1",5,x\n"2",6,y\n"3",5,x\n'.replace(",", separator)
    assert read(tmp_path / "t.txt", content) == ([[5], [6], [5]], ["x", "y", "x"])


def test_a_flag_lists_columns_with_commas_and_knows_them_all(tmp_path):
    content = 'a,b,c,"d, e",label\n1,2,3,4,x\n'
    assert read(tmp_path / "t.csv", content, ignore_columns=["a, B", "d, e"])[0] == [[3]]
    with pytest.raises(InputError, match=r"no column named z.*--ignore-columns"):
        read(tmp_path / "t.csv", ignore_columns="a,z")


@pytest.mark.parametrize(("module", "limit"), [(decoding, "MAX_ROWS"), (samples, "MAX_CLASSES")])
def test_limits_are_stated(module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match="limit"):
        read(tmp_path / "table.csv", CLEAN)


def test_an_open_quote_does_not_swallow_the_rest(tmp_path):
    with pytest.raises(InputError, match="line 3: a quote"):
        read(tmp_path / "table.csv", 'a,label,note\n1,x,\n2,y,"blurry\n3,x,\n4,y,\n')


def test_flags_override_the_columns_that_are_found_by_name(tmp_path):
    content = "filename,split,a,group\n1.jpg,0,5,x\n2.jpg,1,6,y\n"
    options = {"ignore_columns": ["filename", "split"], "label_column": "group"}
    assert read(tmp_path / "table.csv", content, **options) == ([[5], [6]], ["x", "y"])
    assert read_source(tmp_path / "table.csv", Reading(**options))["train"].groups is None


def test_two_foreign_paths_never_become_one_file(tmp_path):
    write_images(tmp_path, {"a": 1})
    with pytest.raises(InputError, match="would both be"):
        read(tmp_path / "a" / "t.csv", "path,label\nC:\\cats\\0.png,x\nC:\\dogs\\0.png,y\n")
