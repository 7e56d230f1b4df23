"""Reading, checking and planning all that a run needs, before it writes anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, get_args

from pydantic import TypeAdapter

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.precision import Precision, native_precisions
from rotaframe.console import say, warn
from rotaframe.data.kinds.losses import losses_in
from rotaframe.data.readers.class_names import read_class_names
from rotaframe.data.readers.sources import Source
from rotaframe.data.samples import Samples, Splits
from rotaframe.data.splits import MOST_HELD_OUT_PER_CLASS, sparing_cap
from rotaframe.data.taxonomy import Taxonomy
from rotaframe.encoders.columns import is_table
from rotaframe.encoders.texts import TextEncoder
from rotaframe.errors import InputError, some
from rotaframe.methods.method import Method
from rotaframe.methods.registry import find_method
from rotaframe.models.backbone import BaseBackbone
from rotaframe.runs.planning.candidates import (
    FOR_ANY_LANGUAGE,
    FOR_ENGLISH,
    PRESET_MODELS,
    Candidate,
    open_downloads,
    open_for_images,
    open_for_texts,
    split_backbones,
    with_class_names,
)
from rotaframe.runs.planning.columns import describe_columns, for_tuning, kinds_in
from rotaframe.runs.planning.image_facts import after_timing, after_trying, image_facts
from rotaframe.runs.planning.modes import settle_mode, settle_rotation
from rotaframe.runs.planning.overrides import choose_recipe
from rotaframe.runs.planning.plan import Facts, Plan, Stage, describe, make_plan
from rotaframe.runs.planning.text_facts import are_english, with_texts
from rotaframe.runs.planning.training_data import read_splits, screen_splits, with_related_grouped
from rotaframe.runs.settings import Settings


@dataclass(frozen=True)
class Prepared:
    """A plain record. Stages are built from it, and take only the parts that they need."""

    settings: Settings
    """With the mode, the recipe and a single stage's image size filled in."""
    method: Method
    splits: Splits
    machine: Machine
    candidates: Sequence[Candidate]
    """The backbones for the images, in the order of `settings.backbone`."""
    text_encoders: Sequence[TextEncoder]
    """Likewise for the texts. Beside images there is one."""
    facts: Facts
    plan: Plan
    descriptions: dict[str, str]
    """From --class-names."""

    @property
    def backbone(self) -> BaseBackbone | None:
        """The one that may be tuned."""
        return _first_backbone(self.candidates, self.text_encoders)

    def for_trial(self, method: Method, seed: int) -> "Prepared":
        """The same work, by another method or from another seed."""
        settings = self.settings.model_copy(update={"method": method.name, "seed": seed})
        facts = replace(self.facts, has_second_stage=method.second_stage is not None)
        plan = make_plan(settings, facts)
        return replace(self, settings=settings, method=method, facts=facts, plan=plan)


@dataclass(frozen=True)
class ResumeState:
    """What a run or a comparison that has begun must keep to. The defaults bind nothing."""

    plan: Plan = ()
    precisions: frozenset[Precision] = frozenset(get_args(Precision))
    most_held_out: int | None = None
    """A comparison plans afresh, but all of its trials must have one validation set."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        """Records before format 4 have no plan."""
        if not (plan := TypeAdapter(Plan).validate_python(record.get("plan", ()))):
            return cls()
        precisions = frozenset[Precision](["fp32", *(stage.precision for stage in plan)])
        return cls(plan, precisions, plan[-1].most_held_out)


def prepare(
    data: Source,
    val: Source,
    test: Source,
    options: dict[str, Any],
    begun: ResumeState | None = None,
    clock: Clock | None = None,
) -> Prepared:
    """Cheap checks come first, so that a mistake shows at once.

    Given the `clock` of a new run, a preset plans from measurement.
    """
    begun = begun or ResumeState()
    method = find_method(options.get("method", "rbl"))
    settings = Settings.parse(options | {"method": method.name})
    choose_recipe(settings)
    splits = read_splits(data, val, test, settings, settings.class_names)
    if settings.taxonomy is not None:
        taxonomy = Taxonomy.read(settings.taxonomy, splits["train"].classes, settings)
        splits["train"] = replace(splits["train"], taxonomy=taxonomy)
    machine = Machine.find(settings.device, settings.workers)
    kinds = kinds_in(splits["train"])
    candidates = _open_candidates(settings, method, clock) if "image" in kinds else []
    texts: Sequence[TextEncoder] = []
    if "text" in kinds and not candidates:
        texts = _open_texts(settings, method, splits["train"], clock)
    if settings.preset and len(candidates or texts) > 1:  # One tuned does not beat several.
        settings = settings.model_copy(update={"tune": settings.tune or "frozen"})
    settings = settle_mode(settings, method, _first_backbone(candidates, texts))
    if settings.tune in ("rotate", "full"):
        splits = _for_tuning(splits)
    elif "text" in kinds and candidates:
        texts = _open_texts(Settings(), method, splits["train"], clock)
        texts[0].title = None  # It shares the frame of the images.
    keep = settings.keep_columns + settings.category_columns
    splits = with_related_grouped(screen_splits(splits, settings.cache), settings.folds, keep)
    train = splits["train"]

    precisions = native_precisions(machine.device) & begun.precisions
    facts = Facts(
        len(train),
        machine.device.type,
        precisions,
        tuple(image_facts(train, each.backbone) for each in candidates),
        bool(method.second_stage),
        has_table=is_table(train),
        needs_every_sample=not method.closed_form,
        most_held_out=begun.most_held_out or _most_held_out(settings, train, candidates),
    )
    if texts:
        texts, facts = with_texts(settings, facts, train, texts, machine, clock)
    if candidates and not begun.plan:
        settings = settle_rotation(
            settings, candidates[0].backbone, train.labels, machine.processes
        )
        facts = after_trying(settings, facts, train, candidates, machine)
    plan = tuple(_as_far_as_possible(stage, settings, precisions) for stage in begun.plan)
    first = (plan or make_plan(settings, facts))[0]
    descriptions = {}
    if settings.class_names is not None:
        descriptions = read_class_names(settings.class_names, train.classes, settings)
    if texts and not candidates:
        for encoder in texts:
            encoder.descriptions = descriptions
        settings = settings.model_copy(update={"backbone": "+".join(e.source for e in texts)})
    elif first.tune == "frozen":
        names = {label: label for label in train.classes} | descriptions
        rounding = machine.working_in(first.precision)
        candidates = with_class_names(candidates, names, rounding, needed=bool(descriptions))
    if clock is not None and settings.preset and candidates and candidates[0].backbone.pretrained:
        candidates, facts = after_timing(settings, facts, train, candidates, machine, clock)
        settings = settings.model_copy(update={"backbone": "+".join(c.name for c in candidates)})
    plan = plan or make_plan(settings, facts)
    if (
        len(sizes := {each.size for stage in plan for each in stage.preprocessings})
        == len(plan)
        == 1
    ):
        settings = settings.model_copy(update={"image_size": sizes.pop()})
    cut_short = losses_in(train, [each.reading(plan[0].tokens) for each in texts])
    for line in (*describe(plan, settings, facts), *describe_columns(train), *cut_short):
        say(line)
    return Prepared(settings, method, splits, machine, candidates, texts, facts, plan, descriptions)


def _first_backbone(
    images: Sequence[Candidate], texts: Sequence[TextEncoder]
) -> BaseBackbone | None:
    return images[0].backbone if images else texts[0].backbone if texts else None


def _preset_for_backbones(settings: Settings, method: Method, clock: Clock | None) -> str | None:
    """The preset, if it is for that to choose the backbones."""
    is_free = clock is not None and "backbone" not in settings.model_fields_set
    may_be_frozen = settings.tune in (None, "auto", "frozen") and not method.needs_tuning
    return settings.preset if is_free and may_be_frozen else None


def _open_texts(
    settings: Settings, method: Method, train: Samples, clock: Clock | None
) -> list[TextEncoder]:
    open_one = partial(open_for_texts, prompt=settings.text_prompt)
    if "backbone" in settings.model_fields_set:
        return list(map(open_one, split_backbones(settings.backbone)))
    if (table := FOR_ENGLISH if are_english(train) else FOR_ANY_LANGUAGE) is FOR_ANY_LANGUAGE:
        say("Many of the texts are not in English, so the backbone will be multilingual")
    models = table[_preset_for_backbones(settings, method, clock)]
    return open_downloads(models, open_one, clock or Clock())


def _open_candidates(settings: Settings, method: Method, clock: Clock | None) -> list[Candidate]:
    if preset := _preset_for_backbones(settings, method, clock):
        candidates = open_downloads(PRESET_MODELS[preset], open_for_images, clock or Clock())
    else:
        candidates = list(map(open_for_images, split_backbones(settings.backbone)))
    if len(candidates) > 1 and (raw := [c.name for c in candidates if not c.backbone.pretrained]):
        raise InputError(f"Only pretrained backbones can be joined, and {raw[0]} is not.")
    if settings.features == "both":
        for candidate in candidates:
            candidate.backbone.add_inner_features()
    return candidates


def _most_held_out(settings: Settings, train: Samples, candidates: list[Candidate]) -> int:
    """A network that learns from scratch misses every image that is kept from it."""
    is_from_scratch = any(not each.backbone.pretrained for each in candidates)
    if is_from_scratch and "val_fraction" not in settings.model_fields_set:
        return sparing_cap(train.counts, settings.val_fraction)
    return MOST_HELD_OUT_PER_CLASS


def _for_tuning(splits: Splits) -> Splits:
    kept = {name: for_tuning(split) for name, split in splits.items()}
    if unused := [name for name in splits["train"].columns if name not in kept["train"].columns]:
        warn(f"Tuning leaves out the columns {some(unused)}. --tune frozen would use them.")
    return kept


def _as_far_as_possible(stage: Stage, settings: Settings, native: frozenset[Precision]) -> Stage:
    """A stage that was planned on another machine gives up a rounding that this one lacks."""
    is_possible = stage.precision in native or settings.precision == "bf16"
    return stage if is_possible else replace(stage, precision="fp32")
