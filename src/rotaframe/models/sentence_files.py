"""Reading what a sentence-transformers model declares around its transformer. No code is run."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import errors, hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from rotaframe.console import warn
from rotaframe.errors import InputError, some
from rotaframe.models.pooling import ACTIVATIONS, POOLS, Dense, Pooler, Pooling

# Older models have a flag for each pool, and lay the results out in this order.
_POOL_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


class Declared(NamedTuple):
    pooler: Pooler
    subfolder: str = ""
    """Where the transformer is."""
    most_tokens: int | None = None
    prompt: str = ""
    lower_case: bool = False


@dataclass(frozen=True)
class SentenceFiles:
    source: str
    """A folder, or a repository on the hub."""
    revision: str | None = None

    def read(self) -> Declared:
        """A model that declares nothing gets the mean of its tokens."""
        if not (modules := self._json("modules.json")):
            return Declared(Pooler(Pooling()))
        kinds = [self._kind(module) for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise self._unsupported(f"the modules {some(kinds, 10)}")
        transformer, pool, *rest = (module["path"] for module in modules)
        pooling = self._json(pool, "config.json", is_needed=True)
        steps = [
            self._dense(path) if kind == "Dense" else None
            for kind, path in zip(kinds[2:], rest, strict=True)
        ]
        pooler = Pooler(Pooling(self._pools(pooling), tuple(steps)))
        pooler.steps.load_state_dict(
            {
                name.replace("linear", f"{index}.0"): tensor
                for index, (step, path) in enumerate(zip(steps, rest, strict=True))
                for name, tensor in (self._weights(path) if step else {}).items()
            }
        )
        prompts = self._json("config_sentence_transformers.json")
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
        if prompt and not pooling.get("include_prompt", True):
            raise self._unsupported("a prompt that is left out of its pooling")
        config = self._json(transformer, "sentence_bert_config.json")
        length, lower_case = config.get("max_seq_length"), config.get("do_lower_case", False)
        return Declared(pooler, transformer, length, prompt, lower_case)

    def _kind(self, module: dict[str, Any]) -> str:
        name = module["type"]
        return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name

    def _pools(self, config: dict[str, Any]) -> tuple[str, ...]:
        flagged = [name for name, flag in _POOL_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
        named = config.get("pooling_mode") or flagged
        pools = (named,) if isinstance(named, str) else tuple(named)
        if not pools or set(pools) - set(POOLS):
            raise self._unsupported(f"an unknown pooling ({some(pools)})")
        return pools

    def _dense(self, path: str) -> Dense:
        config = self._json(path, "config.json", is_needed=True)
        activation = config.get("activation_function", "torch.nn.Tanh")
        name = activation.rpartition(".")[2]
        if not activation.startswith("torch.nn.") or name not in ACTIVATIONS:
            raise self._unsupported(f"the activation {activation}")
        if config.get("use_residual"):
            raise self._unsupported("a residual dense layer")
        return Dense(config["in_features"], config["out_features"], config.get("bias", True), name)

    def _weights(self, path: str) -> dict[str, Tensor]:
        if (file := self._find(path, "model.safetensors")) is None:
            raise InputError(
                f"{self.source} lacks {path}/model.safetensors. "
                "Pickled weights (.bin, .pth) are not opened, because they can run code."
            )
        return load_file(file)

    def _json(self, *parts: str, is_needed: bool = False) -> Any:
        if (file := self._find(*parts)) is None and is_needed:
            raise InputError(f"{self.source} lacks {'/'.join(parts)}.")
        return {} if file is None else json.loads(file.read_bytes())

    def _find(self, *parts: str) -> Path | None:
        name = "/".join(filter(None, parts))
        if (folder := Path(self.source)).is_dir():
            return folder / name if (folder / name).is_file() else None
        try:
            return Path(hf_hub_download(self.source, name, revision=self.revision))
        except errors.LocalEntryNotFoundError:
            if name == "modules.json":
                warn(
                    f"The hub did not say whether {self.source} has a pooling of its own. "
                    "The mean of its tokens is used."
                )
            return None
        except errors.EntryNotFoundError:
            return None

    def _unsupported(self, what: str) -> InputError:
        return InputError(f"{self.source} has {what}, which cannot be used. Choose another.")
