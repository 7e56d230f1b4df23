import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import write_images

from rotaframe import InputError
from rotaframe.data.inspection import inspect_data
from rotaframe.data.kinds import decode as decoding
from rotaframe.data.kinds.decode import UnreadableImage, decode
from rotaframe.data.readers.folders import read_folders
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable

PIXELS = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)


def saved_and_decoded(image, path, **options):
    image.save(path, **options)
    return np.asarray(decode(path)).astype(int)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_orientation_six_equals_its_upright_twin(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(PIXELS))
    assert (
        saved_and_decoded(sideways, tmp_path / f"a.{suffix}", exif=exif, lossless=True) == PIXELS
    ).all()


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_a_16_bit_ramp_keeps_its_levels(suffix, tmp_path):
    ramp = Image.fromarray((np.arange(256, dtype=np.uint16) * 257)[None])
    assert (np.arange(256) == saved_and_decoded(ramp, tmp_path / f"a.{suffix}")[0].T).all()


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "tiff"), ("P", "gif"), ("L", "bmp"), ("1", "png")]
)
def test_other_modes_keep_their_colours(mode, suffix, tmp_path):
    colour = {"L": (90, 90, 90), "1": (255, 255, 255)}.get(mode, (204, 51, 0))
    image = Image.new("RGB", (4, 4), colour).convert(mode)
    assert (saved_and_decoded(image, tmp_path / f"a.{suffix}") == colour).all()


def test_transparency_is_laid_over_white(tmp_path):
    image = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], dtype=np.uint8))
    assert saved_and_decoded(image, tmp_path / "a.png")[0, :, 0].tolist() == [255, 0]


def test_heic_is_read_and_its_extra_named_when_missing(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif")
    colour = saved_and_decoded(Image.new("RGB", (64, 64), (200, 40, 40)), tmp_path / "a.heic")
    assert np.abs(colour - (200, 40, 40)).max() < 6
    monkeypatch.setattr(decoding, "_HAS_HEIC", False)
    monkeypatch.setattr(decoding, "_FORMATS", ["PNG"])
    with pytest.raises(UnreadableImage, match=r"a\.heic.*`heic` extra"):
        decode(tmp_path / "a.heic")


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 59)
    with pytest.raises(UnreadableImage, match="limit of 59 pixels"):
        saved_and_decoded(Image.fromarray(PIXELS), tmp_path / "a.png")


def test_clutter_is_ignored_and_every_real_image_found(tmp_path):
    root, image = tmp_path / "data", Image.fromarray(PIXELS)
    decomposed = unicodedata.normalize("NFD", "é b")
    wanted = ["a/1.JPG", "a/deep/er/2.jpeg", f"{decomposed}/ñ 3.png", "10/4.png", "2/5.png"]
    clutter = ["a/._1.jpg", "a/.ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", ".hidden/1.jpg"]
    for name in [*wanted, *clutter, "../elsewhere/6.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name)
    for name in ("a/Thumbs.db", "a/notes.txt", ".DS_Store"):
        (root / name).write_text("x")
    (root / "empty").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "loop").symlink_to(root)
    manifest = read_folders(root)["train"]
    counts = dict(zip(manifest.classes, manifest.counts.tolist(), strict=True))
    assert list(counts.items()) == [("2", 1), ("10", 1), ("a", 2), ("linked", 1), ("é b", 1)]


def test_train_and_test_can_be_class_names(tmp_path):
    write_images(tmp_path, {"bus": 1, "test": 1, "train": 1})
    assert read_folders(tmp_path)["train"].classes == ("bus", "test", "train")


def test_broken_files_are_named_skipped_and_not_counted(tmp_path, capsys):
    write_images(tmp_path, {"a": 2, "b": 2})
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(half := tmp_path / "a" / "half.jpg")
    half.write_bytes(half.read_bytes()[: half.stat().st_size // 2])
    (tmp_path / "b" / "empty.png").touch()
    (tmp_path / "b" / "gone.png").symlink_to("nowhere")
    assert keep_readable(read_folders(tmp_path)["train"]).counts.tolist() == [2, 2]
    warnings = capsys.readouterr().err
    assert all(
        name in warnings for name in ("half.jpg", "empty.png: the file is empty", "gone.png")
    )


def test_classes_match_by_name_and_strangers_are_named(tmp_path, capsys):
    manifest = read_folders(write_images(tmp_path, {"a": 1, "c": 2, "z": 3}))["train"]
    assert manifest.with_classes(["a", "b", "c"]).labels.tolist() == [0, 2, 2]
    assert "training lacks: z" in capsys.readouterr().err
    with pytest.raises(InputError, match="none of the training classes"):
        manifest.with_classes(["x", "y"])


def test_inspection_finds_each_kind_of_fault(tmp_path):
    write_images(tmp_path / "train", {"Red fox": 20, "red_fox": 2})
    write_images(tmp_path / "test", {"owl": 1}, seed=1)
    content = (tmp_path / "train/Red fox/0.png").read_bytes()
    (tmp_path / "train/red_fox/0.png").write_bytes(content)
    (tmp_path / "test/owl/copy.png").write_bytes((tmp_path / "train/Red fox/1.png").read_bytes())
    (tmp_path / "train/red_fox/bad.png").write_text("x")
    found = inspect_data(tmp_path, Reading())
    assert found["counts"] == {"train": {"Red fox": 20, "red_fox": 2}, "test": {"owl": 2}}
    assert (found["imbalance"], len(found["duplicates"]), len(found["unreadable"])) == (10, 2, 1)
    assert found["similar_names"] == [["Red fox", "red_fox"]]
    assert found["missing_from_training"] == ["owl"]


@pytest.mark.parametrize(
    ("inner", "splits"),
    [("Testing/a", ["test", "train"]), ("test", ["train"])],
    ids=["named", "flat"],
)
def test_other_split_layouts_are_not_taken_for_classes(inner, splits, tmp_path):
    write_images(tmp_path, {"Training/a": 1, "Training/b": 1, inner: 1})
    found = read_folders(tmp_path)
    assert (sorted(found), found["train"].classes) == (splits, ("a", "b"))


def test_floats_may_overshoot_a_little_but_not_be_normalised():
    assert decoding.to_8_bits(np.array([-0.02, 0.2, 1.0000002])).tolist() == [0, 51, 255]
    with pytest.raises(ValueError, match=r"from -2\.1 to 2\.6"):
        decoding.to_8_bits(np.array([-2.1, 2.6]))
