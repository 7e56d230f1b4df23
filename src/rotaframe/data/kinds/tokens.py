"""From texts to the tokens that a backbone sees."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rotaframe.data.kinds.strings import Texts
from rotaframe.data.samples import Samples

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

PADDING = -1

# Far more than any token has. It spares the tokeniser a whole book, of which a page is kept.
_MOST_CHARACTERS_A_TOKEN = 100
_TEXTS_AT_ONCE = 256


def texts_of(samples: Samples) -> list[str]:
    """Each sample's text. Several columns, such as a title and a body, become its lines."""
    columns = [each.values for each in samples.columns.values() if isinstance(each, Texts)]
    return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def as_samples(texts: Iterable[str]) -> Samples:
    return Samples.unlabelled("the texts", Texts(np.array(list(texts), dtype=object)))


@dataclass(frozen=True)
class Tokenising:
    """A long text is cut into windows, each with its special tokens, which are laid end to end."""

    tokenizer: str = field(repr=False)
    """The content of a tokenizer.json."""
    most_tokens: int
    """In one window."""
    prompt: str = ""
    """What the model expects before every text."""
    lower_case: bool = False
    """Whether texts must be lower-cased first. Most tokenisers see to that themselves."""
    windows: int = 1
    """The most that are kept of a text."""

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, longest) token ids, with `PADDING` after each text's end. None has no token."""
        rows = [
            [token for window in windows[: self.windows] for token in window.ids] or [0]
            for windows in self._encode(samples)
        ]
        tokens = np.full((len(rows), max(map(len, rows))), PADDING, dtype=np.int64)
        for row, ids in zip(tokens, rows, strict=True):
            row[: len(ids)] = ids
        return tokens

    def is_cut(self, samples: Samples) -> np.ndarray:
        """(N,) whether the end of each text is lost."""
        return np.array([len(windows) > self.windows for windows in self._encode(samples)])

    def losses(self, samples: Samples) -> dict[str, int]:
        cut, unknown, most = 0, 0, self.windows * self.most_tokens
        stand_in = getattr(self._parsed.model, "unk_token", "")
        for windows in self._encode(samples):
            cut += len(windows) > self.windows
            unknown += windows[0].tokens.count(stand_in) >= max(1, len(windows[0]) / 3)
        return {
            f"a text that was cut short, at {most:,} tokens": cut,
            "a text with many words or characters that the backbone does not know": unknown,
            "an empty text": sum(not text.strip() for text in texts_of(samples)),
        }

    def _encode(self, samples: Samples) -> Iterator[list["Encoding"]]:
        """Each text's windows."""
        most = _MOST_CHARACTERS_A_TOKEN * self.most_tokens * self.windows
        # The tokeniser refuses half of a surrogate pair, which a file may well hold.
        texts = [t.strip()[:most].encode(errors="replace").decode() for t in texts_of(samples)]
        texts = [(self.prompt + t).lower() if self.lower_case else self.prompt + t for t in texts]
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            for first in self._parsed.encode_batch(texts[start : start + _TEXTS_AT_ONCE]):
                yield [first, *first.overflowing]

    @cached_property
    def _parsed(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.most_tokens)
        return tokenizer
