"""Opening a sentence-transformers or Hugging Face encoder from its folder. No code of it is run."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from rotaframe.console import say
from rotaframe.data.kinds.tokens import Tokenising
from rotaframe.errors import some
from rotaframe.models.pooling import ACTIVATIONS, POOLS, Dense, Pooler, Pooling
from rotaframe.models.text import TextBackbone
from rotaframe.models.towers import without_reports

_USUAL_TOKENS = 512
# A tokeniser that has no limit gives a huge one.
_NO_LIMIT = 10**9
# Older models have a flag for each pool, and lay the results out in this order.
_POOL_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


def open_encoder(folder: Path) -> TextBackbone:
    """With the pooling, prompt and length that it declares, or else the mean of its tokens."""
    prompts = _json(folder / "config_sentence_transformers.json")
    prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    pooler = Pooler(Pooling())
    if modules := _json(folder / "modules.json"):
        kinds = list(map(_kind, modules))
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
            raise _unsupported(f"the modules {some(kinds, 10)}")
        folder, pool, *rest = (folder / module["path"] for module in modules)
        dense = [
            path if kind == "Dense" else None for kind, path in zip(kinds[2:], rest, strict=True)
        ]
        pooler = _pooler(json.loads((pool / "config.json").read_bytes()), dense, prompt)
    config = _json(folder / "sentence_bert_config.json")
    if "message" in (config.get("modality_config") or ()):
        raise _unsupported("a chat template")
    network, tokenizer = load_network(folder), _load_tokenizer(folder)
    if not modules:
        say("The backbone declares no pooling, so the mean of its tokens is used")
    lengths = (config.get("max_seq_length") or tokenizer.model_max_length, _positions(network))
    most = min((each for each in lengths if 0 < each < _NO_LIMIT), default=_USUAL_TOKENS)
    content, lower_case = tokenizer.backend_tokenizer.to_str(), config.get("do_lower_case", False)
    return TextBackbone(network, pooler, Tokenising(content, most, prompt, lower_case))


def load_network(folder: Path) -> Any:
    options: dict[str, Any] = {"trust_remote_code": False}
    with without_reports():
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        # Of a model such as T5, this takes the encoder alone.
        is_known = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        loader = transformers.AutoModelForTextEncoding if is_known else transformers.AutoModel
        options |= {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
        network, report = loader.from_pretrained(folder, config=config, **options)
    accepted = inspect.signature(network.forward).parameters
    if "input_ids" not in accepted or {"pixel_values", "decoder_input_ids"} & set(accepted):
        raise ValueError(f"it is a {config.model_type} model, not an encoder of text alone.")
    # BERT's pooler is for its pretraining, and is often left out.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(
            f"it lacks weights that its features depend on, which would be random: "
            f"{some(missing, 3)}."
        )
    network.config.use_cache = False
    return network


def _load_tokenizer(folder: Path) -> Any:
    with without_reports():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers makes a tokeniser to which every word is unknown.
    has_words = len(tokenizer) > len(tokenizer.all_special_tokens)
    if not (has_words and hasattr(tokenizer, "backend_tokenizer")):
        raise ValueError("it has no tokeniser that can be used: it needs a tokenizer.json.")
    return tokenizer


def _positions(network: Any) -> int:
    """The most tokens that it has positions for, or 0 if it does not say."""
    # RoBERTa and its kin start counting after their padding token.
    first = getattr(getattr(network, "embeddings", None), "padding_idx", None)
    total = getattr(network.config, "max_position_embeddings", 0)
    return total - (0 if first is None else first + 1)


def _kind(module: dict[str, Any]) -> str:
    name = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _pooler(config: dict[str, Any], steps: list[Path | None], prompt: str) -> Pooler:
    """A step is the folder of a dense layer, or None for scaling to unit length."""
    flagged = [name for name, flag in _POOL_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    pools = (named,) if isinstance(named, str) else tuple(named)
    if not pools or set(pools) - set(POOLS):
        raise _unsupported(f"an unknown pooling ({some(pools)})")
    if prompt and not config.get("include_prompt", True):
        raise _unsupported("a prompt that is left out of its pooling")
    pooler = Pooler(Pooling(pools, tuple(_dense(step) if step else None for step in steps)))
    pooler.steps.load_state_dict(
        {
            name.replace("linear", f"{index}.0"): tensor
            for index, step in enumerate(steps)
            for name, tensor in (load_file(step / "model.safetensors") if step else {}).items()
        }
    )
    return pooler


def _dense(folder: Path) -> Dense:
    config = json.loads((folder / "config.json").read_bytes())
    activation = config.get("activation_function", "torch.nn.Tanh")
    name = activation.rpartition(".")[2]
    if not activation.startswith("torch.nn.") or name not in ACTIVATIONS:
        raise _unsupported(f"the activation {activation}")
    if config.get("use_residual"):
        raise _unsupported("a residual dense layer")
    if not (folder / "model.safetensors").is_file():
        raise _unsupported("a dense layer without safetensors (pickled weights can run code)")
    return Dense(config["in_features"], config["out_features"], config.get("bias", True), name)


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _unsupported(what: str) -> ValueError:
    return ValueError(f"it has {what}, which cannot be used. Choose another.")
