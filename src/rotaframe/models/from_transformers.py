"""Backbones from Hugging Face transformers."""

import inspect
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.errors import InputError
from rotaframe.models.backbone import Backbone, Expects

_this_thread = threading.local()


class TransformersBackbone(Backbone):
    """A vision model's class token beside its mean patch token, or its pooled map if it has none.

    Inner features are the same pair from three quarters of the depth. They are less tied to the
    pretraining images, so they help most with images unlike those.

    Of an image-and-text model such as CLIP only the vision tower is kept.
    """

    pretrained = True

    def __init__(self, source: str) -> None:
        super().__init__()
        options = {"trust_remote_code": False}
        with _quietly(), torch.random.fork_rng(devices=[]):
            # Parts that the checkpoint lacks, such as an unused pooler, must come out the same
            # every time, because the weights are part of the feature cache's key.
            torch.manual_seed(0)
            config = transformers.AutoConfig.from_pretrained(source, **options)
            config = getattr(config, "vision_config", config)
            model = transformers.AutoModel.from_pretrained(
                source, config=config, use_safetensors=True, dtype=torch.float32, **options
            )
            accepted = inspect.signature(model.forward).parameters
            if "pixel_values" not in accepted:
                raise InputError(f"{source} is a {config.model_type} model, which takes no images.")
            self._processor = transformers.AutoImageProcessor.from_pretrained(source, **options)
        self.network = model
        self._config = config
        stretch = "interpolate_pos_encoding"
        self._arguments = {stretch: True} if stretch in accepted else {}
        names = [name for name, _ in model.named_parameters()]
        self._has_class_token = any(n.endswith(("cls_token", "class_embedding")) for n in names)
        self._registers = getattr(config, "num_register_tokens", 0)
        self.expects = _read_expectations(self._processor, config)

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(pixel_values=images, **self._arguments)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            pooled = getattr(output, "pooler_output", None)
            return hidden.mean((2, 3)) if pooled is None else pooled.flatten(1)
        if not self._has_class_token:
            return hidden.mean(1)
        if not self.has_inner_features:
            return self._pooled(hidden)
        inner = vars(_this_thread).pop("inner_tokens")
        inner = F.layer_norm(inner, inner.shape[2:])
        return torch.cat([self._pooled(hidden), self._pooled(inner)], dim=1)

    def add_inner_features(self) -> None:
        blocks = self.blocks()
        is_one_stack = len(blocks) == getattr(self._config, "num_hidden_layers", None)
        if self._has_class_token and is_one_stack and len(blocks) > 1:
            inner = self.network.get_submodule(blocks[-1 - math.ceil(len(blocks) / 4)])
            # `output_hidden_states` would keep every block's, by hooks that cannot be pickled.
            inner.register_forward_hook(_keep_inner_tokens)
            self.has_inner_features = True

    def save(self, folder: Path) -> None:
        """Write the hub's layout, whose tensor names outlast the renaming of modules."""
        model: Any = self.network.to(memory_format=torch.contiguous_format)
        with _quietly():
            model.save_pretrained(folder)
            self._processor.save_pretrained(folder)

    def describe(self) -> str:
        inner = " with inner features" if self.has_inner_features else ""
        return f"transformers {transformers.__version__} {self._config.to_json_string()}{inner}"

    def _pooled(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, 1 + self._registers :].mean(1)], dim=1)


def _keep_inner_tokens(block: nn.Module, inputs: Any, output: Any) -> None:
    _this_thread.inner_tokens = output[0] if isinstance(output, tuple) else output


def _read_expectations(processor: Any, config: Any) -> Expects:
    def side(size: Any) -> int:
        return size.get("shortest_edge") or size.get("height")

    size, crop_fraction = side(processor.size), 1.0
    if getattr(processor, "do_center_crop", False):
        crop_fraction = min(side(processor.crop_size) / size, 1.0)
        size = side(processor.crop_size)
    elif getattr(processor, "crop_pct", None) and size < 384:
        crop_fraction = processor.crop_pct
    patch = getattr(config, "patch_size", None)
    normalises = getattr(processor, "do_normalize", False)
    return Expects(
        size=size,
        mean=tuple(processor.image_mean) if normalises else (0.0, 0.0, 0.0),
        std=tuple(processor.image_std) if normalises else (1.0, 1.0, 1.0),
        interpolation=Image.Resampling(processor.resample).name.lower(),
        crop_fraction=crop_fraction,
        size_step=patch if isinstance(patch, int) and patch >= 8 else 32,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the report of unused classifier weights, which a backbone always leaves behind."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
