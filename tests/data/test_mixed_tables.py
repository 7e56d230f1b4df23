import gzip
import io
import math
import uuid
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from rotaframe import InputError, RotaframeWarning
from rotaframe.cli.app import run
from rotaframe.data.kinds.column import Form
from rotaframe.data.readers.sources import read_held_out, read_source
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading

pytestmark = pytest.mark.filterwarnings("error::rotaframe.RotaframeWarning")

ROWS = 12
NEW_YEAR = 1704067200.0
FRAME = pd.DataFrame(
    {
        "sample_id": np.arange(ROWS) * 7,
        "Premium": [math.nan, *np.arange(1, ROWS) * 1.5],
        "doors": ["2", "4", "5more", None] * 3,
        "late": [True, False, False] * 4,
        "opened": pd.date_range("2024-01-01", periods=ROWS, freq="5D"),
        "note": [f"the card, number {n}, was swallowed" for n in range(ROWS)],
        "label": ["kept", "lapsed"] * 6,
    }
)
EXPECTED = {
    "premium": ("number", ["nan", *(str(1.5 * n) for n in range(1, ROWS))]),
    "doors": ("category", ["2", "4", "5more", ""] * 3),
    "late": ("category", ["True", "False", "False"] * 4),
    "opened": ("date", [str(NEW_YEAR + 5 * 86400 * n) for n in range(ROWS)]),
    "note": ("text", FRAME["note"].tolist()),
}


def shown(samples):
    return {n: (c.kind, list(map(str, c.values.tolist()))) for n, c in samples.columns.items()}


def labels_of(samples):
    return [samples.classes[label] for label in samples.labels]


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_source(tmp_path / name, Reading(**options))["train"]

    return read


def to_predict(source, schema, **options):
    (samples,) = read_unlabelled(source, Reading(**options), schema, 100)
    return samples


SAVERS = {
    "t.csv": lambda path: FRAME.to_csv(path),
    "t.csv.gz": lambda path: FRAME.to_csv(path, index=False, na_rep="NA"),
    "t.tsv": lambda path: FRAME.to_csv(path, sep="\t", na_rep="?", date_format="%d %b %Y"),
    "german.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.csv": lambda path: FRAME.assign(late=["Y", "N", "N"] * 4).to_csv(
        path, date_format="%m/%d/%y %I:%M %p", float_format="$%.2f"
    ),
    "t.xlsx": lambda path: FRAME.to_excel(path),
    "t.parquet": lambda path: FRAME.to_parquet(path),
    "t.json": lambda path: FRAME.to_json(path, orient="records", date_format="iso"),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_mixed_table_reads_the_same_in_every_format(name, tmp_path):
    SAVERS[name](tmp_path / name)
    samples = read_source(tmp_path / name, Reading())["train"]
    assert shown(samples) == EXPECTED
    assert (labels_of(samples), samples.left_out["sample id"]) == (
        list(FRAME.label),
        "an identifier",
    )


POLARS = pl.from_pandas(FRAME)
TYPED = POLARS.cast({"doors": pl.Categorical, "label": pl.Enum(["lapsed", "kept"])})


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        (FRAME.drop(columns="label"), FRAME["label"]),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        POLARS,
        TYPED.with_columns(pl.col("opened").dt.convert_time_zone("Asia/Tokyo")),
        (TYPED.drop("label"), TYPED["label"]),
    ],
)
def test_a_data_frame_reads_as_its_file_does(source):
    assert shown(read_source(source, Reading())["train"]) == EXPECTED


def test_lists_tensors_and_uuids():
    vectors, labels = np.arange(24.0).reshape(ROWS, 2), FRAME["label"].tolist()
    keys = pa.array([uuid.UUID(int=n).bytes for n in range(ROWS)], pa.uuid())
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(vectors)
    for frame in (
        pl.DataFrame({"v": vectors.tolist(), "label": [[each] for each in labels]}),
        pl.DataFrame({"v": vectors, "label": labels}),
        pa.table({"key": keys, "v": tensors, "label": labels}),
    ):
        samples = read_source(frame, Reading())["train"]
        assert (samples.columns["v"].values == vectors).all()
        assert labels_of(samples) == labels
    assert samples.identifiers["key"][1] == str(uuid.UUID(int=1))
    texts = read_source((POLARS["note"], POLARS["label"]), Reading())["train"]
    assert shown(texts) == {"text": EXPECTED["note"]}


def test_parquet_keeps_integer_categories_and_far_dates(tmp_path):
    far = datetime(9999, 12, 31, tzinfo=UTC)
    frame = pd.DataFrame({"shop": pd.Categorical([3, 7]), "until": [far] * 2, "label": ["a", "b"]})
    table = pa.Table.from_pandas(frame)
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert shown(read_source(tmp_path / "t.parquet", Reading())["train"]) == {
        "shop": ("category", ["3", "7"]),
        "until": ("date", [str(far.timestamp())] * 2),
    }


def test_a_class_in_json_may_look_like_a_date(read):
    lines = '{"a": 1, "label": "2023-01-01"}\n{"a": "2", "label": "2023-01-02"}\n'
    assert labels_of(read(lines, "t.jsonl")) == ["2023-01-01", "2023-01-02"]
    frame = pd.DataFrame({"a": [1, 2], "label": pd.date_range("2023-01-01", periods=2)})
    assert labels_of(read_source(frame, Reading())["train"]) == ["2023-01-01", "2023-01-02"]


def test_a_frame_that_cannot_be_read_is_named():
    for frame in (POLARS.lazy(), POLARS.cast({"sample_id": pl.Int128})):
        with pytest.raises(InputError, match="data frame"):
            read_source(frame, Reading())


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("01-Mar-70", "1970-03-01"),
        ("1 March 68", "2068-03-01"),
        ("Sept. 3rd, 2021 12:05 am", "2021-09-03T00:05"),
        ("Tue, 13 Feb 2024 09:30:15 -0330", "2024-02-13T13:00:15"),
        ("2024/2/3 21:00:00,5 UTC+1", "2024-02-03T20:00:00.5"),
        ("03.02.24", "2024-02-03"),
        ("45292.5", "2024-01-01T12:00"),
    ],
)
def test_a_date_has_one_fixed_meaning(text, moment):
    (value,) = to_predict({"a": text}, {"a": Form("date")}).columns["a"].values
    assert value == datetime.fromisoformat(f"{moment}{'' if 'T' in moment else 'T00'}Z").timestamp()


def test_times_and_durations_are_seconds_in_a_workbook_and_in_its_csv(read, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["at", "took", "day", "label"])
    workbook.active.append([time(21, 5), timedelta(hours=26), datetime(2024, 1, 1), "x"])
    workbook.active.append([time(0, 0, 30), timedelta(minutes=1), 45293, "y"])
    workbook.save(tmp_path / "t.xlsx")
    written = read(
        "at,took,day,label\n9:05 PM,26:00:00,2024-01-01,x\n0:00:30,0 days 00:01:00,45293,y"
    )
    assert (
        shown(read_source(tmp_path / "t.xlsx", Reading())["train"])
        == shown(written)
        == {
            "at": ("number", ["75900.0", "30.0"]),
            "took": ("number", ["93600.0", "60.0"]),
            "day": ("date", [str(NEW_YEAR), str(NEW_YEAR + 86400)]),
        }
    )


def test_new_data_is_read_as_the_schema_says(read, tmp_path):
    schema = read(FRAME).schema
    (path := tmp_path / "new.csv").write_text(
        "Note,late,extra,doors,opened,premium\n42,1,x,4.0,,\n"
    )
    expected = {
        "premium": ("number", ["nan"]),
        "doors": ("category", ["4"]),
        "late": ("category", ["True"]),
        "opened": ("date", ["nan"]),
        "note": ("text", ["42"]),
    }
    frame = pd.read_csv(path)
    for source in (path, frame, frame.to_dict("records")):
        assert list(shown(to_predict(source, schema)).items()) == list(expected.items())
    assert shown(read_held_out(frame.assign(label="kept"), Reading(), schema=schema)) == expected
    with pytest.raises(InputError, match="lacks columns that training used: doors"):
        to_predict(frame.drop(columns="doors"), schema)
    with pytest.raises(InputError, match="column 'premium' holds 'high'"):
        to_predict(frame.assign(premium="high"), schema)


def test_letters_are_truths_only_as_a_pair(read):
    samples = read("sex,sick,veil,label\nF,f,f,x\nM,t,n,y\n")
    assert [values for _, values in shown(samples).values()] == [
        ["F", "M"],
        ["False", "True"],
        ["f", "n"],
    ]


def test_a_model_of_embeddings_takes_numbers_by_place_and_no_gaps(tmp_path):
    schema = {"vector": Form("vector", 2)}
    (path := tmp_path / "t.csv").write_text("id,a,b,label\n7,1,2,0\n")
    assert to_predict(path, schema).columns["vector"].values.tolist() == [[1, 2]]
    path.write_text("a,b,label\n1,,0\n2,3,1\n")
    with pytest.raises(InputError, match="gap in the column 'b'"):
        to_predict(path, schema)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("Unnamed: 0.1", np.arange(ROWS) % 5, "identifier"),
        ("PassengerId", np.arange(ROWS) % 5, "identifier"),
        ("serial", np.arange(ROWS)[::-1] + 100, "row number"),
        ("ticket", [f"AB-{n}x" for n in range(ROWS)], "nearly every value"),
        ("label_text", ["stays", "leaves"] * 6, "follows from the label"),
    ],
)
def test_columns_that_would_leak_are_named_and_can_be_kept(name, values, reason, read):
    frame = FRAME[["Premium", "label"]].assign(**{name: values})
    samples = read(frame)
    assert list(samples.columns) == ["premium"]
    assert reason in str(samples.left_out)
    assert len(read(frame, keep_columns=[name]).columns) == 2


@pytest.mark.parametrize(
    ("content", "message", "option", "expected"),
    [
        ("a,label\n01/02/2024,x\n", "line 2.*--dates", {"dates": "month-first"}, NEW_YEAR + 86400),
        ("a,label\n1.5,x\n2.5,y\n<0.1,y\n", "line 4.*--cat", {"category_columns": ["a"]}, "1.5"),
        (
            "a,b,label\nu v w x,k l m n,x\nx w v u,n m l k,y\n",
            "a, b.*--text",
            {"text_column": "b"},
            "k l m n",
        ),
    ],
)
def test_doubt_names_the_flag_that_settles_it(content, message, option, expected, read):
    with pytest.raises(InputError, match=message):
        read(content)
    (column,) = read(content, **option).columns.values()
    assert column.values[0] == expected


@pytest.mark.parametrize("gap", ["", "NaN", "NA"])
def test_gaps_among_numbered_labels_are_no_class(gap, read):
    with pytest.warns(RotaframeWarning, match="without a label, on lines 3"):
        assert labels_of(read(f"a,label\n1,0.0\n2,{gap}\n3,1.0\n")) == ["0", "1"]


def test_a_class_can_be_named_na(read):
    with pytest.warns(RotaframeWarning, match="NA is taken for a class.*--missing-labels"):
        assert read("a,label\n1,EU\n2,NA\n3,AS\n").classes == ("AS", "EU", "NA")
    assert read("a,label\n1,0\n2,NA\n3,1\n", missing_labels=[""]).classes == ("0", "1", "NA")


def test_gaps_among_labels_from_python_are_no_class():
    with pytest.warns(RotaframeWarning, match="without a label: 1"):
        samples = read_source((np.eye(3), ["a", None, "b"]), Reading())["train"]
    assert (samples.classes, samples.positions.tolist()) == (("a", "b"), [0, 2])


def test_a_number_matches_its_other_spelling_unless_both_are_classes(read):
    floats = read("a,label\n1,0.0\n2,1.0\n")
    assert floats.with_classes(["1", "0"]).labels.tolist() == [1, 0]
    assert floats.with_classes(["0", "1", "1.0"]).labels.tolist() == [0, 2]
    with pytest.warns(RotaframeWarning, match="separate classes: 1 and 1.0"):
        both = read("a,label\n1,1\n2,1.0\n")
    with pytest.warns(RotaframeWarning, match="training lacks: 1.0"):
        assert len(both.with_classes(["0", "1"])) == 1


def test_a_slip_in_a_class_name_makes_no_class_unless_case_may_matter(read):
    frame = pd.DataFrame({"a": 1.5, "label": ["barn owl", "BARN OWL", "barn owl", "Barn_owl."]})
    with pytest.warns(RotaframeWarning, match="read as one class, barn owl"):
        samples = read(frame)
    assert samples.classes == ("barn owl",)
    assert samples.with_classes(["tit", "Barn Owl"]).labels.tolist() == [1] * 4
    for names in (["CO", "Co"], ["AABB", "AaBb", "aabb"]):
        with pytest.warns(RotaframeWarning, match="separate classes"):
            assert list(read(pd.DataFrame({"a": 1.5, "label": names})).classes) == names


def test_a_row_of_totals_is_no_sample(read):
    with pytest.warns(RotaframeWarning, match="line 14 is taken for a row of totals"):
        assert read("label,a\n" + "x,1\ny,2\n" * 6 + "Total,18\n").classes == ("x", "y")
    assert read("label,a\n" + "part,1\ntotal,2\n" * 6).counts.tolist() == [6, 6]


def test_numbers_as_people_write_them_and_codes_that_only_python_takes_for_numbers(read):
    samples = read('a,b,label\n"1,00,000.5",12_3,x\n($2.50),1_23,y\n−5%,12_3,y\n')
    assert shown(samples) == {
        "a": ("number", ["100000.5", "-2.5", "-0.05"]),
        "b": ("category", ["12_3", "1_23", "12_3"]),
    }


@pytest.mark.parametrize(
    "second", ["mm,kg,species", "float,float,string", "(mm),,", "c,c,d\n,,class"]
)
def test_a_row_of_units_or_types_is_no_sample(second, read):
    with pytest.warns(RotaframeWarning, match="second header"):
        samples = read(f"a,b,label\n{second}\n1,2,x\n3,4,y\n5,6,x\n")
    assert (labels_of(samples), samples.columns["a"].values.tolist()) == (
        ["x", "y", "x"],
        [1, 3, 5],
    )


def test_one_hot_labels_among_features_need_a_name(read):
    assert labels_of(read("a,class_x,class_y\n1.5,1,0\n2,0,1\n")) == ["x", "y"]
    with pytest.raises(InputError, match="--label-column"):
        read("a,x,y\n1.5,1,0\n2,0,1\n")
    assert labels_of(read("a,x,y\n1.5,1,0\n2,0,1\n", label_column="x,y")) == ["x", "y"]
    with pytest.raises(InputError, match="line 3 is marked as x and y"):
        read("text,x,y\nhello there,1,0\ngood day,1,1\n")


@pytest.mark.parametrize(
    ("name", "cells", "options", "side"),
    [
        ("Usage", ["Training", "Training", "PrivateTest"], {}, "test"),
        ("held", [0, 0, 1], {"split_column": "held"}, "val"),
        ("is_train", [True, True, False], {"split_column": "is_train"}, "test"),
    ],
)
def test_split_columns(name, cells, options, side):
    frame = pd.DataFrame({"a": [1, 2, 3], "label": list("xyx"), name: cells})
    splits = read_source(frame, Reading(**options))
    assert {key: shown(each) for key, each in splits.items()} == {
        "train": {"a": ("number", ["1.0", "2.0"])},
        side: {"a": ("number", ["3.0"])},
    }


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "t.arff",
            "% Weka\n@attribute 'a b' numeric\n@attribute c {1,2}\n@attribute kind {'x y',z}",
        ),
        ("t.dat", "@attribute a_b real [0, 2]\n@attribute c{1, 2}\n@attribute K {z}\n@outputs K"),
    ],
)
def test_arff_and_keel(name, header, read):
    samples = read(f"@relation r\n{header}\n@DATA\n1.5, 1, 'x y'\n% none\n?, 2, z\n", name)
    assert shown(samples) == {"a b": ("number", ["1.5", "nan"]), "c": ("category", ["1", "2"])}
    assert labels_of(samples) == ["x y", "z"]


def test_arff_may_have_comments_anywhere_tabs_both_quotes_and_weights(read):
    header = "@attribute n real % size\n@attribute 'it\\'s' string\n@attribute k {a,b c} % kinds\n"
    rows = ["1,'5% \"off\"',a % checked", '2\t"x,\\ny"\ta', "3 '' 'b c', {2.5}", "?,z, b c"]
    with pytest.warns(RotaframeWarning, match="weights"):
        samples = read(f"{header}@data % rows\n" + "\n".join(rows), "t.arff")
    assert shown(samples)["it's"][1] == ['5% "off"', "x,\ny", "", "z"]
    assert labels_of(samples) == ["a", "a", "b c", "b c"]


def test_a_header_and_labels_as_numpy_writes_them(read):
    np.savetxt(text := io.StringIO(), [[0, 1.5], [1, 2.5]], delimiter=",", header="label,a")
    assert labels_of(read(text.getvalue())) == ["0", "1"]


def test_a_quote_in_a_tsv_swallows_no_rows(read):
    texts = ['"so he said', "fine", 'and left"']
    samples = read("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts), "t.tsv")
    assert samples.columns["text"].values.tolist() == texts


def test_neither_a_title_nor_a_sample_is_taken_for_the_header(read):
    assert list(read("Class,survey,,\n\na,b,c,label\n1,2,3,x\n").columns) == ["a", "b", "c"]
    with pytest.raises(InputError, match="seem to be size, shop, kind"):
        read("size,shop,kind\n1,Target,x\n2,Lidl,y\n3,Aldi,y\n")


def test_one_column_of_texts_and_an_empty_row_in_it(tmp_path):
    pd.DataFrame({"text": ["a; b", None, "c; d"]}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(RotaframeWarning, match="no prediction, on lines 3"):
        samples = to_predict(tmp_path / "t.csv", {"text": Form("text")})
    assert shown(samples) == {"text": ("text", ["a; b", "c; d"])}
    assert samples.positions.tolist() == [0, 2]


def test_a_compressed_table_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("rotaframe.data.readers.decoding.most_unpacked_bytes", lambda _: 100)
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,label\n" + b"1,x\n" * 99))
    with pytest.raises(InputError, match="limit of 100 bytes"):
        read_source(path, Reading())


def test_inspect_says_how_each_column_was_read(tmp_path, capsys):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    assert run(["inspect", str(tmp_path / "t.csv"), "--missing-labels", ""]) == 0
    printed = capsys.readouterr().out
    assert "number: premium (1 missing)" in printed
    assert "left out: sample id (an identifier)" in printed


def test_texts_come_from_lists_folders_and_tables_of_files(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(f"about {name}\n")
    files = [str(tmp_path / name / "1.txt") for name in "ab"]
    table = pd.DataFrame({"text": files, "label": ["a", "b"]})
    for source in (tmp_path, table, (["about a", "about b"], ["a", "b"])):
        samples = read_source(source, Reading())["train"]
        assert shown(samples) == {"text": ("text", ["about a", "about b"])}
    assert list(read_source(tmp_path, Reading())["train"].names()) == files


def test_a_string_never_opens_a_file_for_a_model_of_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mail").mkdir()
    (tmp_path / "mail" / "1.txt").write_text("from a file")
    schema, strings = {"body": Form("text", notation="cells")}, ["and/or", "mail/1.txt", "mail/"]
    for inputs in (strings, iter(strings), pd.Series(strings), [{"body": s} for s in strings]):
        assert shown(to_predict(inputs, schema)) == {"body": ("text", strings)}
    assert list(to_predict(Path("mail"), schema).names()) == ["mail/1.txt"]
    for path in (*strings[1:], "mail"):
        with pytest.raises(InputError, match=r"Path\('mail.*\['mail"):
            to_predict(path, schema)
    for text in (".", "long " * 999 + "and/or", "a\0b."):
        assert to_predict(text, schema).columns["body"].values == [text]
    with pytest.warns(RotaframeWarning, match="as a text"):
        assert to_predict("tickets.csv", schema).columns["body"].values == ["tickets.csv"]


@pytest.mark.parametrize(
    ("values", "is_input"),
    [
        (np.random.default_rng(0).permutation(1000)[:700], False),
        (np.random.default_rng(0).choice(10**6, 700, replace=False), True),
        (np.arange(0, 1400, 2), True),
    ],
    ids=["row numbers after a split", "prices", "an even grid"],
)
def test_distinct_whole_numbers_are_row_numbers_only_if_they_crowd_a_range(values, is_input, read):
    frame = pd.DataFrame({"n": values, "x": np.arange(700) % 7, "label": np.arange(700) % 2})
    assert ("n" in read(frame).columns) == is_input
