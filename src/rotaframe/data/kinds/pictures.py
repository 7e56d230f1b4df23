"""References to single images, which are opened only when they are needed."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from rotaframe.data.kinds.decode import UnreadableImage, array_to_rgb, decode, to_rgb
from rotaframe.data.kinds.depth import OWN_RANGE, GreyRange
from rotaframe.errors import first_line


class Picture(Protocol):
    @property
    def name(self) -> str: ...

    def open(
        self, least_side: int | None = None, grey_range: GreyRange | None = None
    ) -> Image.Image:
        """The image in RGB, perhaps reduced to no less than `least_side`."""

    def digest(self) -> bytes:
        """A hash of the content."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str

    def open(
        self, least_side: int | None = None, grey_range: GreyRange | None = None
    ) -> Image.Image:
        return decode(Path(self.name), least_side, grey_range)

    def digest(self) -> bytes:
        try:
            with Path(self.name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise UnreadableImage(self.name, error.strerror or first_line(error)) from error


@dataclass(frozen=True, slots=True)
class ImageBytes:
    """An image file's content, from a cell of a table."""

    name: str
    content: bytes

    def open(
        self, least_side: int | None = None, grey_range: GreyRange | None = None
    ) -> Image.Image:
        try:
            return decode(io.BytesIO(self.content), least_side, grey_range)
        except UnreadableImage as fault:
            raise UnreadableImage(self.name, fault.cause) from fault

    def digest(self) -> bytes:
        return hashlib.sha256(self.content).digest()


@dataclass(frozen=True, slots=True)
class ImageInMemory:
    """Item `index` of an array, list or torch `Dataset`: an image, or a pair led by one."""

    collection: Any
    index: int
    origin: str
    least_white: int = 0
    """The scale of the training arrays, so that a dark one is not taken to run from 0 to 1."""

    @property
    def name(self) -> str:
        return f"{self.origin}[{self.index}]"

    @property
    def content(self) -> Any:
        item = self.collection[self.index]
        return item[0] if isinstance(item, tuple | list) else item

    def open(
        self, least_side: int | None = None, grey_range: GreyRange | None = None
    ) -> Image.Image:
        image = self.content
        try:
            if isinstance(image, Image.Image):
                return to_rgb(image, grey_range)
            return array_to_rgb(np.asarray(image), grey_range, self.least_white)
        except (TypeError, ValueError, OSError) as error:
            raise UnreadableImage(self.name, first_line(error)) from error

    def digest(self) -> bytes:
        image = self.open(grey_range=OWN_RANGE)
        facts = repr(image.size)
        if (levels := image.info["levels"]) and levels.fill(levels.top):
            image = self.open()
        elif levels:  # On their format's scale, dim images would all look the same.
            facts += repr(levels)
        return hashlib.sha256(facts.encode() + image.tobytes()).digest()
