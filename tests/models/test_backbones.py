import copy
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import huggingface_hub
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from torch.testing import assert_close

from rotaframe import InputError
from rotaframe.models.backbone import block_widths
from rotaframe.models.catalog import open_backbone
from rotaframe.models.saved_dinov2 import SavedDinov2


def assert_round_trip(backbone, size, folder):
    backbone.resize(size)
    backbone.save(folder)
    images = torch.randn(2, 3, size, size)
    assert_close(open_backbone(folder)(images), backbone(images))


def test_a_transformers_folder_brings_its_own_preprocessing(tiny_dino, tmp_path):
    backbone = open_backbone(tiny_dino)
    assert (backbone.expects.mean, backbone.expects.crop_fraction) == ((0.4, 0.5, 0.6), 0.8)
    assert backbone.blocks() == ["encoder.layer.0", "encoder.layer.1"]
    assert_round_trip(backbone, 48, tmp_path / "saved")


@pytest.mark.parametrize("size", [16, 32, 48])
def test_a_saved_dinov2_is_the_same_without_transformers(size, tiny_dino, tmp_path):
    backbone = open_backbone(tiny_dino)
    for weight in backbone.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    backbone.save(tmp_path / "first")
    assert SavedDinov2.can_open(tmp_path / "first")
    SavedDinov2(tmp_path / "first", size).save(tmp_path / "second")
    others = [SavedDinov2(tmp_path / "second", size), open_backbone(tmp_path / "second")]
    images = torch.randn(2, 3, size, size)
    for each in (backbone, *others):
        each.add_inner_features()
        assert_close(each(images), backbone(images))
        assert each.describe() == backbone.describe()


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext"])
def test_a_timm_folder_saves_at_another_size(architecture, timm_folder, tmp_path):
    backbone = open_backbone(timm_folder(architecture))
    assert len(backbone.blocks()) >= 4
    assert_round_trip(backbone, 64, tmp_path / "saved")


SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VISION = SMALL | {"image_size": 32, "patch_size": 8}


@pytest.mark.parametrize(
    "build",
    [
        lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)),
        lambda: transformers.CLIPModel(
            transformers.CLIPConfig(text_config=SMALL, vision_config=VISION)
        ),
        lambda: transformers.ResNetModel(
            transformers.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])
        ),
    ],
    ids=["vit", "clip", "resnet"],
)
def test_other_families_keep_their_weights(build, tmp_path):
    model = build()
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    backbone = open_backbone(tmp_path)
    kernel = next(p for p in backbone.parameters() if p.ndim == 4)
    assert any(torch.equal(kernel, p) for p in model.parameters())
    assert_round_trip(backbone, 48, tmp_path / "saved")
    width = block_widths(backbone, 48)["last"]
    backbone.add_inner_features()
    is_transformer = not isinstance(model, transformers.ResNetModel)
    names = ["last", "inner"] if is_transformer else ["last"]
    assert list(block_widths(backbone, 48).items()) == [(name, width) for name in names]


def test_pickled_weights_are_not_opened(tiny_dino, tmp_path):
    shutil.copy(tiny_dino / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"anything")
    with pytest.raises(InputError, match="Pickled weights"):
        open_backbone(tmp_path)


def test_a_failed_download_names_the_offline_choices(monkeypatch):
    def offline(*_, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Cannot download.*dinov2-small.*resnet20, resnet32"):
        open_backbone("facebook/dinov2-small")


@pytest.mark.parametrize(
    ("name", "width"), [("facebook/dinov2-small", 768), ("resnet18.a1_in1k", 512)]
)
def test_real_models_load_by_name(name, width):
    try:
        backbone = open_backbone(name)
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(f"{name} cannot be downloaded here")
    assert backbone(torch.zeros(1, 3, 112, 112)).shape == (1, width)


@torch.no_grad()
def test_inner_features_are_those_of_the_network_cut_short(tiny_dino):
    backbone, images = open_backbone(tiny_dino), torch.randn(2, 3, 32, 32)
    cut = open_backbone(tiny_dino)
    del cut.network.encoder.layer[-1]
    expected = torch.cat([backbone(images), cut(images)], dim=1)
    backbone.add_inner_features()
    assert_close(backbone(images), expected, atol=1e-2, rtol=1e-2)
    assert backbone.describe() != cut.describe()


@pytest.mark.parametrize("duplicate", [lambda backbone: backbone, copy.deepcopy])
def test_threads_inside_one_model_keep_their_own_inner_features(duplicate, tiny_dino):
    backbone, batches = open_backbone(tiny_dino), torch.randn(2, 3, 3, 32, 32)
    backbone.add_inner_features()
    expected = [backbone.feature_blocks(batch) for batch in batches]
    assert torch.equal(backbone(batches[0]), torch.cat([*expected[0].values()], dim=1))
    backbone, both_are_past_it = duplicate(backbone), threading.Barrier(2, timeout=30)

    def wait(*_):
        both_are_past_it.wait()

    backbone.network.layernorm.register_forward_hook(wait)
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(backbone.feature_blocks, batches)), expected)


def test_inner_features_are_exported(tiny_dino):
    backbone, images = open_backbone(tiny_dino), torch.randn(2, 3, 32, 32)
    backbone.add_inner_features()
    exported = torch.export.export(backbone, (torch.zeros_like(images),)).module()
    assert_close(exported(images), backbone(images))


def test_loading_leaves_the_generators_alone(tiny_dino, timm_folder, monkeypatch):
    folders, seed_cuda = [tiny_dino, timm_folder("test_resnet")], MagicMock()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seed_cuda)
    before = torch.get_rng_state()
    for folder in folders:
        open_backbone(folder).size_near(64)
    assert torch.equal(torch.get_rng_state(), before)
    seed_cuda.assert_not_called()


def test_a_hybrid_takes_only_sizes_at_which_it_loads_again(tmp_path):
    architecture, arguments = "vit_tiny_r_s16_p8_224", {"depth": 1}
    model = timm.create_model(architecture, **arguments)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": architecture, "model_args": arguments}
    config["pretrained_cfg"] = model.pretrained_cfg | {"custom_load": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    backbone = open_backbone(tmp_path)
    with pytest.raises(InputError, match=r"112 px.*multiple of 32"):
        backbone.resize(112)
    assert backbone.size_near(112) == 128
    assert_round_trip(backbone, 128, tmp_path / "saved")


@pytest.mark.parametrize(
    ("error", "message"),
    [("GatedRepoError", "a/b is gated.*HF_TOKEN"), ("RevisionNotFoundError", "commit 'v2'")],
)
def test_the_hubs_refusals_are_told_apart(error, message, monkeypatch):
    refusal = getattr(huggingface_hub.errors, error)("no", response=MagicMock())
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", MagicMock(side_effect=refusal))
    with pytest.raises(InputError, match=message):
        open_backbone("a/b@v2")


def test_every_file_comes_from_the_revision_asked_for(
    tiny_dino, timm_folder, tmp_path, monkeypatch
):
    commit = "1234" * 10
    for name, folder in {"dino": tiny_dino, "timm": timm_folder("test_resnet")}.items():
        shutil.copytree(folder, tmp_path / f"models--a--{name}" / "snapshots" / commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("a/dino", "a/timm"):
        assert open_backbone(f"{name}@{commit}").pretrained
        with pytest.raises(InputError, match="Cannot download"):
            open_backbone(name)
