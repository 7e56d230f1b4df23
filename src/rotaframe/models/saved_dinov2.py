"""A saved model's DINOv2, the default backbone, in torch alone.

Importing transformers would be over half of the time that predicting one photo takes.
"""

import json
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.models.backbone import Backbone, Expects

_USUAL = {"model_type": "dinov2", "hidden_act": "gelu", "use_swiglu_ffn": False}


class SavedDinov2(Backbone):
    """The features and the cache of the `TransformersBackbone` that wrote `folder`, at one size."""

    pretrained = True
    network: Any

    def __init__(self, folder: Path, size: int) -> None:
        super().__init__()
        self._files = {file.name: file.read_text("utf-8") for file in folder.glob("*.json")}
        self._config, self.expects = json.loads(self._files["config.json"]), Expects(size)
        self.network = _modules_of(load_file(folder / "model.safetensors"))

    @staticmethod
    def can_open(folder: Path) -> bool:
        config = json.loads((folder / "config.json").read_bytes())
        # Another processor might reorder the channels.
        return _USUAL.items() <= config.items() and (
            b"BitImageProcessor" in (folder / "preprocessor_config.json").read_bytes()
        )

    def add_inner_features(self) -> None:
        self.has_inner_features = True

    def blocks(self) -> list[str]:
        return [f"encoder.layer.{index}" for index in range(self._config["num_hidden_layers"])]

    def feature_blocks(self, images: Tensor) -> dict[str, Tensor]:
        tokens, blocks, inner = self._embedded(images), self.blocks(), {}
        for name in blocks:
            tokens = self._after(self.network.get_submodule(name), tokens)
            if self.has_inner_features and name == blocks[-1 - math.ceil(len(blocks) / 4)]:
                inner = {"inner": F.layer_norm(tokens, tokens.shape[2:])}
        found = {"last": self._normed(self.network.layernorm, tokens), **inner}
        return {name: torch.cat([x[:, 0], x[:, 1:].mean(1)], dim=1) for name, x in found.items()}

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name, content in self._files.items():
            (folder / name).write_text(content, "utf-8")
        state = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        save_file(state, folder / "model.safetensors", {"format": "pt"})

    def describe(self) -> str:
        inner = " with inner features" * self.has_inner_features
        return f"transformers {version('transformers')} {self._files['config.json']}{inner}"

    def _embedded(self, images: Tensor) -> Tensor:
        parts, stride = self.network.embeddings, self._config["patch_size"]
        projection, places = parts.patch_embeddings.projection, parts.position_embeddings
        patches = F.conv2d(images, projection.weight, projection.bias, stride)
        grid = places[:, 1:].unflatten(1, (math.isqrt(places.shape[1] - 1), -1)).permute(0, 3, 1, 2)
        patches = patches + F.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = (parts.cls_token + places[:, :1]).expand(images.shape[0], -1, -1)
        return torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1)

    def _after(self, block: Any, tokens: Tensor) -> Tensor:
        normed, heads = self._normed(block.norm1, tokens), self._config["num_attention_heads"]
        query, key, value = (
            getattr(block.attention.attention, name)(normed)
            .unflatten(2, (heads, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + block.attention.output.dense(mixed) * block.layer_scale1.lambda1
        hidden = F.gelu(block.mlp.fc1(self._normed(block.norm2, tokens)))
        return tokens + block.mlp.fc2(hidden) * block.layer_scale2.lambda1

    def _normed(self, norm: Any, tokens: Tensor) -> Tensor:
        epsilon = self._config["layer_norm_eps"]
        return F.layer_norm(tokens, tokens.shape[2:], norm.weight, norm.bias, epsilon)


def _modules_of(state: dict[str, Tensor]) -> nn.Module:
    """A tree of modules with this state. Linear layers are real ones, so that int8 finds them."""
    module = nn.Module()
    if "weight" in state and state["weight"].ndim == 2:
        outputs, inputs = state["weight"].shape
        module = nn.Linear(inputs, outputs, bias="bias" in state, device="meta")
    children: dict[str, dict[str, Tensor]] = {}
    for name, tensor in state.items():
        child, _, rest = name.partition(".")
        if rest:
            children.setdefault(child, {})[rest] = tensor
        else:
            setattr(module, name, nn.Parameter(tensor))
    for child, own in children.items():
        module.add_module(child, _modules_of(own))
    return module
