import numpy as np
import pytest
from PIL import Image

from rotaframe import RotaframeWarning, load, train
from rotaframe.data.kinds.depth import choose_grey_range
from rotaframe.data.readers.sources import read_source
from rotaframe.data.reading import Reading
from rotaframe.data.screening import keep_readable


def write_tiffs(root, images):
    for number, image in enumerate(images):
        (root / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / str(number % 2) / f"{number}.tif")
    return root


def levels_seen(source):
    samples = keep_readable(read_source(source, Reading())["train"])
    grey_range = choose_grey_range(samples.images.levels)
    return grey_range, [
        np.asarray(p.open(None, grey_range))[0, :, 0].tolist() for p in samples.pictures
    ]


@pytest.mark.parametrize(
    ("kind", "black", "white", "expected"),
    [
        (np.uint16, 0, 65535, None),
        (np.float32, 0, 1, None),
        (np.uint16, 0, 4095, (0, 4095)),
        (np.uint16, 29000, 31000, (29000, 31000)),
        (np.float32, 0, 255, (0, 255)),
        (np.int32, -1000, 3000, (-1000, 3000)),
    ],
)
def test_a_dim_image_stays_dimmer_than_the_rest_of_its_set(kind, black, white, expected, tmp_path):
    images = (black + (white - black) * np.array([[[0, 0.2]], [[0.4, 1]]])).astype(kind)
    assert levels_seen(write_tiffs(tmp_path, images)) == (expected, [[0, 51], [102, 255]])


def test_dim_arrays_are_neither_black_nor_copies():
    images = np.array([[[0, 20]], [[40, 100]]], np.uint16)
    assert levels_seen((images, [0, 1])) == ((0, 255), [[0, 20], [40, 100]])


@pytest.mark.parametrize(
    "fault", [np.s_[0, 3, 3], np.s_[:, 3, 3], np.s_[:, :, 5], np.s_[7]], ids=str
)
def test_hot_pixels_and_a_saturated_frame_do_not_set_the_range(fault):
    images = np.random.default_rng(0).integers(20, 111, (12, 16, 16), np.uint16)
    images[fault] = 65535
    assert levels_seen((images, [0, 1] * 6))[0] == (0, 255)


@pytest.mark.usefixtures("no_report")
def test_the_range_is_saved_with_the_model(tmp_path, tiny_dino):
    generator = np.random.default_rng(0)
    # On the scale of 16 bits, both classes would be level 4.
    images = [generator.normal(1000 + 60 * (n % 2), 4, (8, 8)).astype(np.uint16) for n in range(12)]
    data = write_tiffs(tmp_path / "data", images)
    train(data, tmp_path / "run", backbone=str(tiny_dino), quiet=True)
    run = load(tmp_path / "run")
    assert [each.label for each in run.predict(data)] == ["0"] * 6 + ["1"] * 6
    with pytest.warns(RotaframeWarning, match="the range in training"):
        run.predict(Image.fromarray(images[0] * 16))
