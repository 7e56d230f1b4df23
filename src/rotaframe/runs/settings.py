"""Every setting of a run. Nothing here imports torch."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rotaframe.compute.clock import seconds_in
from rotaframe.data.reading import Reading
from rotaframe.tuning.rotation_settings import RotationSettings


def _checked_duration(value: Any) -> str | None:
    if value is not None:
        seconds_in(str(value))
    return None if value is None else str(value)


class Settings(Reading):
    method: str = "rbl"
    """The long-tail method; `rotaframe methods` lists them. Its own settings may follow its name,
    as in focal:gamma=1."""
    backbone: Annotated[str, BeforeValidator(str)] = "facebook/dinov2-small"
    """A timm or Hugging Face model, by name or folder; or, from scratch, resnet20, resnet32,
    resnet18, resnext50, cnn6, cnn9, wide-cnn9 or mlp. A+B joins frozen ones. For texts, a
    sentence-transformers or Hugging Face encoder; their default is a MiniLM, English or
    multilingual as they need."""
    text_prompt: str | None = None
    """What to put before every text, such as "query: ". Default: the backbone's own."""
    preset: Literal["fast", "best"] | None = None
    """The best model within 10 minutes, or within an hour. It joins several backbones, up to
    about 2 GB of downloads, unless --backbone is given. From scratch: 30 epochs, or 150."""
    class_names: Path | None = None
    """A table or JSON file of labels and descriptions, for texts, or for images through SigLIP 2
    or CLIP. It may add classes that have no samples. Default: the labels themselves."""
    taxonomy: Path | None = None
    """A CSV file of the classes, beside a path such as birds/owls or a column for each rank. The
    model keeps it, to give a broader answer where the class is unsure."""
    all_images: bool = False
    """On frozen features, go on adding images to the common classes when they no longer help."""
    picked_samples: bool = False
    """The samples were chosen, as in a review, so call any score optimistic but that on --test."""
    tune: Literal["auto", "frozen", "rotate", "full"] | None = None
    """How much of the backbone learns; auto tries frozen, then rotate, and keeps the better.
    Default: frozen, or full from scratch."""
    recipe: str | None = None
    """How to tune: fast, standard, finetune, paper (RBL's Table 1), paper-imagenet or opt (the
    OPT poster). Default: fast from scratch (standard if rotating), finetune otherwise."""
    image_size: int | None = Field(default=None, ge=4, le=4096)
    """The side of the backbone's input. Default: chosen for the images and the device."""
    features: Literal["both", "last"] = "both"
    """Of a Hugging Face vision transformer: its last and an inner block's, or the last's alone."""
    epochs: int | None = Field(default=None, ge=1)
    """Default: the recipe's."""
    batch_size: int | None = Field(default=None, ge=2)
    """Samples a step on each process. Default: the recipe's."""
    lr: float | None = Field(default=None, gt=0)
    """The peak learning rate. Default: the recipe's."""
    weight_decay: float | None = Field(default=None, ge=0)
    """Default: the recipe's."""
    augment: str | None = None
    """none, flip, shift, nudge, crop, jitter or autoaugment. Default: the recipe's, without its
    flip if mirroring would merge classes."""
    mirror: Literal["auto", "never"] = "auto"
    """Whether a model may average each image with mirrored or turned views, at a pass each."""
    refit: Literal["auto", "never"] = "auto"
    """Whether rbl's head may be replaced by its closed form, or stacked with other heads."""
    class_cap: int | None = Field(default=None, ge=0)
    """At most this many samples of a class in an epoch; 0 for all. Default: the recipe's."""
    projection: int | None = Field(default=None, ge=0)
    """The width of a linear layer before the head; 0 for none. Default: the recipe's."""
    last_blocks: int | None = Field(default=None, ge=0)
    """Tune only this many of the backbone's last blocks; 0 for everything.
    Default: half of them when rotating a pretrained backbone."""
    penalty: Literal["energy", "orthogonal", "srip"] | None = None
    """A regulariser of the backbone's neurons."""
    penalty_weight: float = Field(default=1.0, ge=0)
    """A multiplier of that regulariser's usual weight."""
    rotation: RotationSettings = RotationSettings()
    """How the backbone's neurons are rotated."""
    val_fraction: float = Field(default=0.1, ge=0, lt=1)
    """The share held out when tuning without validation data. By default, training from scratch
    holds out less of the common classes."""
    stop_after: int | None = Field(default=None, ge=1)
    """Stop after this many epochs, leaving the schedule as it is."""
    time_limit: Annotated[str | None, BeforeValidator(_checked_duration)] = None
    """Shorten training to end with a model in about this long: 90s, 30m, 2h."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides starts, batches and augmentation."""
    folds: Literal["auto", "random", "blocks"] = "auto"
    """auto keeps related samples together: repeating ids, near copies, bursts and runs in time.
    random does so only for exact copies and --group-column; blocks always follows the order."""
    split_seed: int = Field(default=0, ge=0)
    """Decides the validation split and the folds."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where the backbone runs."""
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """Default: bf16 on a CUDA device that has it. On an x86 CPU, a pretrained transformer runs in
    bf16 if the processor has it, or else in int8 while frozen. Otherwise fp32."""
    workers: int | None = Field(default=None, ge=0)
    """Processes that load images ahead. Default: up to 8 beside a GPU on Linux, otherwise none."""
    cache: Path | None = None
    """Where features are kept. Default: $ROTAFRAME_CACHE, or ~/.cache/rotaframe."""
