import io
import json
import shutil
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from formats import write_idx
from PIL import Image
from support import write_images

from rotaframe import InputError, RotaframeWarning
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable

pytestmark = pytest.mark.filterwarnings("error::rotaframe.RotaframeWarning")

LABELS = ["owl", "owl", "owl", "tit"]
COUNTS = {"owl": 3, "tit": 1}


def counts(source, **options):
    """Of the images that are really there."""
    splits = read_source(source, Reading(**options))
    readable = {side: keep_readable(samples) for side, samples in splits.items()}
    return {side: Counter(s.classes[n] for n in s.labels) for side, s in readable.items()}


def write_table(path, /, **columns):
    path.parent.mkdir(exist_ok=True, parents=True)
    frame = pd.DataFrame(columns)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


def names(pattern):
    return [pattern.format(n) for n in range(4)]


def test_a_label_file_in_each_split(tmp_path):
    write_images(tmp_path, {"train": 4, "test": 4})
    with pytest.raises(InputError, match=r"test, train seem to be splits.*--label-file"):
        read_source(tmp_path, Reading())
    write_table(tmp_path / "train/metadata.jsonl", file_name=names("{}.png"), label=LABELS)
    with pytest.warns(RotaframeWarning, match="left out 4 images with no label"):
        assert counts(tmp_path) == {"train": COUNTS}
    write_table(tmp_path / "test/metadata.csv", file_name=names("{}.png"), label=LABELS)
    assert counts(tmp_path) == {"train": COUNTS, "test": COUNTS}


@pytest.mark.parametrize("line", ["{}.png\t{}\t0\t0\t15\t15", "{}.png {}", "images/{}.png,{}"])
def test_one_split_with_its_labels_in_a_side_file(line, tmp_path):
    write_images(tmp_path, {"train/owl": 3, "train/tit": 1, "val/images": 4})
    lines = [line.format(*pair) for pair in enumerate(LABELS)]
    (tmp_path / "val/annotations.txt").write_text("\n".join(lines))
    assert counts(tmp_path) == {"train": COUNTS, "val": COUNTS}


def test_coco_labels_cut_across_the_folders_of_cameras(tmp_path):
    write_images(tmp_path, {"north": 2, "south": 2})
    files = ["north/0.png", "north/1.png", "south/0.png", "south/1.png"]
    coco = {
        "images": [{"id": n, "file_name": name, "width": 16} for n, name in enumerate(files)],
        "categories": [{"id": 5, "name": "owl"}, {"id": 6, "name": "tit"}],
        "annotations": [{"image_id": n, "category_id": 5 + (n == 3)} for n in (0, 0, 1, 2, 3)],
    }
    (path := tmp_path / "survey.json").write_text(json.dumps(coco))
    assert counts(path) == counts(tmp_path, label_file=path) == {"train": COUNTS}
    with pytest.warns(RotaframeWarning, match="not from the folders north, south"):
        assert counts(tmp_path) == {"train": COUNTS}
    assert counts(tmp_path, label_file="none") == {"train": {"north": 2, "south": 2}}
    del coco["categories"]
    path.write_text(json.dumps(coco))
    assert counts(path) == {"train": {"5": 3, "6": 1}}


def test_class_folders_stand_and_a_file_that_is_passed_over_is_named(tmp_path):
    write_images(tmp_path, COUNTS)
    files = ["owl/0.png", "owl/1.png", "owl/2.png", "tit/0.png"]
    write_table(tmp_path / "list.csv", path=files, label=LABELS)
    write_table(tmp_path / "out.csv", path=files, label=LABELS[::-1], probability=1)
    (tmp_path / "classes.txt").write_text("owl\ntit\n")
    assert counts(tmp_path) == {"train": COUNTS}
    for columns, message in [
        ({"label": [0, 0, 0, 1]}, "gives other labels.*--label-file"),
        ({"photographer": list("abab")}, "gives other labels"),
        ({"who": LABELS, "where": LABELS}, "is not used.*--label-column"),
    ]:
        write_table(tmp_path / "list.csv", path=files, **columns)
        with pytest.warns(RotaframeWarning, match=message):
            assert counts(tmp_path) == {"train": COUNTS}


@pytest.mark.filterwarnings("ignore:.*not from the folders")
@pytest.mark.parametrize("place", ["csv/all.csv", "v2/data/birds.csv", "v2/data/north/seen.csv"])
def test_a_label_file_is_found_at_any_depth_except_in_a_run(place, tmp_path):
    write_images(tmp_path, {"v2/data/north": 2, "v2/data/south": 2})
    files = ["north/0.png", "north/1.png", "south/0.png", "south/1.png"]
    write_table(tmp_path / place, path=files, label=LABELS)
    write_table(tmp_path / "run/suspects.csv", path=files, label=LABELS[::-1])
    (tmp_path / "run/run.json").write_text("{}")
    assert counts(tmp_path) == {"train": COUNTS}


def test_the_label_files_of_several_sites_are_joined(tmp_path):
    write_images(tmp_path, {"north/img": 4, "south/img": 4})
    for site in ("north", "south"):
        write_table(tmp_path / site / "seen.csv", file=names("{}.png"), species=LABELS)
    with pytest.warns(RotaframeWarning, match="not from the folders north, south"):
        assert counts(tmp_path) == {"train": {"owl": 6, "tit": 2}}


def test_a_table_of_other_images_does_not_displace_class_folders(tmp_path):
    write_images(tmp_path, {"Train/owl": 3, "Train/tit": 1, "Test": 4, "Meta": 4})
    write_table(tmp_path / "Test.csv", Width=16, ClassId=LABELS, Path=names("Test/{}.png"))
    write_table(tmp_path / "Meta.csv", ClassId=LABELS[::-1], Path=names("Meta/{}.png"))
    with pytest.warns(RotaframeWarning) as heard:
        assert counts(tmp_path) == {"train": COUNTS, "test": COUNTS}
    assert any("Meta.csv gives other images" in str(each.message) for each in heard)


@pytest.mark.parametrize("form", ["{}.png", "{}", "{}.png {}", "json"])
def test_files_named_after_splits_divide_class_folders(form, tmp_path):
    write_images(tmp_path, {"images/owl": 4, "images/tit": 2})
    listed = {"train": {"owl": [0, 1, 2], "tit": [0]}, "test": {"owl": [3], "tit": [1]}}
    for side, numbers in listed.items():
        paths = {name: [f"{name}/{n}" for n in each] for name, each in numbers.items()}
        lines = [form.format(path, name) for name, each in paths.items() for path in each]
        suffix, text = ("json", json.dumps(paths)) if form == "json" else ("txt", "\n".join(lines))
        (tmp_path / f"{side}.{suffix}").write_text(text)
    assert counts(tmp_path) == {"train": COUNTS, "test": {"owl": 1, "tit": 1}}
    assert counts(tmp_path, label_file="none") == {"train": {"owl": 4, "tit": 2}}


def test_lists_that_put_an_image_on_two_sides_divide_nothing(tmp_path):
    write_images(tmp_path, COUNTS)
    for side in ("train", "test"):
        (tmp_path / f"{side}.txt").write_text("owl/0.png\ntit/0.png\n")
    with pytest.warns(RotaframeWarning, match="names images is not used"):
        assert counts(tmp_path) == {"train": COUNTS}


def test_ids_that_lost_their_zeros(tmp_path):
    for number in range(4):
        Image.new("L", (4, 4)).save(tmp_path / f"{number:04}.png")
    table = write_table(tmp_path / "t.csv", id=range(4), label=LABELS)
    assert list(read_source(table, Reading())["train"].names()) == names(f"{tmp_path}/{{:04}}.png")


def test_columns_that_seem_to_hold_images_or_splits_are_named(tmp_path):
    table, rest = tmp_path / "t.csv", {"age": [1, 5, 2, 7], "label": LABELS}
    with pytest.warns(RotaframeWarning, match="'scan' seems to name images"):
        read_source(write_table(table, scan=names("{}.dcm"), **rest), Reading())
    for column in [
        {"subset": ["train", "test", "extra", "train"]},
        {"partition": [0, 0, 1, 2]},
        {"is_valid": [0, 0, 1, 0]},
    ]:
        with pytest.raises(InputError, match="--keep-columns"):
            read_source(write_table(table, **column, **rest), Reading())
        assert len(read_source(table, Reading(keep_columns=[*column]))["train"].columns) == 2
    write_table(table, use=["Test set", "train_set", "train_set", "train_set"], **rest)
    assert counts(table) == {"train": {"owl": 2, "tit": 1}, "test": {"owl": 1}}


def test_tables_beside_a_chart_or_saved_as_text(tmp_path):
    write_table(tmp_path / "a/train.csv", age=[1, 5, 2, 7], label=LABELS)
    write_images(tmp_path, {"a/figures": 1})
    assert counts(tmp_path / "a") == {"train": COUNTS}
    (tmp_path / "b").mkdir()
    for name in ("birds.train", "valid.txt"):
        lines = [f"__label__{label} seen on day {n}" for n, label in enumerate(LABELS)]
        (tmp_path / "b" / name).write_text("\n".join(lines))
    assert counts(tmp_path / "b") == {"train": COUNTS, "val": COUNTS}


def test_rival_label_files_need_a_choice(tmp_path):
    write_images(tmp_path, {"images": 4})
    write_table(tmp_path / "a.csv", id=range(4), label=LABELS)
    write_table(tmp_path / "b.csv", id=range(4), label=list("wxyz"))
    with pytest.raises(InputError, match=r"a\.csv.*b\.csv.*--label-file"):
        counts(tmp_path)
    assert counts(tmp_path, label_file="a.csv") == {"train": COUNTS}


def test_bare_ids_are_found_at_any_depth_and_never_passed_over_in_silence(tmp_path):
    write_images(tmp_path, {"train/batch": 4, "test": 4})
    table = write_table(tmp_path / "trainLabels.csv", id=range(4), breed=LABELS)
    assert list(read_source(table, Reading())["train"].names()) == names(
        f"{tmp_path}/train/batch/{{}}.png"
    )
    table = write_table(tmp_path / "t.csv", id=range(4), age=[5, 6, 7, 9], label=LABELS)
    assert counts(table, root=tmp_path / "train") == {"train": COUNTS}
    with pytest.warns(RotaframeWarning, match="'id' names images.*--path-column"):
        assert list(read_source(table, Reading())["train"].columns) == ["age"]
    with pytest.raises(InputError, match=r"could be .*--root"):
        counts(table, root=tmp_path)
    with pytest.raises(InputError, match=r"No column of .* names images"):
        counts(table, root=tmp_path / "elsewhere")


def test_one_hot_labels_and_a_validation_mark(tmp_path):
    write_images(tmp_path, {"input": 4})
    table = write_table(
        tmp_path / "t.csv", image=range(4), owl=[1.0, 1, 1, 0], tit=[0, 0, 0, 1], unk=0
    )
    assert counts(table) == {"train": COUNTS}
    write_table(
        table, path=names("input/{}.png"), label=LABELS, is_valid=[True, False, False, False]
    )
    assert counts(table) == {"train": {"owl": 2, "tit": 1}, "val": {"owl": 1}}


def test_columns_beside_images_are_used_only_if_kept(tmp_path):
    write_images(tmp_path, {"a": 4})
    table = write_table(
        tmp_path / "t.csv", file=names("a/{}.png"), x=2, age=[1, 5, 2, 7], label=LABELS
    )
    samples = read_source(table, Reading())["train"]
    assert (list(samples.columns), list(samples.left_out)) == (["image"], ["x", "age"])
    assert list(read_source(table, Reading(keep_columns=["age"]))["train"].columns) == [
        "image",
        "age",
    ]


def test_images_inside_parquet(tmp_path):
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "png")
    images = [{"bytes": content.getvalue(), "path": None}] * 4
    pd.DataFrame({"image": images, "label": LABELS}).to_parquet(tmp_path / "train-00000.parquet")
    assert counts(tmp_path) == {"train": COUNTS}


def test_a_folder_of_tables(tmp_path):
    write_table(tmp_path / "train.csv", doors=["2", "more", "2", "4"], label=LABELS)
    write_table(tmp_path / "dev.csv", doors=[2, 4, 2, 4], label=LABELS)
    write_table(tmp_path / "test.csv", doors=[2])
    write_table(tmp_path / "dev_unknown.csv", doors=[3], label="crow")
    with pytest.warns(RotaframeWarning, match=r"test\.csv has no labels|left out dev_unknown"):
        splits = read_source(tmp_path, Reading())
    assert (list(splits), splits["val"].columns["doors"].kind) == (["train", "val"], "category")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_unpacked_elsewhere(kind, tmp_path):
    write_images(tmp_path / "source/birds", COUNTS)
    archive = shutil.make_archive(tmp_path / "given/birds", kind, tmp_path / "source")
    assert counts(archive) == counts(archive) == {"train": COUNTS}
    assert len(list((tmp_path / "given").iterdir())) == 1


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp932", ["正常", "異常", "キズ"]),
        ("cp932", ["表示", "表紙", "ソフト"]),
        ("cp850", ["maçã", "pêssego"]),
    ],
)
def test_a_zip_from_windows_keeps_its_names(encoding, classes, tmp_path):
    image = (write_images(tmp_path, {"a": 1}) / "a/0.png").read_bytes()
    # zipfile would write them in UTF-8, so each takes the place of as many letters.
    raw = {
        chr(65 + n).encode() * len(c.encode(encoding)): c.encode(encoding)
        for n, c in enumerate(classes)
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for letters in raw:
            archive.writestr(f"{letters.decode()}/0.png", image)
    zipped = content.getvalue()
    for letters, name in raw.items():
        zipped = zipped.replace(letters + b"/0.png", name + b"/0.png")
    (tmp_path / "a.zip").write_bytes(zipped)
    expected = {"train": dict.fromkeys(classes, 1)}
    assert counts(tmp_path / "a.zip", encoding=encoding) == expected
    if "表示" in classes:  # Too few characters to tell, two of which end in a backslash's byte.
        with pytest.raises(InputError, match="--encoding"):
            counts(tmp_path / "a.zip")
    else:
        with pytest.warns(RotaframeWarning, match="not UTF-8"):
            assert counts(tmp_path / "a.zip") == expected


def test_a_tar_may_repeat_a_name(tmp_path):
    write_images(tmp_path / "birds", COUNTS)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "birds", "birds")
        archive.add(tmp_path / "birds/owl", "birds/owl")
    assert counts(tmp_path / "a.tar") == {"train": COUNTS}


def test_an_archive_cannot_reach_outside_or_outgrow_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTAFRAME_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rotaframe.data.readers.archives.most_unpacked_bytes", lambda _: 10_000)
    for name, size, message in [
        ("../t.csv", 1, "leads outside"),
        ("t.csv", 10_001, "10,000 bytes"),
    ]:
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, bytes(size))
        with pytest.raises(InputError, match=message):
            counts(tmp_path / "a.zip")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("t.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "a.zip")
        archive.addfile(link)
    with (
        pytest.warns(RotaframeWarning, match="links"),
        pytest.raises(InputError, match="no images"),
    ):
        counts(tmp_path / "a.tar")
    assert not list((tmp_path / "cache").rglob("*.csv"))


def test_emnist_is_turned_upright_and_one_of_its_sets_is_chosen(tmp_path):
    images = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    write_idx(tmp_path, images, np.arange(2), parts=("emnist-digits-train", "emnist-digits-test"))
    splits = read_source(tmp_path, Reading())
    assert np.array_equal(np.asarray(splits["test"].pictures[0].open())[..., 0], images[0].T)
    write_idx(tmp_path, images, np.arange(5, 7), parts=("emnist-letters-train",))
    with pytest.raises(InputError, match="several sets"):
        read_source(tmp_path, Reading())
    chosen = tmp_path / "emnist-letters-train-images-idx3-ubyte"
    assert read_source(chosen, Reading())["train"].classes == ("5", "6")
