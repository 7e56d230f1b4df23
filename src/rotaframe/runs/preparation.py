"""Reading, checking and planning all that a run needs, before it writes anything."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from rotaframe.compute import int8
from rotaframe.compute.machine import Machine
from rotaframe.compute.precision import Precision, native_precisions
from rotaframe.console import say, warn
from rotaframe.data.kinds.depth import choose_grey_range
from rotaframe.data.kinds.losses import losses_in
from rotaframe.data.readers.sources import Source
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.splits import join_copies
from rotaframe.encoders.images import ImageEncoder
from rotaframe.encoders.texts import TextEncoder
from rotaframe.errors import some
from rotaframe.methods.method import Method
from rotaframe.methods.registry import find_method
from rotaframe.models.backbone import Backbone
from rotaframe.models.catalog import DEFAULT_FOR_TEXT, open_backbone, open_text_backbone
from rotaframe.runs.columns import describe_columns, for_tuning, has_table, keep_kinds, kinds_in
from rotaframe.runs.modes import settle_mode
from rotaframe.runs.overrides import choose_recipe
from rotaframe.runs.plan import Facts, ImageFacts, Plan, Stage, TextFacts, describe, make_plan
from rotaframe.runs.records import Begun
from rotaframe.runs.settings import Settings
from rotaframe.runs.training_data import read_splits, screen_splits

if TYPE_CHECKING:
    from rotaframe.models.text import TextBackbone

_LEAST_SHARE_IN_WIDE_LAYERS = 0.5
LEAST_COSINE_IN_INT8 = 0.98


@dataclass(frozen=True)
class Prepared:
    """A plain record. Stages are built from it, and take only the parts that they need."""

    settings: Settings
    """With the mode, the recipe and a single stage's image size filled in."""
    method: Method
    splits: Splits
    machine: Machine
    backbone: Backbone | None
    """For the images."""
    text_backbone: "TextBackbone | None"
    facts: Facts
    plan: Plan

    def for_trial(self, method: Method, seed: int) -> "Prepared":
        """The same work, by another method or from another seed."""
        settings = self.settings.model_copy(update={"method": method.name, "seed": seed})
        facts = replace(self.facts, has_second_stage=method.second_stage is not None)
        plan = make_plan(settings, facts)
        return replace(self, settings=settings, method=method, facts=facts, plan=plan)


def prepare(
    data: Source, val: Source, test: Source, options: dict[str, Any], begun: Begun | None = None
) -> Prepared:
    """Cheap checks come first, so that a mistake shows at once. `begun` is for resuming."""
    begun = begun or Begun()
    method = find_method(options.get("method", "rbl"))
    settings = Settings.parse(options | {"method": method.name})
    choose_recipe(settings)
    splits = read_splits(data, val, test, settings)
    machine = Machine.find(settings.device, settings.workers)
    if begun.is_first_release:  # It read images, or else numbers.
        kinds = ["image"] if splits["train"].images is not None else ["number", "vector"]
        splits = {name: keep_kinds(each, kinds, "as it began") for name, each in splits.items()}
    backbone, text_backbone = None, None
    if splits["train"].images is not None:
        backbone = open_backbone(settings.backbone, as_first_released=begun.is_first_release)
        if settings.features == "both":
            backbone.add_inner_features()
    elif "text" in kinds_in(splits["train"]):
        if "backbone" not in settings.model_fields_set:
            settings = settings.model_copy(update={"backbone": DEFAULT_FOR_TEXT})
        text_backbone = open_text_backbone(settings.backbone)
    settings = settle_mode(settings, method, backbone or text_backbone)
    if settings.tune in ("rotate", "full"):
        splits = _for_tuning(splits)
    if backbone is not None and "text" in kinds_in(splits["train"]):
        text_backbone = open_text_backbone(DEFAULT_FOR_TEXT)
    splits = screen_splits(splits, settings.cache)
    train = splits["train"]
    if not begun.is_first_release:
        train = splits["train"] = replace(train, groups=join_copies(train.groups, train.content))

    precisions = native_precisions(machine.device) & begun.precisions
    images = None if backbone is None else _measure_images(train, backbone, begun)
    facts = Facts(len(train), machine.device.type, precisions, images, bool(method.second_stage))
    facts = replace(facts, has_table=not begun.is_first_release and has_table(train))
    if text_backbone is not None:
        facts = _with_texts(settings, facts, train, text_backbone, machine)
    if backbone is not None and not begun.plan:
        facts = _after_trying(make_plan(settings, facts), settings, facts, train, backbone, machine)
    plan = tuple(_as_far_as_possible(stage, settings, precisions) for stage in begun.plan)
    plan = plan or make_plan(settings, facts)
    if len(plan) == 1 and (preprocessing := plan[0].preprocessing):
        settings = settings.model_copy(update={"image_size": preprocessing.size})
    cut_short = losses_in(train, [text_backbone.tokenising]) if text_backbone else []
    for line in (*describe(plan, settings, facts), *describe_columns(train), *cut_short):
        say(line)
    return Prepared(settings, method, splits, machine, backbone, text_backbone, facts, plan)


def _for_tuning(splits: Splits) -> Splits:
    kept = {name: for_tuning(split) for name, split in splits.items()}
    if unused := [name for name in splits["train"].columns if name not in kept["train"].columns]:
        warn(f"Tuning leaves out the columns {some(unused)}. --tune frozen would use them.")
    return kept


def _measure_images(train: Samples, backbone: Backbone, begun: Begun) -> ImageFacts:
    assert train.images is not None
    sides, levels = np.asarray(train.images.sides), np.asarray(train.images.levels)
    return ImageFacts(
        typical_side=float(np.median(np.sqrt(sides.prod(1)))),
        shorter_side=float(np.median(sides.min(1))),
        expects=backbone.expects,
        pretrained=backbone.pretrained,
        gains_from_rounding=backbone.pretrained and _has_wide_layers(backbone),
        grey_range=None if begun.is_first_release else choose_grey_range(levels),
    )


def _with_texts(
    settings: Settings, facts: Facts, train: Samples, backbone: "TextBackbone", machine: Machine
) -> Facts:
    name = settings.backbone if facts.images is None else DEFAULT_FOR_TEXT
    # The table of token embeddings may hold most of the weights, but takes no time.
    blocks = nn.ModuleList(map(backbone.network.get_submodule, backbone.blocks()))
    texts = TextFacts(name, backbone.tokenising.most_tokens, _has_wide_layers(blocks or backbone))
    draft = make_plan(settings, replace(facts, texts=texts))
    if draft[0].precision == "int8" and settings.precision == "auto":
        cosine = TextEncoder(backbone).int8_cosine(train, machine)
        texts = replace(texts, survives_int8=machine.agree(cosine > LEAST_COSINE_IN_INT8))
    return replace(facts, texts=texts)


def _has_wide_layers(network: nn.Module) -> bool:
    return int8.share_in_int8(network) > _LEAST_SHARE_IN_WIDE_LAYERS


def _after_trying(
    draft: Plan,
    settings: Settings,
    facts: Facts,
    train: Samples,
    backbone: Backbone,
    machine: Machine,
) -> Facts:
    """Add what only running the backbone shows: sizes that it refuses, and the harm of int8."""
    images = facts.images
    assert images is not None
    for stage in draft:
        assert stage.preprocessing is not None
        size = stage.preprocessing.size
        if settings.image_size is None and backbone.size_near(size) != size:
            fixed = replace(images, expects=replace(images.expects, size_step=None))
            facts = replace(facts, images=fixed)
            return _after_trying(
                make_plan(settings, facts), settings, facts, train, backbone, machine
            )
        if stage.precision == "int8" and settings.precision == "auto":
            cosine = ImageEncoder.of_copy(backbone, stage.preprocessing).int8_cosine(train, machine)
            images = replace(images, survives_int8=machine.agree(cosine > LEAST_COSINE_IN_INT8))
    return replace(facts, images=images)


def _as_far_as_possible(stage: Stage, settings: Settings, native: frozenset[Precision]) -> Stage:
    """A stage that was planned on another machine gives up a rounding that this one lacks."""
    is_possible = stage.precision in native or settings.precision == "bf16"
    return stage if is_possible else replace(stage, precision="fp32")
