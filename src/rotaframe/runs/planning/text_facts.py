"""What the plan must know of the texts and their backbones, some of it found by running them."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tokenizers import Tokenizer
from torch import nn

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.console import say
from rotaframe.data.kinds.tokens import texts_of
from rotaframe.data.samples import Samples
from rotaframe.data.splits import classes_in_turn
from rotaframe.encoders.speed import seconds_per_sample
from rotaframe.encoders.texts import TextEncoder
from rotaframe.errors import some
from rotaframe.models.catalog import DEFAULT_FOR_TEXT, loading, text_folder
from rotaframe.runs.planning.image_facts import LEAST_COSINE_IN_INT8, has_wide_layers
from rotaframe.runs.planning.plan import Facts, TextFacts, make_plan
from rotaframe.runs.settings import Settings

_TEXTS_TO_JUDGE, _CHARACTERS_TO_JUDGE = 500, 500
# An English vocabulary cuts inside a word less often than this in 9 English texts of 10, jargon
# included, and more often in most texts of 20 other languages.
_MOST_CUTS_A_LETTER = 1 / 8
_MOST_SHARE_IN_OTHER_LANGUAGES = 0.2
# A preset joins no backbone that would leave time for fewer texts of a class.
_WANTED_PER_CLASS = 300


def are_english(train: Samples) -> bool:
    """Whether the English backbone can read the texts, judged evenly over the classes."""
    with loading(DEFAULT_FOR_TEXT):
        file = text_folder(DEFAULT_FOR_TEXT, ["tokenizer.json"]) / "tokenizer.json"
        tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()

    def is_foreign(words: list[str]) -> bool:
        pieces = (tokenizer.encode(word, add_special_tokens=False).tokens for word in words)
        cuts = (len(w) if "[UNK]" in p else len(p) - 1 for w, p in zip(words, pieces, strict=True))
        return sum(cuts) > _MOST_CUTS_A_LETTER * sum(map(len, words))

    rows = classes_in_turn(train.labels)[:_TEXTS_TO_JUDGE]
    texts = (re.findall(r"[^\W\d_]+", t[:_CHARACTERS_TO_JUDGE]) for t in texts_of(train.take(rows)))
    verdicts = list(map(is_foreign, filter(None, texts)))
    return sum(verdicts) <= _MOST_SHARE_IN_OTHER_LANGUAGES * len(verdicts)


def with_texts(
    settings: Settings,
    facts: Facts,
    train: Samples,
    encoders: Sequence[TextEncoder],
    machine: Machine,
    clock: Clock | None,
) -> tuple[Sequence[TextEncoder], Facts]:
    """The encoders that a preset has time for, given the `clock` of a new run, and their facts."""
    first = encoders[0].backbone
    # The table of token embeddings may hold most of the weights, but takes no time.
    blocks = nn.ModuleList(map(first.network.get_submodule, first.blocks()))
    texts = TextFacts("", first.tokenising.most_tokens, has_wide_layers(blocks or first))
    stage = make_plan(settings, replace(facts, texts=texts))[0]
    if stage.precision == "int8" and settings.precision == "auto":
        cosine = min(encoder.int8_cosine(train, machine) for encoder in encoders)
        texts = replace(texts, survives_int8=machine.agree(cosine > LEAST_COSINE_IN_INT8))
    if clock is not None and settings.preset and len(encoders) > 1:
        whole = [encoder.copied(stage.tokens, frozen=True) for encoder in encoders]
        times = seconds_per_sample(whole, train, machine.working_in(stage.precision))
        needed = np.cumsum(times) * train.counts.clip(max=_WANTED_PER_CLASS).sum()
        left = machine.agree((stage.deadlines.features or math.inf) - clock.elapsed)
        if late := encoders[max(1, np.sum(needed <= left)) :]:
            say(f"The time limit leaves no room for {some(each.source for each in late)}")
            encoders = encoders[: -len(late)]
    names = "+".join(each.source for each in encoders)
    return encoders, replace(facts, texts=replace(texts, backbone=names))
