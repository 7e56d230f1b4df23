import struct
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import write_images

from rotaframe import InputError
from rotaframe.data.inspection import inspect_data
from rotaframe.data.kinds import decode as decoding
from rotaframe.data.kinds.decode import UnreadableImage, decode, to_rgb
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
    "odd_tag", [(0x011A, 2, 4, b"abc"), (0x0100, 2, 4, b"x"), (0x8825, 2, 4, b"x")]
)
def test_an_odd_tag_leaves_a_jpeg_readable_and_upright(odd_tag, tmp_path):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in [(0x0112, 3, 1, b"\6"), odd_tag])
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4)
    stored = saved_and_decoded(Image.fromarray(PIXELS), tmp_path / "plain.jpg")
    upright = saved_and_decoded(Image.fromarray(PIXELS), tmp_path / "odd.jpg", exif=exif)
    assert np.array_equal(upright, np.rot90(stored, -1))
    assert np.array_equal(to_rgb(decode(tmp_path / "odd.jpg")), upright)


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_metadata_that_is_garbage_is_ignored(suffix, tmp_path):
    options = {"exif": b"Exif\0\0not a directory", "lossless": True}
    decoded = saved_and_decoded(Image.fromarray(PIXELS), tmp_path / f"a.{suffix}", **options)
    assert np.array_equal(decoded, PIXELS)


@pytest.mark.filterwarnings("ignore:An image of wide integers")
@pytest.mark.parametrize(
    ("name", "kind", "dim", "white"),
    [
        ("a.pgm", np.uint16, 200, 65535),
        ("a.tif", np.int32, 200, 65535),
        ("a.tif", np.float32, 0.004, 1),
    ],
)
def test_a_pixels_level_does_not_depend_on_the_others(name, kind, dim, white, tmp_path):
    for brightest, level in [(dim, 1), (white, 255)]:
        image = Image.fromarray(np.array([[dim, brightest]], kind))
        assert saved_and_decoded(image, tmp_path / name)[0, :, 0].tolist() == [1, level]
        with Image.open(tmp_path / name) as opened:
            assert np.array_equal(to_rgb(opened), decode(tmp_path / name))


def test_samples_that_do_not_suit_their_format_are_named(tmp_path):
    for value, message in [(-3.0, "its format has 0 to 1;"), (np.nan, "not finite")]:
        with pytest.raises(UnreadableImage, match=message):
            saved_and_decoded(Image.new("F", (2, 2), value), tmp_path / "a.tif")
    with pytest.warns(UserWarning, match="255 is taken for its white"):
        assert (saved_and_decoded(Image.new("F", (2, 2), 200), tmp_path / "a.tif") == 200).all()
    with pytest.warns(UserWarning, match="almost black"):
        saved_and_decoded(Image.new("I", (2, 2), 255), tmp_path / "a.tif")


def write_tiff(path, samples, *, bits, photometric=1, sample_format=1):
    """Two pixels in a row. Pillow cannot write most of these layouts."""
    tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 279: bits // 4, 339: sample_format}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    path.write_bytes(struct.pack("<4sI8sH", b"II*", 16, samples, len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("samples", "layout", "levels"),
    [
        (struct.pack("<2H", 0, 13107), {"bits": 16}, [0, 51]),
        (bytes([0, 51]), {"bits": 8, "photometric": 0}, [255, 204]),
        (struct.pack("<2H", 0, 13107), {"bits": 16, "photometric": 0}, [255, 204]),
        (
            struct.pack("<2f", 0, 0.2),
            {"bits": 32, "photometric": 0, "sample_format": 3},
            [255, 204],
        ),
        (struct.pack("<2h", 0, 32767), {"bits": 16, "sample_format": 2}, [0, 255]),
        (bytes([0, 0x0F, 0xFF]), {"bits": 12}, [0, 255]),
    ],
    ids=["16 bits", "8 inverted", "16 inverted", "float inverted", "signed", "12 bits"],
)
def test_a_tiff_is_scaled_by_its_header(samples, layout, levels, tmp_path):
    write_tiff(path := tmp_path / "a.tif", samples, **layout)
    assert np.asarray(decode(path))[0, :, 0].tolist() == levels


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


def test_a_white_icon_is_laid_over_black(tmp_path):
    image = Image.fromarray(np.array([[[255, 255, 255, 0], [250, 255, 255, 255]]], dtype=np.uint8))
    assert saved_and_decoded(image, tmp_path / "a.png")[0, :, 0].tolist() == [0, 250]


def test_heic_is_read():
    pixels = np.asarray(decode(Path(__file__).parents[1] / "fixtures/red.heic"), int)
    assert np.abs(pixels - (200, 40, 40)).max() < 6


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
    samples = read_folders(root)["train"]
    counts = dict(zip(samples.classes, samples.counts.tolist(), strict=True))
    assert list(counts.items()) == [("2", 1), ("10", 1), ("a", 2), ("linked", 1), ("é b", 1)]


def test_train_and_test_can_be_class_names(tmp_path):
    write_images(tmp_path, {"bus": 1, "test": 1, "train": 1})
    assert read_folders(tmp_path)["train"].classes == ("bus", "test", "train")


def test_broken_files_are_named_skipped_and_not_counted(tmp_path, recwarn):
    write_images(tmp_path, {"a": 2, "b": 2})
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(half := tmp_path / "a" / "half.jpg")
    half.write_bytes(half.read_bytes()[: half.stat().st_size // 2])
    (tmp_path / "b" / "empty.png").touch()
    (tmp_path / "b" / "gone.png").symlink_to("nowhere")
    assert keep_readable(read_folders(tmp_path)["train"]).counts.tolist() == [2, 2]
    warnings = " ".join(str(each.message) for each in recwarn)
    assert all(
        name in warnings for name in ("half.jpg", "empty.png: the file is empty", "gone.png")
    )


def test_classes_match_by_name_and_strangers_are_named(tmp_path, recwarn):
    samples = read_folders(write_images(tmp_path, {"a": 1, "c": 2, "z": 3}))["train"]
    assert samples.with_classes(["a", "b", "c"]).labels.tolist() == [0, 2, 2]
    assert "training lacks: z" in " ".join(str(each.message) for each in recwarn)
    with pytest.raises(InputError, match="none of the training classes"):
        samples.with_classes(["x", "y"])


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
