"""Backbones from timm."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor

from rotaframe.errors import InputError
from rotaframe.models.backbone import Backbone, Expects, stretched


class TimmBackbone(Backbone):
    """A timm model's pooled features. `source` is anything that `timm.create_model` takes."""

    pretrained = True

    def __init__(
        self,
        source: str,
        arguments: dict[str, Any] | None = None,
        *,
        as_first_released: bool = False,
    ) -> None:
        super().__init__()
        model = timm.create_model(source, pretrained=True, num_classes=0)
        self.network = model
        self._config = dict(model.pretrained_cfg)
        self._arguments = dict(arguments or {})
        data = timm.data.resolve_model_data_config(model)
        step: int | None = 16
        if self._config.get("fixed_input_size"):
            # Plain vision transformers can resample their position embeddings; little else can.
            resizable = isinstance(model, timm.models.VisionTransformer)
            step = model.patch_embed.patch_size[0] if resizable else None
        self.expects = Expects(
            size=data["input_size"][-1],
            mean=tuple(data["mean"]),
            std=tuple(data["std"]),
            interpolation=data["interpolation"],
            crop_fraction=min(data["crop_pct"], 1.0),
            size_step=step,
        )
        self._checks_size = not as_first_released
        if as_first_released:
            return
        if isinstance(model, timm.models.VisionTransformer):
            # A hybrid's patches are cut from a map that its convolutions have already reduced.
            self.expects = replace(self.expects, size_step=model.patch_embed.feat_ratio())
        if data["crop_mode"] != "center":
            # "border" pads the whole image to a square, and stretching it comes nearest to that.
            share = min(data["crop_pct"], 1.0) if data["crop_mode"] == "squash" else 1.0
            self.expects = replace(self.expects, crop_fraction=stretched(share))

    def feature_blocks(self, images: Tensor) -> dict[str, Tensor]:
        return {"last": self.network(images)}

    def resize(self, size: int) -> None:
        if isinstance(self.network, timm.models.VisionTransformer):
            if self._checks_size and not self._can_be_built_at(size):
                raise InputError(
                    f"This backbone could not be loaded again at {size} px. "
                    f"Give --image-size a multiple of {self.expects.size_step}."
                )
            self.network.set_input_size(img_size=(size, size))
            self._arguments["img_size"] = size
            self._config["input_size"] = (3, size, size)

    def save(self, folder: Path) -> None:
        """Write timm's own folder layout, which timm keeps readable across its releases."""
        sources = ("url", "hf_hub_id", "hf_hub_filename", "file", "source", "custom_load")
        config = {
            "architecture": self._config["architecture"],
            "num_classes": 0,
            "model_args": self._arguments,
            "pretrained_cfg": {k: v for k, v in self._config.items() if k not in sources},
        }
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        state = {name: value.contiguous() for name, value in self.network.state_dict().items()}
        save_file(state, folder / "model.safetensors")

    def describe(self) -> str:
        return f"timm {timm.__version__} {self._arguments} {self.network}"

    def _can_be_built_at(self, size: int) -> bool:
        """timm resizes a network to sizes at which it will not build one, as loading does."""
        try:
            with torch.device("meta"):
                timm.create_model(
                    self._config["architecture"], **self._arguments | {"img_size": size}
                )
        except AssertionError:
            return False
        return True
