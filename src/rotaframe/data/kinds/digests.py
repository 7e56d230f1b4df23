"""Recognising a word or a category without keeping it."""

from collections.abc import Iterable
from zlib import crc32


def digest(text: str) -> str:
    """`#` and the last six hexadecimal digits of its CRC-32: too few to work the text out from."""
    return f"#{crc32(text.encode(errors='replace')) & 0xFFFFFF:06x}"


class Index(dict[str, int]):
    """The place of a text among entries that are texts or their digests, or else −1."""

    def __init__(self, entries: Iterable[str]) -> None:
        super().__init__((entry, place) for place, entry in enumerate(entries))

    def __missing__(self, text: str) -> int:
        return self.get(digest(text), -1)
