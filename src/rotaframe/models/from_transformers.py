"""Backbones from Hugging Face transformers."""

import inspect
import math
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.console import warn
from rotaframe.errors import InputError, some
from rotaframe.models.backbone import Backbone
from rotaframe.models.class_names import READS_NAMES
from rotaframe.models.copies import for_trial, tapped
from rotaframe.models.processors import declared_input, measured_input
from rotaframe.models.towers import load_tower, save_tower, without_reports

# What some networks apply to their pooled output alone, and so leave out of their tokens.
_LAST_NORMS = ("post_layernorm", "pooler.layernorm")
_POOLS = ("head", "pooler")


class TransformersBackbone(Backbone):
    """A vision model's class token beside its mean patch token, or its own pooling if it has none.

    Inner features are the same pair from three quarters of the depth. They are less tied to the
    pretraining images, so they help most with images unlike those.

    Of an image-and-text model such as CLIP only the vision tower is kept.
    """

    pretrained = True

    def __init__(
        self, source: str, revision: str | None = None, *, as_first_released: bool = False
    ) -> None:
        super().__init__()
        corrected = not as_first_released
        options: dict[str, Any] = {"trust_remote_code": False, "revision": revision}
        with without_reports():
            config = transformers.AutoConfig.from_pretrained(source, **options)
            if config.model_type in READS_NAMES:
                self.text_tower = (source, revision)
            config = getattr(config, "vision_config", config)
            if corrected and config.model_type == "vit_mae":
                config.mask_ratio = 0.0  # It hides patches at random, even in eval mode.
            self.network, missing = load_tower(source, config, look_inside=corrected, **options)
            self._accepted = set(inspect.signature(self.network.forward).parameters)
            if "pixel_values" not in self._accepted:
                raise InputError(f"{source} is a {config.model_type} model, which takes no images.")
            self._processor = transformers.AutoImageProcessor.from_pretrained(source, **options)
        self._config = config
        for module in self.network.modules():
            if isinstance(module, nn.MultiheadAttention) and module.batch_first:
                module.register_forward_pre_hook(_tokens_first_in_memory)
        weights = [name for name, _ in self.network.named_parameters()]
        tokens = [name for name in weights if name.endswith(("cls_token", "class_embedding"))]
        # AIMv2's attention pool calls its query a class token, but it is not among the tokens.
        self._has_class_token = any(as_first_released or not n.startswith(_POOLS) for n in tokens)
        self._registers = getattr(config, "num_register_tokens", 0)
        self._inner_layer = ""

        self.expects, self._is_bgr = declared_input(self._processor, config), False
        self._last_step: str | None = None
        self._fixes_order = corrected and config.model_type == "vit_mae"
        if corrected:
            self.expects, self._is_bgr = measured_input(self._processor, config)
            steps = _LAST_NORMS if self._has_class_token else _POOLS
            self._last_step = next(
                (s for s in steps for n in weights if n.startswith(f"{s}.")), None
            )
        if missing and self._depends_on(missing):
            fault = (
                f"{source} lacks weights that its features depend on, which would be random: "
                f"{some(missing, 3)}."
            )
            if corrected:
                raise InputError(
                    f"{fault} Choose another backbone, or save its vision model alone."
                )
            warn(f"{fault} Train again from the start.")

    def feature_blocks(self, images: Tensor) -> dict[str, Tensor]:
        network = self.network
        heard: list[Any] = []
        if self.has_inner_features:
            # `output_hidden_states` would keep every layer's, by hooks that cannot be pickled.
            network = tapped(network, self._inner_layer, heard.append)
        blocks = {"last": self._last_features(network(**self._inputs(images)))}
        if self.has_inner_features:
            (output,) = heard
            tokens = output[0] if isinstance(output, tuple) else output
            blocks["inner"] = self._pair(F.layer_norm(tokens, tokens.shape[2:])).flatten(1)
        return blocks

    def add_inner_features(self) -> None:
        blocks = self.blocks()
        is_one_stack = len(blocks) == getattr(self._config, "num_hidden_layers", None)
        if self._has_class_token and is_one_stack and len(blocks) > 1:
            self._inner_layer = blocks[-1 - math.ceil(len(blocks) / 4)]
            self.has_inner_features = True

    def save(self, folder: Path) -> None:
        """Write the hub's layout, whose tensor names outlast the renaming of modules."""
        model: Any = self.network.to(memory_format=torch.contiguous_format)
        save_tower(model, self._config, folder)
        with without_reports():
            self._processor.save_pretrained(folder)

    def describe(self) -> str:
        extras = {
            " with inner features": self.has_inner_features,
            f" through {self._last_step}": self._last_step,
            " in BGR": self._is_bgr,
        }
        used = "".join(words for words, is_used in extras.items() if is_used)
        return f"transformers {transformers.__version__} {self._config.to_json_string()}{used}"

    def _inputs(self, images: Tensor) -> dict[str, Any]:
        inputs: dict[str, Any] = {"pixel_values": images.flip(1) if self._is_bgr else images}
        if "interpolate_pos_encoding" in self._accepted:
            inputs["interpolate_pos_encoding"] = True
        if "spatial_shapes" in self._accepted:
            inputs |= _as_patches(inputs["pixel_values"], self._config.patch_size)
        if self._fixes_order:
            # ViT-MAE sorts its patches by this noise, which it would otherwise draw.
            patches = (images.shape[-1] // self._config.patch_size) ** 2
            inputs["noise"] = torch.arange(patches, device=images.device).expand(
                images.shape[0], -1
            )
        return inputs

    def _last_features(self, output: Any) -> Tensor:
        hidden, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if hidden.ndim == 4:
            return hidden.mean((2, 3)) if pooled is None else pooled.flatten(1)
        if not self._has_class_token:
            return pooled if self._last_step and pooled is not None else hidden.mean(1)
        pair = self._pair(hidden)
        if self._last_step:
            pair = self.network.get_submodule(self._last_step)(pair)
        return pair.flatten(1)

    def _pair(self, tokens: Tensor) -> Tensor:
        """The class token and the mean patch token, (B, 2, d), of (B, tokens, d)."""
        return torch.stack([tokens[:, 0], tokens[:, 1 + self._registers :].mean(1)], dim=1)

    @torch.no_grad()
    def _depends_on(self, weights: list[str]) -> bool:
        """Whether NaN in these tensors reaches the features. An unused pooler's does not."""
        state = self.network.state_dict()
        spoilt = {
            f"network.{name}": torch.full_like(state[name], torch.nan)
            for name in weights
            if state[name].is_floating_point()
        }
        blank = torch.zeros(1, 3, self.expects.size, self.expects.size)
        return bool(torch.func.functional_call(for_trial(self), spoilt, blank).isnan().any())


def _tokens_first_in_memory(attention: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Otherwise an attention pool copies its weights for every token: a third of SigLIP's time."""
    if len(inputs) != 3 or inputs[1] is not inputs[2]:
        return inputs
    tokens = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], tokens, tokens


def _as_patches(images: Tensor, patch: int) -> dict[str, Tensor]:
    """(B, 3, H, W) images as NaFlex takes them: (B, patches, patch · patch · 3), and their grid."""
    grid = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    patches = grid.flatten(3).flatten(1, 2)
    return {
        "pixel_values": patches,
        "pixel_attention_mask": patches.new_ones(patches.shape[:2], dtype=torch.int32),
        "spatial_shapes": torch.tensor(grid.shape[1:3]).expand(images.shape[0], 2),
    }
