"""Backbones from timm."""

import json
from pathlib import Path
from typing import Any

import timm
from safetensors.torch import save_file
from torch import Tensor

from rotaframe.models.backbone import Backbone, Expects


class TimmBackbone(Backbone):
    """A timm model's pooled features. `source` is anything that `timm.create_model` takes."""

    pretrained = True

    def __init__(self, source: str, arguments: dict[str, Any] | None = None) -> None:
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

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def resize(self, size: int) -> None:
        if isinstance(self.network, timm.models.VisionTransformer):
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
