"""The plan: a pure function of the settings and the facts."""

import re
from dataclasses import replace

import numpy as np
import pytest

from rotaframe import InputError, train
from rotaframe.compute.clock import Deadlines
from rotaframe.methods.registry import METHODS
from rotaframe.models.backbone import Expects
from rotaframe.models.catalog import open_backbone
from rotaframe.runs.planning.modes import settle_mode, settle_rotation
from rotaframe.runs.planning.plan import Facts, ImageFacts, make_plan
from rotaframe.runs.planning.preparation import ResumeState
from rotaframe.runs.planning.records import read_run
from rotaframe.runs.settings import Settings

PHOTOS = ImageFacts(500, 400, Expects(224, crop_fraction=0.875, size_step=14), True, True)
LAPTOP = Facts(10_847, "cpu", frozenset(["fp32", "int8"]), (PHOTOS,))


def planned(facts=LAPTOP, **options):
    plan = make_plan(Settings(**{"tune": "frozen", "recipe": "finetune"} | options), facts)
    return [(stage.tune, stage.preprocessings[0].size, stage.precision) for stage in plan]


def test_the_input_shrinks_as_the_data_grows_but_not_on_a_gpu():
    sizes = [planned(replace(LAPTOP, samples=count))[0][1] for count in (100, 10_847, 10**6)]
    assert sizes == [224, 154, 112]
    gpu = Facts(10**6, "cuda", frozenset(["fp32", "bf16"]), (PHOTOS,))
    assert planned(gpu) == [("frozen", 224, "bf16")]


def test_auto_shares_its_limit_between_two_stages():
    plankton = replace(LAPTOP, samples=27_917)
    assert planned(plankton, tune="auto", time_limit="1h") == [
        ("frozen", 168, "int8"),
        ("rotate", 84, "fp32"),
    ]
    frozen, tuned = make_plan(Settings(tune="auto", time_limit="100s"), plankton)
    assert frozen.deadlines.features < frozen.deadlines.search < 100
    assert tuned.deadlines.start < tuned.deadlines.give_up < tuned.deadlines.schedule < 100
    assert make_plan(Settings(tune="auto"), plankton)[1].deadlines == Deadlines()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, "int8"), ({"survives_int8": False}, "fp32"), ({"gains_from_rounding": False}, "fp32")],
)
def test_int8_needs_a_backbone_that_gains_from_it_and_survives_it(changes, expected):
    assert planned(replace(LAPTOP, images=(replace(PHOTOS, **changes),)))[0][2] == expected


def test_presets_fill_only_what_was_left_open(tiny_dino):
    def settled(backbone, method="rbl", **options):
        backbone = backbone and open_backbone(backbone)
        settings = settle_mode(Settings(**options), METHODS[method], backbone)
        return settings.tune, settings.time_limit, settings.epochs

    assert settled(tiny_dino, preset="fast") == ("auto", "10m", None)
    assert settled(tiny_dino, preset="best", time_limit="2h") == ("auto", "2h", None)
    assert settled(tiny_dino, preset="best", method="kcl") == ("rotate", "1h", None)
    assert settled("resnet20", preset="best", tune="auto") == ("full", None, 150)
    assert settled(None, preset="best") == ("frozen", "1h", None)


@pytest.mark.usefixtures("no_report")
def test_the_plan_is_printed_before_the_work_and_saved(tiny_dino, photos, tmp_path, capsys):
    train(photos, tmp_path, backbone=tiny_dino, tune="auto", epochs=1)
    before, _ = capsys.readouterr().err.split("Features of", 1)
    assert re.search(r"Plan: rbl on \w+.*\n  frozen: .* 32 px.*\n  rotate: .*1 epoch ", before)
    saved = ResumeState.of(read_run(tmp_path / "run.json")).plan
    assert [(each.tune, each.preprocessings[0].size) for each in saved] == [
        ("frozen", 32),
        ("rotate", 32),
    ]


@pytest.mark.parametrize(
    ("samples", "options", "size", "enlargement"),
    [(10**6, {}, 140, 1.5625), (10**6, {"all_images": True}, 112, 1), (10_847, {}, 154, 1)],
)
def test_a_run_that_may_leave_images_out_keeps_them_larger(samples, options, size, enlargement):
    facts = replace(LAPTOP, samples=samples, needs_every_sample=False)
    (stage,) = make_plan(Settings(tune="frozen", **options), facts)
    assert (stage.preprocessings[0].size, stage.enlargement) == (size, enlargement)


@pytest.mark.parametrize(
    ("images", "options", "method"),
    [
        (50_000, {}, "poster"),
        (5_000, {}, None),
        (5_000, {"epochs": 2000}, "poster"),
        (50_000, {"weight_decay": 0}, None),
        (50_000, {"class_cap": 50}, None),
        (50_000, {"time_limit": "1h"}, None),
        (50_000, {"recipe": "paper"}, None),
        (50_000, {"rotation": {"sample": 0.25}}, None),
        (50_000, {"rotation": {"method": "thin"}}, "thin"),
    ],
)
def test_the_opt_recipe_takes_the_posters_form_if_its_start_can_decay(images, options, method):
    settings = Settings.parse({"recipe": "opt", "tune": "rotate"} | options)
    settled = settle_rotation(settings, open_backbone("cnn6"), np.arange(images) % 100, 1)
    assert settled.rotation.method == method


def test_pretrained_weights_are_never_turned_at_random(photos, tiny_dino, tmp_path):
    settings = Settings(recipe="opt", tune="rotate")
    labels = np.arange(50_000) % 100
    assert settle_rotation(settings, open_backbone(str(tiny_dino)), labels, 1) == settings
    with pytest.raises(InputError, match="undo this backbone's pretraining"):
        train(photos, tmp_path, backbone=tiny_dino, tune="rotate", rotation={"method": "poster"})
