"""`because`: the words or columns that moved an answer most, found by taking each away."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

import numpy as np

from rotaframe.data.kinds.column import Column
from rotaframe.data.samples import Samples
from rotaframe.decide.logits import log_odds
from rotaframe.decide.references import cells_of
from rotaframe.errors import InputError
from rotaframe.serve.request import Request, Scored

# Chinese and Japanese have no spaces, so each character is a word. `\w` would split Hindi's.
_SIGNS, _MARKS = (
    "\u3040-\u30ff\u4e00-\u9fff",
    r"\s!-/:-@\[-`{-~¡¿«»\u2010-\u205e\u3000-\u303f，！？：；（）",
)
_WORD = re.compile(rf"[{_SIGNS}]|[^{_SIGNS}{_MARKS}]+(?:['’][a-z]+)?")
_MOST_REASONS, _LEAST_SHARE_OF_BEST = 3, 0.1
_MOST_WORDS, _VARIANTS_AT_ONCE, _CHARACTERS_AT_ONCE = 200, 2048, 2**24


class _Variant(NamedTuple):
    """A sample with one thing changed."""

    row: int
    reason: str
    weight: float
    values: Mapping[str, object]


class Reasons:
    """A reason's effect is how far the answer's log-odds fall when a word is deleted wherever it
    occurs, or on average when a cell is replaced by its column's reference values.
    """

    def __init__(self, request: Request) -> None:
        self.predictor = request.predictor if request.asked.explain else None
        self.references = request.trust.references if request.trust else {}

    def __call__(self, scored: Scored) -> dict[str, list[tuple[str, ...]]]:
        if (predictor := self.predictor) is None:
            return {}
        samples = scored.samples.with_columns(predictor.model.schema)
        cells = cells_of(samples)
        texts = {name: each for name, each in samples.columns.items() if each.kind == "text"}
        if not (cells or texts):
            if predictor.neighbours is None:
                raise InputError(
                    "--explain has no words or columns to name for this model. It can name the "
                    "nearest training samples, but only from a run folder of this release."
                )
            return {}
        odds, effects = (
            log_odds(scored.logits, scored.answers),
            [Counter[str]() for _ in scored.logits],
        )
        longest = max((len(text) for each in texts.values() for text in each.values), default=0)
        at_once = min(_VARIANTS_AT_ONCE, 1 + _CHARACTERS_AT_ONCE // (1 + longest))
        # A backbone's features of the sample itself are in the cache. Those of edited texts should
        # not end there.
        for variants, runtime in (
            (self._cell_variants(cells), predictor.runtime),
            (_word_variants(texts), predictor.uncached_runtime),
        ):
            while some := list(islice(variants, at_once)):
                rows = np.array([each.row for each in some])
                changed = _changed(samples.take(rows), some)
                logits = np.concatenate([batch.content for batch in runtime.score([changed])])
                after = log_odds(
                    scored.request.scored(changed, logits).logits, scored.answers[rows]
                )
                for each, fall in zip(some, (odds[rows] - after).tolist(), strict=True):
                    effects[each.row][each.reason] += each.weight * fall
        return {"because": list(map(_strongest, effects))}

    def _cell_variants(self, cells: Mapping[str, Column]) -> Iterator[_Variant]:
        """A model from before there were references gets a gap in their place."""
        for name, column in cells.items():
            references = self.references.get(name, ["" if column.kind == "category" else None])
            for reference, count in Counter(references).items():
                for row, value in enumerate(column.values.tolist()):
                    if reference != (value if value == value else None):
                        reason = f"{name} = {_shown(value, column.kind)}"
                        yield _Variant(row, reason, count / len(references), {name: reference})


def _word_variants(texts: Mapping[str, Column]) -> Iterator[_Variant]:
    for row, own in enumerate(zip(*(column.values for column in texts.values()), strict=True)):
        words = {word.lower(): word for word in _WORD.findall("\n".join(own))}
        for key, word in islice(words.items(), _MOST_WORDS):

            def kept(found: re.Match[str], key: str = key) -> str:
                return "" if found[0].lower() == key else found[0]

            edited = (_WORD.sub(kept, text) for text in own)
            yield _Variant(row, word, 1, dict(zip(texts, edited, strict=True)))


def _changed(copies: Samples, variants: list[_Variant]) -> Samples:
    """`copies` have a row for each variant, and arrays of their own, which are written to."""
    arrays = {name: each.values for name, each in {**copies.columns, **cells_of(copies)}.items()}
    for row, variant in enumerate(variants):
        for name, value in variant.values.items():
            arrays[name][row] = np.nan if value is None else value
    return copies


def _strongest(effects: Counter[str]) -> tuple[str, ...]:
    best = effects.most_common(_MOST_REASONS)
    return tuple(
        name for name, effect in best if effect > max(1e-3, _LEAST_SHARE_OF_BEST * best[0][1])
    )


def _shown(value: object, kind: str) -> str:
    if value == "" or value != value:
        return "(missing)"
    if isinstance(value, float) and kind == "date":
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=round(value))
        return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}" if value.is_integer() else f"{value:.7g}"
    return str(value)
