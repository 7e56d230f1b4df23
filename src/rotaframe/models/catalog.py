"""From a name or a folder to a backbone. timm and transformers load only when they are needed."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rotaframe.errors import InputError, first_line
from rotaframe.models.backbone import Backbone
from rotaframe.models.scratch import SCRATCH_NETWORKS, ScratchBackbone
from rotaframe.models.text import OWN_FILE, TextBackbone

DEFAULT_FOR_TEXT = "sentence-transformers/all-MiniLM-L6-v2"

_TOKENISER_FILES = ("*token*", "*vocab*", "*merges.txt", "*.model")
_TEXT_FILES = ("*config*.json", "modules.json", "*model*.safetensors*", *_TOKENISER_FILES)
# These were trained with a prompt, which their files do not declare.
_E5 = re.compile(r"\be5-(small|base|large)(?!.*instruct)")

_OFFLINE_CHOICES = (
    "Without a network, give --backbone a local model folder, or a network to train from scratch: "
    + ", ".join(SCRATCH_NETWORKS)
    + "."
)


def open_backbone(name: str | Path, *, as_first_released: bool = False) -> Backbone:
    """Open a paper's network, a model folder, a timm name or a Hugging Face repository.

    A name on the hub may end in `@revision`. A paper's network draws its weights from torch's
    generator, as any new module does; loading pretrained weights leaves every generator as it was.

    `as_first_released` gives the features that the heads of model and run formats 1 to 3 were
    fitted to. For some families those skip the network's last step or part of its preprocessing.
    """
    if isinstance(name, str) and name in SCRATCH_NETWORKS:
        return ScratchBackbone(name)
    with loading(name):
        if (folder := Path(name).expanduser()).is_dir():
            backbone = _from_folder(folder, as_first_released)
        else:
            backbone = _from_hub(str(name), as_first_released)
    backbone.as_first_released = as_first_released
    return backbone.eval()


def open_text_backbone(name: str, prompt: str | None = None) -> TextBackbone:
    """Open a sentence-transformers or Hugging Face encoder, from a folder or from the hub.

    `prompt` goes before every text, in place of the model's own.
    """
    from rotaframe.models.sentence_files import open_encoder

    with loading(name):
        if not ((folder := text_folder(name)) / "modules.json").is_file():
            _folder_config(folder)
        is_saved = (folder / OWN_FILE).is_file()
        backbone = TextBackbone.open(folder, frozen=False) if is_saved else open_encoder(folder)
    if prompt is None:
        prompt = backbone.tokenising.prompt or "query: " * bool(_E5.search(Path(name).name))
    backbone.tokenising = replace(backbone.tokenising, prompt=prompt)
    return backbone.eval()


def text_folder(name: str, files: Sequence[str] = _TEXT_FILES) -> Path:
    """A model's own folder, or one with these files of a repository, which is asked only once."""
    from huggingface_hub import snapshot_download

    from rotaframe.models.towers import without_reports

    if (folder := Path(name).expanduser()).is_dir():
        return folder
    repository, _, revision = name.partition("@")
    if "/" not in repository:
        raise InputError(
            f"Unknown backbone for text {name!r}. Give a model folder, or a Hugging Face "
            f"repository with its owner, as in {DEFAULT_FOR_TEXT}."
        )
    offline_choices = "Without a network, give --backbone a model folder."
    with _asking_the_hub(repository, revision, offline_choices), without_reports():
        wanted: dict[str, Any] = {"allow_patterns": list(files)}
        wanted["ignore_patterns"] = ["onnx/*", "openvino/*"]
        return Path(snapshot_download(repository, revision=revision or None, **wanted))


def is_downloaded(name: str) -> bool:
    """Whether a model folder or a repository's weights can be opened without a network."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_absolute() or Path(name).is_dir():
        return Path(name).is_dir()
    return isinstance(try_to_load_from_cache(name, "model.safetensors"), str)


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Leave torch's generator as it is, and name the backbone in any error."""
    try:
        with torch.random.fork_rng(devices=[]):
            # Parts that a checkpoint lacks, such as an unused pooler, must come out the same every
            # time, because the weights are part of the feature cache's key.
            torch.default_generator.manual_seed(0)
            yield
    except InputError:
        raise
    except Exception as error:  # The two libraries and the hub client raise many kinds.
        raise InputError(f"Cannot load the backbone {name}: {first_line(error)}") from error


def _folder_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{folder} is not a model folder: it needs config.json and safetensors weights. "
            "Pickled weights (.bin, .pth) are not opened, because they can run code."
        )
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def _from_folder(folder: Path, as_first_released: bool) -> Backbone:
    config = _folder_config(folder)
    if "rotaframe_network" in config:
        return ScratchBackbone.from_folder(folder, config["rotaframe_network"])
    if "architecture" in config and not (folder / "model.safetensors").is_file():
        raise InputError(f"{folder} holds a timm model, whose weights must be model.safetensors.")
    return _from_config(config, str(folder), None, f"local-dir:{folder}", as_first_released)


def _from_hub(name: str, as_first_released: bool) -> Backbone:
    from huggingface_hub import hf_hub_download

    model, _, revision = name.removeprefix("hf-hub:").partition("@")
    repository = model if "/" in model else _timm_repository(model)
    with _asking_the_hub(repository, revision, _OFFLINE_CHOICES):
        path = hf_hub_download(repository, "config.json", revision=revision or None)
    config = json.loads(Path(path).read_bytes())
    timm_source = f"hf-hub:{repository}@{revision}" if revision else f"hf-hub:{repository}"
    return _from_config(config, repository, revision or None, timm_source, as_first_released)


@contextmanager
def _asking_the_hub(repository: str, revision: str, offline_choices: str) -> Iterator[None]:
    from huggingface_hub import errors

    name = f"{repository}@{revision}" if revision else repository
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"The backbone {repository} is gated. Ask for access at "
            f"https://huggingface.co/{repository}, then run `hf auth login` or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no branch, tag or commit {revision!r}.") from None
    except errors.HFValidationError:
        raise InputError(f"Unknown backbone {name!r}: there is no such folder.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"Unknown backbone {name!r}: it is not a folder, or a model that the Hugging Face hub "
            f"will serve. {offline_choices}"
        ) from None
    except Exception as error:  # No connection, a proxy's refusal, offline mode...
        raise InputError(
            f"Cannot download the backbone {name!r} ({type(error).__name__}). "
            f"Check the name and the connection. {offline_choices}"
        ) from error


def _timm_repository(name: str) -> str:
    import timm

    try:
        repository = timm.models.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError:
        repository = None
    if not repository:
        raise InputError(
            f"Unknown backbone {name!r}. Give a pretrained timm model (resnet18.a1_in1k), a "
            "Hugging Face repository (facebook/dinov2-small), a model folder, or one of: "
            f"{', '.join(SCRATCH_NETWORKS)}."
        )
    return repository


def _from_config(
    config: dict[str, Any],
    source: str,
    revision: str | None,
    timm_source: str,
    as_first_released: bool,
) -> Backbone:
    if "architecture" in config:
        from rotaframe.models.from_timm import TimmBackbone

        return TimmBackbone(
            timm_source, config.get("model_args"), as_first_released=as_first_released
        )
    from rotaframe.models.from_transformers import TransformersBackbone

    return TransformersBackbone(source, revision, as_first_released=as_first_released)
