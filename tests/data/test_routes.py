"""Training decides how a column is read. No value depends on its batch, or on how it is given."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from rotaframe import InputError, train
from rotaframe.data.kinds.column import Form
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.data.readers.frames import read_frame, read_frame_as
from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading

PIXELS = Preprocessing(8, (0.5,), (0.2,), "bicubic", None)


def saved_schema(source, **options):
    """As a model stores it."""
    schema = read_source(source, Reading(**options))["train"].schema
    return {name: Form(*form) for name, form in json.loads(json.dumps(schema)).items()}


def pixels(inputs, schema):
    return np.vstack([PIXELS(each) for each in read_unlabelled(inputs, Reading(), schema, 8)])


def values(inputs, schema, **options):
    parts = read_unlabelled(inputs, Reading(**options), schema, 8)
    return np.vstack([np.column_stack([c.values for c in each.columns.values()]) for each in parts])


def sales(generator, marks, order, count=40):
    """Cells as a country writes them, which another would read otherwise, and their values."""
    amounts, rates = generator.integers(500, 9000, count), generator.integers(0, 8, count) / 2
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(0, 700, count), "D")
    local = str.maketrans(",.", marks)
    cells = {
        "amount": [f"{each:,}".translate(local) for each in amounts],
        "rate": [f"{each:g}".translate(local) for each in rates],
        "day": days.strftime(order),
    }
    return pd.DataFrame(cells), np.column_stack([amounts, rates, [d.timestamp() for d in days]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("marks", "order"), [(",.", "%m/%d/%y"), (".,", "%d/%m/%Y")])
def test_a_row_has_its_values_in_any_batch_and_by_any_route(marks, order, seed, tmp_path):
    generator = np.random.default_rng(seed)
    frame, expected = sales(generator, marks, order)
    frame.assign(label=["a", "b"] * 20).to_csv(path := tmp_path / "t.csv", sep=";", index=False)
    schema = saved_schema(path)
    for size in (1, 1, 1, 2, 9):
        part = frame.iloc[rows := generator.permutation(len(frame))[:size]]
        part.to_csv(path, sep=generator.choice([",", ";", "\t"]), index=False)
        records = part.to_dict("records")
        for inputs in (path, part, pl.from_pandas(part), records, iter(records)):
            assert (values(inputs, schema) == expected[rows]).all()
        assert (values(part.iloc[0], schema) == expected[rows[0]]).all()


def test_a_batch_that_contradicts_training_is_refused_only_where_it_matters():
    schema = {"a": Form("number", notation="comma"), "b": Form("date", notation="day-first")}
    assert values([{"a": 1.234}, {"a": "1.234"}, {"a": None, "b": ""}], schema)[:2, 0].tolist() == [
        1.234,
        1234,
    ]
    assert values([{"a": "0.5", "b": "1/31/1970"}], schema).tolist() == [[0.5, 30 * 86400]]
    foreign = pd.DataFrame({"a": ["0.5", "1.234"], "b": ["1/31/1970", "1/2/1970"]})
    with pytest.raises(InputError, match="--decimal"):
        values(foreign, schema)
    with pytest.raises(InputError, match="--dates"):
        values(foreign, schema, decimal="point")
    assert values(foreign, schema, decimal="point", dates="month-first")[1].tolist() == [
        1.234,
        86400,
    ]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_frame_without_labels_is_read_again_by_its_schema(convert):
    frame, expected = sales(np.random.default_rng(0), ".,", "%d/%m/%Y")
    schema = read_frame(convert(frame.assign(id=range(40)))).schema
    columns = read_frame_as(convert(frame.iloc[:1, ::-1]), schema).columns
    assert [column.values[0] for column in columns.values()] == expected[0].tolist()


def test_codes_and_categories_of_thousands_of_values_are_inputs():
    codes = np.random.default_rng(0).integers(3000, size=9000)
    frame = {"role": codes * 7, "manager_id": codes, "shop": [f"s{code}" for code in codes]}
    samples = read_frame(pd.DataFrame(frame), (codes % 2 == 0) | (np.arange(9000) % 5 == 0))
    assert [len(set(each.values)) for each in samples.columns.values()] == [len(set(codes))] * 3


def test_a_row_is_named_by_its_own_index_below_an_empty_one(tmp_path):
    (path := tmp_path / "t.csv").write_text("Title,,\n,,\na,b,label\n,,\n1,2,x\n\n3,5,y\n,,\n")
    samples = read_source(path, Reading())["train"]
    with pytest.warns(UserWarning, match="no prediction, on lines 4"):
        (new,) = read_unlabelled(path, Reading(), samples.schema, 8)
    assert samples.positions.tolist() == new.positions.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("white", [1, 255, 65535])
def test_an_array_of_pixels_is_scaled_as_in_training(white, seed):
    generator = np.random.default_rng(seed)
    brightness = generator.permutation([0.002, 0.003, 0.3, 0.9, 1, 1])
    images = generator.uniform(size=(6, 8, 8)) * brightness[:, None, None] * white
    expected = np.rint(images.astype(np.float32) * (255 / white))
    for training in (images, list(images)):
        schema = saved_schema((training, [0, 1] * 3))
        for rows in ([brightness.argmin()], *(generator.permutation(6)[:n] for n in (3, 4))):
            for inputs in (images[rows], list(images[rows]), iter(images[rows])):
                assert (pixels(inputs, schema)[:, 0] == expected[rows]).all()


def test_a_large_jpeg_is_the_same_by_its_path_and_by_its_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg")
    with Image.open(path) as image:
        first, *others = pixels([path, image, np.asarray(image)], {"image": Form("image")})
    assert (first == others).all()


def assert_one_answer(run, items, routes):
    """In seeded batches by each route, an item gets the answer that it gets among them all."""
    generator, whole = np.random.default_rng(0), run.predict(routes[0](items), quiet=True)
    for route in routes:
        for size in (1, 3):
            rows = generator.permutation(len(items))[:size]
            answers = run.predict(route([items[row] for row in rows]), quiet=True)
            for row, answer in zip(rows, answers, strict=True):
                assert (answer.label, answer.status) == (whole[row].label, whole[row].status)
                assert answer.probability == pytest.approx(whole[row].probability, abs=1e-3)


def table_routes(folder):
    def saved(name, write):
        return lambda rows: write(pd.DataFrame(rows), folder / name) or folder / name

    return [
        *(list, iter, pd.DataFrame, pl.DataFrame),
        lambda rows: [each for _, each in pd.DataFrame(rows).iloc[:, ::-1].iterrows()],
        saved("new.csv", lambda frame, path: frame.to_csv(path, sep=";")),
        saved("new.xlsx", lambda frame, path: frame.to_excel(path, index=False)),
        saved("new.parquet", pd.DataFrame.to_parquet),
        saved("new.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
    ]


def test_a_row_has_one_answer(tmp_path, no_report):
    generator = np.random.default_rng(0)
    frame, numbers = sales(generator, ".,", "%d/%m/%Y")
    frame["shop"] = generator.choice(["7", "007", "north", None], len(frame))
    labels = np.where(numbers[:, 0] + generator.normal(0, 2000, len(frame)) > 5000, "big", "small")
    run = train(frame.assign(label=labels), tmp_path / "run", quiet=True)
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert_one_answer(run, rows, table_routes(tmp_path))


def test_a_text_has_one_answer(tiny_bert, tmp_path, no_report):
    generator, words = np.random.default_rng(0), ["card", "lost", "loan", "rate", "12", "café,"]
    texts = [" ".join(generator.choice(words, 1 + n)) for n in range(16)]
    run = train((texts, ["a", "b"] * 8), tmp_path / "run", backbone=str(tiny_bert), quiet=True)

    def files(rows):
        paths = [tmp_path / f"{n}.txt" for n in range(len(rows))]
        for path, row in zip(paths, rows, strict=True):
            path.write_text(f"{row['text']}\n", encoding="utf-16")
        return paths

    routes = [*table_routes(tmp_path), files, lambda rows: [row["text"] for row in rows]]
    assert_one_answer(run, [{"text": text} for text in texts], routes)


def test_an_image_has_one_answer(photo_run, photos):
    def opened(paths):
        return [Image.open(io.BytesIO(path.read_bytes())) for path in paths]

    routes = [
        *(list, iter, opened),
        lambda paths: np.stack(opened(paths)),
        lambda paths: [np.moveaxis(np.asarray(each), -1, 0) / 255 for each in opened(paths)],
        lambda paths: pd.DataFrame({"path": map(str, paths)}),
    ]
    assert_one_answer(photo_run, sorted(photos.glob("test/*/*.png")), routes)
