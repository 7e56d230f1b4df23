"""A backbone for texts, and the folder that it is saved in."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file
from torch import Tensor

from rotaframe.data.kinds.tokens import PADDING, Tokenising
from rotaframe.files import read_json, write_json
from rotaframe.models.backbone import BaseBackbone
from rotaframe.models.bert import Bert
from rotaframe.models.pooling import Pooler, Pooling

OWN_FILE = "rotaframe.json"


class TextBackbone(BaseBackbone):
    """Maps (B, L) token ids, with `PADDING` after each text's end, to (B, width) features."""

    pretrained = True
    network: Any

    def __init__(self, network: Any, pooler: Pooler, tokenising: Tokenising) -> None:
        super().__init__()
        self.network, self.pooler, self.tokenising = network, pooler, tokenising

    @classmethod
    def open(cls, folder: Path, *, frozen: bool) -> Self:
        """From a folder that `save` wrote. One that is to stay `frozen` opens sooner."""
        saved = read_json(folder / OWN_FILE)
        pooler = Pooler(TypeAdapter(Pooling).validate_python(saved.pop("pooling")))
        pooler.load_state_dict(load_file(folder / "pooler.safetensors"))
        tokenizer = (folder / "tokenizer.json").read_text(encoding="utf-8")
        if not (network := frozen and Bert.open(folder)):
            from rotaframe.models.sentence_files import load_network

            network = load_network(folder)
        return cls(network, pooler, Tokenising(tokenizer, **saved))

    def feature_blocks(self, tokens: Tensor) -> dict[str, Tensor]:
        mask = tokens != PADDING
        # Some networks number positions by looking for their own padding token.
        ids = tokens.where(mask, getattr(self.network.config, "pad_token_id", None) or 0)
        output = self.network(input_ids=ids, attention_mask=mask.long())
        return {"last": self.pooler(output.last_hidden_state, mask)}

    def save(self, folder: Path) -> None:
        if isinstance(self.network, Bert):
            self.network.save(folder)
        else:
            from rotaframe.models.towers import save_tower

            save_tower(self.network, self.network.config, folder)
        save_file(self.pooler.state_dict(), folder / "pooler.safetensors")
        saved: dict[str, Any] = asdict(self.tokenising) | {"pooling": asdict(self.pooler.pooling)}
        (folder / "tokenizer.json").write_text(saved.pop("tokenizer"), encoding="utf-8")
        write_json(folder / OWN_FILE, saved)

    def describe(self) -> str:
        network = self.network
        config = (
            network.config_json if isinstance(network, Bert) else network.config.to_json_string()
        )
        return f"transformers {version('transformers')} {config} {self.pooler.pooling}"
