"""Training decides how a column is read. No value depends on its batch, or on how it is given."""

import json

import numpy as np
import pytest
from PIL import Image

from rotaframe.data.kinds.column import Form
from rotaframe.data.kinds.preprocessing import Preprocessing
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


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("white", [1, 255, 65535])
def test_an_array_of_pixels_is_scaled_as_in_training(white, seed):
    generator = np.random.default_rng(seed)
    brightness = generator.permutation([0.002, 0.003, 0.3, 0.9, 1, 1])
    images = generator.uniform(size=(6, 8, 8)) * brightness[:, None, None] * white
    expected = np.rint(images.astype(np.float32) * (255 / white))
    for training in (images, list(images)):
        schema = saved_schema((training, [0, 1] * 3))
        for rows in ([brightness.argmin()], generator.permutation(6)[:4]):
            for inputs in (images[rows], list(images[rows]), iter(images[rows])):
                assert (pixels(inputs, schema)[:, 0] == expected[rows]).all()


def test_a_large_jpeg_is_the_same_by_its_path_and_by_its_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg")
    with Image.open(path) as image:
        first, *others = pixels([path, image, np.asarray(image)], {"image": Form("image")})
    assert (first == others).all()
