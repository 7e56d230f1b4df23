"""The one way in which an image becomes upright 8-bit RGB, for training and for prediction."""

import io
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from rotaframe.data.kinds.depth import OVERSHOOT, OWN_RANGE, GreyRange, grey_depth
from rotaframe.data.limits import MAX_PIXELS
from rotaframe.errors import InputError, first_line

_HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = _HEIC_SUFFIXES | {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}

# Pillow refuses at twice its limit, and its default would turn away a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_UPRIGHT_FROM = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HOLDING_ORIENTATION = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")
_ALMOST_WHITE = 224
_DARK_SHARE = 0.1


class UnreadableImage(InputError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(name, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.cause}"


def names_an_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def decode(
    path: Path | io.BytesIO, least_side: int | None = None, grey_range: GreyRange | None = None
) -> Image.Image:
    """Read an image file. A JPEG may come out reduced, to no less than `least_side` a side.

    The size before any reduction is left in `info["full_size"]`.
    """
    try:
        with Image.open(path, formats=_formats()) as image:
            full_size = image.size
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if least_side is not None:
                image.draft(None, (least_side, least_side))
            result = to_rgb(image, grey_range)
    except Image.DecompressionBombError:
        raise UnreadableImage(path, f"over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage(path, _why_unidentified(path)) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableImage(path, getattr(error, "strerror", "") or first_line(error)) from error
    result.info["full_size"] = full_size
    return result


def to_rgb(image: Image.Image, grey_range: GreyRange | None = None) -> Image.Image:
    """Apply the EXIF orientation, bring deep samples down to 8 bits and fill in what is clear.

    The `Levels` of a deep image are left in `info["levels"]`.
    """
    depth, image = grey_depth(image), _upright(image)
    if depth is not None:
        image = depth.to_8_bits(image, grey_range)
    levels = None if depth is None else image.info["levels"]
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    if image.has_transparency_data:
        image = _flattened(image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info["levels"] = levels
    return image


def array_to_rgb(
    array: np.ndarray, grey_range: GreyRange | None = None, least_white: int = 0
) -> Image.Image:
    """An (H, W), (H, W, channels) or (channels, H, W) array as an image."""
    if array.ndim == 3 and array.shape[-1] > 4 >= array.shape[0]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4)):
        raise ValueError(f"an array of shape {array.shape} is not an image")
    if array.ndim == 2 and array.dtype == np.uint16:
        return to_rgb(Image.fromarray(array), grey_range)
    if array.ndim == 2 and array.itemsize > 1 and grey_range not in (None, OWN_RANGE):
        return to_rgb(Image.fromarray(array.astype(np.float32)), grey_range)
    return to_rgb(Image.fromarray(to_8_bits(array, least_white)))


def to_8_bits(samples: np.ndarray, least_white: int = 0) -> np.ndarray:
    """Scale one image by its type's range, or for floats and wide integers the range it fits in."""
    if samples.dtype == np.uint8:
        return samples
    white = max(_white(samples), least_white if samples.itemsize > 1 else 0)
    return np.rint(samples.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def shared_white(images: Iterable[np.ndarray]) -> int | None:
    """The white of these arrays, if some are so dark that alone they might seem to have another."""
    whites, peaks = zip(*((_white(each), each.max()) for each in images), strict=True)
    white = max(whites)
    return white if white > 1 and min(peaks) < _DARK_SHARE * white else None


def _white(samples: np.ndarray) -> int:
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "u" and samples.dtype.itemsize == 2:
        return 65535
    whites = (1, 255, 65535) if samples.dtype.kind in "fb" else (255, 65535)
    slack = OVERSHOOT if samples.dtype.kind == "f" else 0
    white = next((white for white in whites if high <= (1 + slack) * white), None)
    if white is None or low < -slack * max(high, 1):
        raise ValueError(
            f"pixel values run from {low:g} to {high:g}; expected 0 to 1, 255 or 65535"
        )
    return white


@cache
def _formats() -> list[str]:
    """Pillow would also try formats such as EPS, which it decodes by running another program."""
    with suppress(ModuleNotFoundError):  # A bundle does without it, unless it is asked for.
        import pi_heif

        pi_heif.register_heif_opener()
    return sorted({v for k, v in Image.registered_extensions().items() if k in IMAGE_SUFFIXES})


def _flattened(image: Image.Image) -> Image.Image:
    """Over white, unless nothing would be left to see, as of a white icon."""
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(flat).min() < _ALMOST_WHITE or image.getbbox() is None:
        return flat
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def _upright(image: Image.Image) -> Image.Image:
    """A turned copy. Pillow's `exif_transpose` rewrites every tag, and fails on one odd one."""
    image.load()
    try:
        turn = _UPRIGHT_FROM.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata raises many kinds, and viewers show such a file as stored.
        turn = None
    upright = image.copy() if turn is None else image.transpose(turn)
    upright.info = {k: v for k, v in image.info.items() if k not in _HOLDING_ORIENTATION}
    return upright


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError:
        warnings.warn("An image's damaged colour profile was ignored.", stacklevel=2)
        return image


def _why_unidentified(path: Path | io.BytesIO) -> str:
    if isinstance(path, Path) and path.stat().st_size == 0:
        return "the file is empty"
    if Path(str(path)).suffix.lower() in _HEIC_SUFFIXES and "HEIF" not in _formats():
        return "reading HEIC needs pi-heif (pip install pi-heif)"
    return "not an image in a known format"
