"""From a name or a folder to a backbone. timm and transformers load only when they are needed."""

import json
from pathlib import Path
from typing import Any

import torch

from rotaframe.errors import InputError, first_line
from rotaframe.models.backbone import Backbone
from rotaframe.models.scratch import SCRATCH_NETWORKS, ScratchBackbone

_OFFLINE_CHOICES = (
    "Without a network, give --backbone a local model folder, or a network to train from scratch: "
    + ", ".join(SCRATCH_NETWORKS)
    + "."
)


def open_backbone(name: str | Path) -> Backbone:
    """Open a paper's network, a model folder, a timm name or a Hugging Face repository."""
    if isinstance(name, str) and name in SCRATCH_NETWORKS:
        return ScratchBackbone(name)
    try:
        folder = Path(name).expanduser()
        return (_from_folder(folder) if folder.is_dir() else _from_hub(str(name))).eval()
    except InputError:
        raise
    except Exception as error:  # The two libraries and the hub client raise many kinds.
        raise InputError(f"Cannot load the backbone {name}: {first_line(error)}") from error


def feature_width(backbone: Backbone, size: int) -> int:
    """The width of the features, found by running one blank image of this size."""
    device, was_training = next(backbone.parameters()).device, backbone.training
    try:
        with torch.no_grad():
            return backbone.eval()(torch.zeros(1, 3, size, size, device=device)).shape[1]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The backbone cannot take {size} px images ({first_line(error)}). "
            f"Try --image-size {backbone.expects.size}."
        ) from error
    finally:
        backbone.train(was_training)


def _from_folder(folder: Path) -> Backbone:
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{folder} is not a model folder: it needs config.json and safetensors weights. "
            "Pickled weights (.bin, .pth) are not opened, because they can run code."
        )
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if "rotaframe_network" in config:
        return ScratchBackbone.from_folder(folder, config["rotaframe_network"])
    if "architecture" in config and not (folder / "model.safetensors").is_file():
        raise InputError(f"{folder} holds a timm model, whose weights must be model.safetensors.")
    return _from_config(config, str(folder), timm_prefix="local-dir:")


def _from_hub(name: str) -> Backbone:
    from huggingface_hub import errors, hf_hub_download

    repository = name.removeprefix("hf-hub:") if "/" in name else _timm_repository(name)
    try:
        config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    except errors.HFValidationError:
        raise InputError(f"Unknown backbone {name!r}: there is no such folder.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"Unknown backbone {name!r}: it is not a folder, or a model that the Hugging Face hub "
            f"will serve. {_OFFLINE_CHOICES}"
        ) from None
    except Exception as error:  # No connection, a proxy's refusal, offline mode...
        raise InputError(
            f"Cannot download the backbone {name!r} ({type(error).__name__}). "
            f"Check the name and the connection. {_OFFLINE_CHOICES}"
        ) from error
    return _from_config(config, repository, timm_prefix="hf-hub:")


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


def _from_config(config: dict[str, Any], source: str, *, timm_prefix: str) -> Backbone:
    if "architecture" in config:
        from rotaframe.models.from_timm import TimmBackbone

        return TimmBackbone(timm_prefix + source, config.get("model_args"))
    from rotaframe.models.from_transformers import TransformersBackbone

    return TransformersBackbone(source)
