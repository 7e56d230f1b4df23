"""Backbones for text, from sentence-transformers or Hugging Face transformers."""

import inspect
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import Tensor

from rotaframe.data.kinds.tokens import PADDING, Tokenising
from rotaframe.errors import InputError, some
from rotaframe.files import read_json, write_json
from rotaframe.models.backbone import BaseBackbone
from rotaframe.models.pooling import Pooler, Pooling
from rotaframe.models.sentence_files import SentenceFiles
from rotaframe.models.towers import save_tower, without_reports

_OWN_FILE = "rotaframe.json"
_USUAL_TOKENS = 512
# A tokeniser that has no limit gives a huge one.
_NO_LIMIT = 10**9


class TextBackbone(BaseBackbone):
    """Maps (B, L) token ids, with `PADDING` after each text's end, to (B, width) features."""

    pretrained = True
    network: Any

    def __init__(self, network: Any, pooler: Pooler, tokenising: Tokenising) -> None:
        super().__init__()
        self.network, self.pooler, self.tokenising = network, pooler, tokenising

    @classmethod
    def open(cls, source: str, revision: str | None = None) -> Self:
        """From a repository on the hub, a folder like one, or a folder that `save` wrote."""
        if (folder := Path(source)).joinpath(_OWN_FILE).is_file():
            saved = read_json(folder / _OWN_FILE)
            pooler = Pooler(TypeAdapter(Pooling).validate_python(saved.pop("pooling")))
            pooler.load_state_dict(load_file(folder / "pooler.safetensors"))
            tokenizer = (folder / "tokenizer.json").read_text(encoding="utf-8")
            return cls(_load_network(source), pooler, Tokenising(tokenizer, **saved))
        declared = SentenceFiles(source, revision).read()
        place = {"revision": revision, "subfolder": declared.subfolder}
        network, tokenizer = _load_network(source, **place), _load_tokenizer(source, **place)
        lengths = (declared.most_tokens or tokenizer.model_max_length, _positions(network))
        most = min((each for each in lengths if 0 < each < _NO_LIMIT), default=_USUAL_TOKENS)
        content = tokenizer.backend_tokenizer.to_str()
        tokenising = Tokenising(content, most, declared.prompt, declared.lower_case)
        return cls(network, declared.pooler, tokenising)

    def feature_blocks(self, tokens: Tensor) -> dict[str, Tensor]:
        mask = tokens != PADDING
        # Some networks number positions by looking for their own padding token.
        ids = tokens.where(mask, getattr(self.network.config, "pad_token_id", None) or 0)
        output = self.network(input_ids=ids, attention_mask=mask.long())
        return {"last": self.pooler(output.last_hidden_state, mask)}

    def save(self, folder: Path) -> None:
        save_tower(self.network, self.network.config, folder)
        save_file(self.pooler.state_dict(), folder / "pooler.safetensors")
        saved: dict[str, Any] = asdict(self.tokenising) | {"pooling": asdict(self.pooler.pooling)}
        (folder / "tokenizer.json").write_text(saved.pop("tokenizer"), encoding="utf-8")
        write_json(folder / _OWN_FILE, saved)

    def describe(self) -> str:
        config = self.network.config.to_json_string()
        return f"transformers {transformers.__version__} {config} {self.pooler.pooling}"


def _load_network(source: str, **place: Any) -> Any:
    options = place | {"trust_remote_code": False}
    with without_reports():
        config = transformers.AutoConfig.from_pretrained(source, **options)
        # Of a model such as T5, this takes the encoder alone.
        is_known = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        loader = transformers.AutoModelForTextEncoding if is_known else transformers.AutoModel
        options |= {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        network, report = loader.from_pretrained(source, config=config, **options)
    accepted = inspect.signature(network.forward).parameters
    if "input_ids" not in accepted or {"pixel_values", "decoder_input_ids"} & set(accepted):
        raise InputError(f"{source} is a {config.model_type} model, not an encoder of text alone.")
    # BERT's pooler is for its pretraining, and is often left out.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(
            f"{source} lacks weights that its features depend on, which would be random: "
            f"{some(missing, 3)}. Choose another backbone."
        )
    network.config.use_cache = False
    return network


def _load_tokenizer(source: str, **place: Any) -> Any:
    with without_reports():
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source, trust_remote_code=False, **place
        )
    # Without its files, transformers makes a tokeniser to which every word is unknown.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(
        tokenizer.all_special_tokens
    ):
        raise InputError(f"{source} has no tokeniser that can be used: it needs a tokenizer.json.")
    return tokenizer


def _positions(network: Any) -> int:
    """The most tokens that it has positions for, or 0 if it does not say."""
    # RoBERTa and its kin start counting after their padding token.
    first = getattr(getattr(network, "embeddings", None), "padding_idx", None)
    total = getattr(network.config, "max_position_embeddings", 0)
    return total - (0 if first is None else first + 1)
