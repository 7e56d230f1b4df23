"""From texts to the tokens that a backbone sees."""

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
_TEXTS_AT_ONCE = 4096


def texts_of(samples: Samples) -> list[str]:
    """Each sample's text. Several columns, such as a title and a body, become its lines."""
    columns = [each.values for each in samples.columns.values() if isinstance(each, Texts)]
    return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Tokenising:
    tokenizer: str = field(repr=False)
    """The content of a tokenizer.json."""
    most_tokens: int
    prompt: str = ""
    """What the model expects before every text."""
    lower_case: bool = False
    """Whether texts must be lower-cased first. Most tokenisers see to that themselves."""

    def __call__(self, samples: Samples) -> np.ndarray:
        """(B, longest) token ids, with `PADDING` after each text's end. None has no token."""
        rows = [encoding.ids or [0] for encoding in self._encode(texts_of(samples))]
        tokens = np.full((len(rows), max(map(len, rows))), PADDING, dtype=np.int64)
        for row, ids in zip(tokens, rows, strict=True):
            row[: len(ids)] = ids
        return tokens

    def is_cut(self, samples: Samples) -> np.ndarray:
        """(N,) whether the end of each text is lost."""
        texts = texts_of(samples)
        parts = (texts[n : n + _TEXTS_AT_ONCE] for n in range(0, len(texts), _TEXTS_AT_ONCE))
        return np.array([bool(each.overflowing) for part in parts for each in self._encode(part)])

    def losses(self, samples: Samples) -> dict[str, int]:
        texts, cut = texts_of(samples), int(self.is_cut(samples).sum())
        return {
            f"a text that was cut short, at {self.most_tokens:,} tokens": cut,
            "an empty text": sum(not text.strip() for text in texts),
        }

    def _encode(self, texts: list[str]) -> list["Encoding"]:
        most = _MOST_CHARACTERS_A_TOKEN * self.most_tokens
        # The tokeniser refuses half of a surrogate pair, which a file may well hold.
        texts = [self.prompt + t.strip()[:most].encode(errors="replace").decode() for t in texts]
        return self._parsed.encode_batch([t.lower() for t in texts] if self.lower_case else texts)

    @cached_property
    def _parsed(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.most_tokens)
        return tokenizer
