"""Further layouts that public data sets have. Any warning that is not expected is an error."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from rotaframe import InputError, RotaframeWarning
from rotaframe.data.inspection import inspect_data
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.readers.sources import read_source
from rotaframe.data.readers.unlabelled import read_unlabelled
from rotaframe.data.reading import Reading

pytestmark = pytest.mark.filterwarnings("error::rotaframe.RotaframeWarning")

LABELS = ["owl", "tit", "owl"] * 4
COUNTS = {"owl": 8, "tit": 4}
TEXTS = [f"one {label} was seen at post {n} today" for n, label in enumerate(LABELS)]
PAIRS = list(zip(TEXTS, LABELS, strict=True))
RECORDS = [{"text": text, "label": label} for text, label in PAIRS]


def read(source, **options):
    return read_source(source, Reading(**options))


def labels_of(samples):
    return [samples.classes[n] for n in samples.labels]


def counts(source, **options):
    return {side: Counter(labels_of(each)) for side, each in read(source, **options).items()}


def write_files(root, pattern):
    """A file for each sample, at a path that may use its `n`, `label` and `half`."""
    names = [pattern.format(n=n, label=label, half=n % 2) for n, label in enumerate(LABELS)]
    for name, text in zip(names, TEXTS, strict=True):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(path) if name.endswith(".png") else path.write_text(text)
    return names


def lines(pattern):
    return "".join(pattern.format(text, label) + "\n" for text, label in PAIRS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", lines("{1}\t{0}")),
        ("train.txt", lines("{0};{1}")),
        ("messages", lines("{1}\t{0}")),
        ("a.txt", lines("__label__{1} {0}")),
        ("a.json", json.dumps(PAIRS)),
        ("a.json", json.dumps({"version": 2, "train": RECORDS})),
        ("a.json", pd.DataFrame(RECORDS).to_json()),
        ("a.jsonl", lines('{{"text": "{0}", "labels": ["{1}"]}}')),
    ],
    ids=lambda value: value[:12],
)
def test_texts_are_the_same_in_any_format_and_without_a_header(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    samples = read(tmp_path / name)["train"]
    assert (texts_of(samples), labels_of(samples)) == (TEXTS, LABELS)


@pytest.mark.parametrize("separator", [",", "   "])
def test_numbers_without_a_header_end_in_their_class(separator, tmp_path):
    rows = [separator.join([f"{n}.5", "7", f"{label} "]) for n, label in enumerate(LABELS)]
    (tmp_path / "a.data").write_text("\n".join(rows))
    samples = read(tmp_path / "a.data")["train"]
    assert (labels_of(samples), samples.columns["column 1"].values[3]) == (LABELS, 3.5)


def test_a_header_that_is_also_a_value_stays_a_header(tmp_path):
    frame = pd.DataFrame({"y": ["y", "n"] * 6, "text": TEXTS, "bird": LABELS})
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="seem to be y, text, bird"):
        read(tmp_path / "a.csv")


def test_a_list_for_each_split(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"train": PAIRS, "test": PAIRS[:1], "oos": PAIRS}))
    with pytest.warns(RotaframeWarning, match="not named after a split: oos"):
        assert counts(tmp_path / "a.json") == {"train": COUNTS, "test": {"owl": 1}}


def test_shards_are_joined_and_hugging_face_names_its_classes(tmp_path):
    feature = {"_type": "ClassLabel", "names": ["tit", "owl"]}
    notes = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    whole = pa.table({"text": TEXTS, "label": [int(x == "owl") for x in LABELS]}, metadata=notes)
    hidden = pa.table({"text": TEXTS, "label": [-1] * 12}, metadata=notes)
    (tmp_path / "data").mkdir()
    shards = {"train-0-of-2": whole[:5], "train-1-of-2": whole[5:], "test-0-of-1": hidden}
    for name, table in shards.items():
        parquet.write_table(table, tmp_path / f"data/{name}.parquet")
    with pytest.warns(RotaframeWarning, match="test.parquet has no labels"):
        (samples,) = read(tmp_path).values()
    assert (texts_of(samples), labels_of(samples)) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    "pattern",
    [
        "seg_SIDE/seg_SIDE/{label}/{n}.png",
        "SIDEing_set/{label}/{n}.png",
        "chest/SIDE/{label}/{n}.png",
        "SIDE/images/{label}/{n}.png",
        "news-bydate-SIDE/{label}/{n}",
    ],
)
def test_splits_may_be_wrapped_and_loosely_named(pattern, tmp_path):
    for side in ("train", "test"):
        write_files(tmp_path, pattern.replace("SIDE", side))
    assert counts(tmp_path) == {"train": COUNTS, "test": COUNTS}


def test_classes_may_be_named_like_splits(tmp_path):
    write_files(tmp_path, "freight train/{n}.png")
    write_files(tmp_path, "toy train/{n}.png")
    assert counts(tmp_path) == {"train": {"freight train": 12, "toy train": 12}}
    write_files(tmp_path, "test tube/{n}.png")
    with pytest.raises(InputError, match="--label-file none"):
        read(tmp_path)
    assert len(counts(tmp_path, label_file="none")["train"]) == 3


def test_an_object_of_labels_by_image_outranks_the_folders(tmp_path):
    names = write_files(tmp_path, "camera{half}/{n}.png")
    (tmp_path / "labels.json").write_text(json.dumps(dict(zip(names, LABELS, strict=True))))
    with pytest.warns(RotaframeWarning, match="not from the folders camera0"):
        assert counts(tmp_path) == {"train": COUNTS}


def test_a_list_may_have_bare_ids_or_labels_of_several_words(tmp_path):
    write_files(tmp_path, "images/{n:03}.png")
    (tmp_path / "train.txt").write_text("".join(f"{n:03} {x}\n" for n, x in enumerate(LABELS)))
    assert counts(tmp_path) == {"train": COUNTS}
    (tmp_path / "train.txt").write_text("images/000.png barn owl\nimages/001.png tit\n")
    assert counts(tmp_path / "train.txt") == {"train": {"barn owl": 1, "tit": 1}}


@pytest.mark.parametrize("name", ["camera0/0.json", "Annotations/0.xml", "imagelabels.mat"])
def test_labels_in_a_form_that_is_not_read_are_not_passed_over_in_silence(name, tmp_path):
    write_files(tmp_path, "camera{half}/{n}.png")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("owl")
    is_sidecar = name.startswith("camera")
    notices = (
        partial(pytest.warns, RotaframeWarning)
        if is_sidecar
        else partial(pytest.raises, InputError)
    )
    with notices(match=f"{name} may hold labels"):
        read(tmp_path)
    assert read(tmp_path, label_file="none")["train"].classes == ("camera0", "camera1")


def test_a_mere_list_of_the_classes_is_no_cause_for_a_warning(tmp_path):
    write_files(tmp_path, "{label}/{n}.png")
    (tmp_path / "labels.txt").write_text("0 owl\n1 tit\n")
    assert counts(tmp_path) == {"train": COUNTS}


@pytest.mark.parametrize("column", ["file", "id"])
def test_a_table_may_name_files_of_text(column, tmp_path):
    names = write_files(tmp_path, "batch{half}/{n}.txt")
    frame = pd.DataFrame({"file": names, "id": range(12), "label": LABELS})
    frame[[column, "label"]].to_csv(tmp_path / "labels.csv", index=False)
    with pytest.warns(RotaframeWarning, match="not from the folders"):
        samples = read(tmp_path)["train"]
    assert (texts_of(samples), labels_of(samples)) == (TEXTS, LABELS)
    assert counts(tmp_path, label_file="labels.csv") == {"train": COUNTS}
    with pytest.raises(InputError, match="Cannot read a7"):
        list(read_unlabelled([{column: "a7"}], Reading(), samples.schema, 8))


def test_several_texts_become_the_lines_of_one():
    frame = pd.DataFrame({"subject": TEXTS[::-1], "body": TEXTS, "label": LABELS})
    with pytest.raises(InputError, match="several with commas"):
        read(frame.rename(columns={"subject": "reply"}))
    samples = read(frame)["train"]
    (new,) = read_unlabelled(frame.iloc[:, ::-1], Reading(), samples.schema, 8)
    assert texts_of(new)[0] == texts_of(samples)[0] == f"{TEXTS[-1]}\n{TEXTS[0]}"


@pytest.mark.parametrize("write", [str, lambda row: " ".join(map(str, row))])
def test_a_cell_of_many_numbers_is_a_vector_and_not_a_text(write):
    vectors = np.random.default_rng(0).normal(size=(12, 9))
    frame = pd.DataFrame({"embedding": map(write, vectors.tolist()), "label": LABELS})
    assert (read(frame)["train"].columns["embedding"].values == vectors).all()


def test_several_labels_for_one_sample_are_noticed():
    with pytest.raises(InputError, match="row 0 has the labels owl, tit"):
        read(pd.DataFrame({"text": TEXTS, "label": [["owl", "tit"]] * 12}))
    with pytest.warns(RotaframeWarning, match="seem to list several classes"):
        read(pd.DataFrame({"text": TEXTS, "label": [*LABELS[1:], "owl|tit"]}))


def test_images_that_are_all_missing_are_listed(tmp_path):
    (tmp_path / "a.csv").write_text("path,label\na.png,owl\nb.png,tit\n")
    assert len(inspect_data(tmp_path / "a.csv", Reading())["unreadable"]) == 2


def task(label, **data):
    """As a labelling tool exports it, with what a model suggested."""
    chosen = [[{"result": [{"value": {"choices": [name]}}]}] for name in (label, "crow")]
    return {"data": data, "annotations": chosen[0], "predictions": chosen[1], "inner_id": None}


@pytest.mark.parametrize(
    "labelled",
    [
        lambda n, x: task(x, image=f"/data/upload/1/0badc0de-{n:03}.png"),
        lambda n, x: {"filepath": f"data/{n:03}.png", "ground_truth": {"label": x}},
        lambda n, x: {"image": f"{n:03}.png", "annotations": [{"label": x, "x": 1}] * 2},
        lambda n, x: {"image": f"{n:03}.png", "category": {"id": 4, "name": x}},
    ],
)
def test_labels_nested_in_records(labelled, tmp_path):
    write_files(tmp_path, "data/{n:03}.png")
    (tmp_path / "export.json").write_text(
        json.dumps([labelled(*each) for each in enumerate(LABELS)])
    )
    assert labels_of(read(tmp_path)["train"]) == LABELS


def test_nested_texts_and_a_sample_whose_annotators_disagree(tmp_path):
    tasks = [task(label, text=text) for text, label in PAIRS]
    tasks[0]["annotations"] += tasks[1]["annotations"]
    (tmp_path / "a.json").write_text(json.dumps(tasks))
    with pytest.warns(RotaframeWarning, match="several classes|without a label"):
        samples = read(tmp_path / "a.json")["train"]
    assert (texts_of(samples), labels_of(samples)) == (TEXTS[1:], LABELS[1:])


def test_labels_by_stem_beside_a_list_of_classes_are_read_or_stop_the_run(tmp_path):
    write_files(tmp_path, "data/{n:03}.png")
    labels = {f"{n:03}": int(label == "tit") for n, label in enumerate(LABELS)}
    (path := tmp_path / "labels.json").write_text(
        json.dumps({"classes": ["owl", "tit"], "labels": labels})
    )
    assert counts(tmp_path) == {"train": COUNTS}
    path.write_text(json.dumps({"data": {"birds": [labels]}}))
    with pytest.raises(InputError, match=r"labels\.json"):
        read(tmp_path)


def test_a_suffix_names_the_split_whose_labels_end_in_a_full_stop(tmp_path):
    for suffix, end in (("data", ""), ("test", ".")):
        rows = [f"{n % 5}, {label}{end}" for n, label in enumerate(LABELS)]
        (tmp_path / f"birds.{suffix}").write_text("\n".join(["age,label", *rows]))
    assert counts(tmp_path) == {"train": COUNTS, "test": COUNTS}


def test_a_test_table_may_lack_the_chosen_label_column(tmp_path):
    frame = pd.DataFrame({"age": [1, 2, 3] * 4, "bird": LABELS})
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame[["age"]].to_csv(tmp_path / "test.csv", index=False)
    with pytest.warns(RotaframeWarning, match="test.csv has no labels"):
        assert counts(tmp_path, label_column="bird") == {"train": COUNTS}


def test_a_class_number_matches_its_padded_folder(tmp_path):
    write_files(tmp_path, "train/0000{half}/{n}.png")
    paths = write_files(tmp_path, "test/{n}.png")
    pd.DataFrame({"path": paths, "ClassId": [0, 1] * 6}).to_csv(tmp_path / "test.csv", index=False)
    halves = {"00000": 6, "00001": 6}
    assert counts(tmp_path) == {"train": halves, "test": halves}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("Unlabeled/{n}.png", "in no class"), ("raven/{n}.cr2", "other than images")],
)
def test_what_is_no_class_or_no_image_is_named(pattern, message, tmp_path):
    write_files(tmp_path, "{label}/{n}.png")
    write_files(tmp_path, pattern)
    with pytest.warns(RotaframeWarning, match=f"left out 12 .*{message}"):
        assert counts(tmp_path) == {"train": COUNTS}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"+1 1:0.5 3:-1e-3 \n-1 2:4\n-1 1:1\n", "LIBSVM"),
        (b"<!DOCTYPE html>\n<html>", "HTML"),
        (b"SQLite format 3\0" + bytes(200), "sqlite"),
    ],
)
def test_a_format_that_is_not_read_is_named(content, cause, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.txt")
