"""Loading the part of a Hugging Face checkpoint that a backbone needs."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers


def load_tower(
    source: str, config: Any, *, look_inside: bool, **options: Any
) -> tuple[Any, list[str]]:
    """The network that `config` describes, and the names of the weights that `source` lacks.

    transformers fills those with random numbers. With `look_inside`, they are also sought under a
    prefix, which is how a model of images and text keeps its vision tower.
    """
    options |= {"config": config, "use_safetensors": True, "dtype": torch.float32}
    options |= {"output_loading_info": True}
    network, report = transformers.AutoModel.from_pretrained(source, **options)
    prefixes = Counter(
        spare.removesuffix(missing)
        for missing in sorted(report["missing_keys"])
        for spare in sorted(report["unexpected_keys"])
        if spare.endswith(f".{missing}")
    )
    if look_inside and prefixes:
        renaming = {f"^{re.escape(prefixes.most_common(1)[0][0])}": ""}
        found, report = transformers.AutoModel.from_pretrained(
            source, key_mapping=renaming, **options
        )
        # `found` would put the prefix back when it is saved.
        network.load_state_dict(found.state_dict(), assign=True)
    return network, sorted(report["missing_keys"])


def save_tower(network: Any, config: Any, folder: Path) -> None:
    """Write the hub's layout, with the `config` that it was opened by.

    transformers would note the network's class and precision in it. The config is part of the
    feature cache's key, so the saved model would then find none of its own run's features.
    """
    content, architectures = config.to_json_string(), network.config.architectures
    with without_reports():
        network.save_pretrained(folder)
    network.config.architectures = architectures
    (folder / "config.json").write_text(content, encoding="utf-8")


@contextmanager
def without_reports() -> Iterator[None]:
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
