"""BERT for prediction, without transformers, whose import takes longer than all else together."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

_USUAL = {"model_type": "bert", "hidden_act": "gelu", "is_decoder": False}


class Bert(nn.Module):
    """transformers' `BertModel` in eval mode, with the same weights under the same names."""

    def __init__(self, config_json: str) -> None:
        super().__init__()
        self.config_json = config_json
        self.config = config = SimpleNamespace(**json.loads(config_json))
        width, inner = config.hidden_size, config.intermediate_size

        def group(**parts: nn.Module) -> Any:
            return nn.ModuleDict(parts)

        def table(rows: int) -> nn.Module:
            return nn.Embedding.from_pretrained(torch.empty(rows, width))

        def output(inputs: int) -> Any:
            norm = nn.LayerNorm(width, config.layer_norm_eps)
            return group(dense=nn.Linear(inputs, width), LayerNorm=norm)

        def layer() -> Any:
            views = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
            return group(
                attention=group(self=group(**views), output=output(width)),
                intermediate=group(dense=nn.Linear(width, inner)),
                output=output(inner),
            )

        self.embeddings = group(
            word_embeddings=table(config.vocab_size),
            position_embeddings=table(config.max_position_embeddings),
            token_type_embeddings=table(config.type_vocab_size),
            LayerNorm=nn.LayerNorm(width, config.layer_norm_eps),
        )
        self.encoder = group(layer=nn.ModuleList(layer() for _ in range(config.num_hidden_layers)))
        self.pooler = group(dense=nn.Linear(width, width))

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None if the folder holds another kind of network."""
        config_json = (folder / "config.json").read_text(encoding="utf-8")
        if not _USUAL.items() <= json.loads(config_json).items():
            return None
        network, weights = cls(config_json), load_file(folder / "model.safetensors")
        # transformers saves a norm's weights under the names that the checkpoint had.
        weights = {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
            for name, tensor in weights.items()
        }
        network.load_state_dict(weights)
        return network

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "config.json").write_text(self.config_json, encoding="utf-8")
        save_file(self.state_dict(), folder / "model.safetensors", {"format": "pt"})

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> SimpleNamespace:
        words, places, types, norm = self.embeddings.values()
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        hidden = norm(words(input_ids) + types.weight[0] + places(positions))
        heads, mask = self.config.num_attention_heads, attention_mask.bool()[:, None, None]
        for layer in self.encoder.layer:
            views = (each(hidden) for each in layer.attention.self.values())
            query, key, value = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in views)
            mixed = F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
            dense, norm = layer.attention.output.values()
            hidden = norm(dense(mixed.flatten(2)) + hidden)
            dense, norm = layer.output.values()
            hidden = norm(dense(F.gelu(layer.intermediate.dense(hidden))) + hidden)
        return SimpleNamespace(last_hidden_state=hidden)
