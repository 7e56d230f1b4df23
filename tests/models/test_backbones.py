import shutil

import huggingface_hub
import pytest
import torch
import transformers
from torch.testing import assert_close

from rotaframe import InputError
from rotaframe.models.backbone import block_widths
from rotaframe.models.catalog import open_backbone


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
