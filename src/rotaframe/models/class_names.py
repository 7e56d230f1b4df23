"""What a model of images and text makes of the names of classes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rotaframe.console import track

READS_NAMES = ("clip", "siglip", "siglip2")
"""The `model_type`s whose text tower can be used."""

_PROMPT = "this is a photo of {}."
_NAMES_AT_ONCE = 32
# Two Latin letters in a row, or one of any other script.
_WORD = re.compile(r"[a-z]{2}|[^\W\d_a-z]", re.IGNORECASE)


@dataclass(frozen=True)
class NameVectors:
    """Class c's name fits an image with features x by cos(`projection` x[:m], `vectors`[c])."""

    projection: Tensor
    """(e, m)"""
    labels: tuple[str, ...]
    vectors: Tensor
    """(labels, e), of unit length."""

    def of_classes(self, classes: tuple[str, ...]) -> Tensor:
        """(C, e), with zeros for a class that has no vector."""
        rows = {label: row for row, label in enumerate(self.labels)}
        return F.pad(self.vectors, (0, 0, 0, 1))[[rows.get(name, -1) for name in classes]]


def has_a_word(name: str) -> bool:
    """Codes such as 007, A3 and n01440764 have none, and tell a text tower nothing."""
    return bool(_WORD.search(name))


@torch.no_grad()
def read_names(source: str, revision: str | None, descriptions: Mapping[str, str]) -> NameVectors:
    """Pass each label's description through the text tower, which is not kept."""
    import transformers

    from rotaframe.models.towers import without_reports

    options: dict[str, Any] = {"trust_remote_code": False, "revision": revision}
    with without_reports():
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        model = transformers.AutoModel.from_pretrained(
            source, use_safetensors=True, dtype=torch.float32, **options
        ).eval()
    # SigLIP was trained on lower case, always padded in full, and it pools the last position.
    prompts = [_PROMPT.format(text.replace("_", " ").lower()) for text in descriptions.values()]
    is_clip = model.config.model_type == "clip"
    padding = {
        "padding": "longest" if is_clip else "max_length",
        "max_length": model.config.text_config.max_position_embeddings,
    }
    starts, batches = range(0, len(prompts), _NAMES_AT_ONCE), []
    for start in track(starts, "Reading class names", len(starts)):
        batch = prompts[start : start + _NAMES_AT_ONCE]
        tokens = tokenizer(batch, truncation=True, return_tensors="pt", **padding)["input_ids"]
        pooled = model.text_model(input_ids=tokens).pooler_output
        batches.append(model.text_projection(pooled) if is_clip else pooled)
    vectors = F.normalize(torch.cat(batches).float())
    projection = model.visual_projection.weight.clone() if is_clip else torch.eye(vectors.shape[1])
    return NameVectors(projection, tuple(descriptions), vectors)
