"""Each family's features and pixels, against its own model and processor."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from rotaframe import InputError, RotaframeWarning
from rotaframe.data.kinds.preprocessing import Preprocessing
from rotaframe.models.backbone import block_widths
from rotaframe.models.catalog import open_backbone

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {"vocab_size": 8}
TOWERS = {"text_config": TEXT, "vision_config": VISION}
SQUARE, LARGER = {"height": 32, "width": 32}, {"height": 40, "width": 40}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
# Wide, with a different ramp in each channel, so that any other crop or order shows.
_ACROSS, _DOWN = np.meshgrid(np.linspace(0, 255, 240), np.linspace(0, 255, 160))
PHOTO = Image.fromarray(np.dstack([_ACROSS, _DOWN, 255 - _ACROSS / 2]).astype(np.uint8))


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def saved(model, folder, processor=None):
    # New norms do next to nothing, which would hide one that is skipped.
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    model.eval().save_pretrained(folder)
    (processor or hf.ViTImageProcessor(size=SQUARE)).save_pretrained(folder)
    return model


def pair(tokens):
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)


def our_input(backbone):
    """The photo as the backbone is given it."""
    own = backbone.expects
    preprocessing = Preprocessing(own.size, own.mean, own.std, own.interpolation, own.crop_fraction)
    mean, std = (torch.tensor(values)[:, None, None] for values in (own.mean, own.std))
    return (torch.tensor(preprocessing.stack([preprocessing.fit(PHOTO)])) / 255 - mean) / std


def dual_encoder():
    vision, text = hf.ViTConfig(**VISION), hf.BertConfig(**TEXT)
    config = hf.VisionTextDualEncoderConfig.from_vision_text_configs(vision, text)
    model = hf.VisionTextDualEncoderModel(config)
    return model, model.vision_model


def llava():
    vision, text = hf.CLIPVisionConfig(**VISION), hf.LlamaConfig(**TEXT)
    model = hf.LlavaForConditionalGeneration(hf.LlavaConfig(vision_config=vision, text_config=text))
    return model, model.model.vision_tower


def aimv2():
    model = hf.Aimv2Model(hf.Aimv2Config(**TOWERS))
    return model, model.vision_model


@pytest.mark.parametrize("build", [aimv2, dual_encoder, llava])
def test_a_vision_tower_is_found_inside_a_larger_model(build, tmp_path):
    model, tower = build()
    saved(model, tmp_path)
    backbone = open_backbone(tmp_path)
    assert_close(backbone.network(IMAGES).last_hidden_state, tower(IMAGES).last_hidden_state)
    backbone.save(tmp_path / "again")
    assert_close(open_backbone(tmp_path / "again")(IMAGES), backbone(IMAGES))
    alone = hf.AutoModel.from_pretrained(tmp_path / "again")
    assert_close(alone(IMAGES).last_hidden_state, tower(IMAGES).last_hidden_state)


@pytest.mark.parametrize("lost", ["convolution.weight", "running_var"])
def test_missing_weights_are_refused(lost, tmp_path):
    saved(hf.ResNetModel(hf.ResNetConfig(hidden_sizes=[8], depths=[1])), tmp_path)
    weights = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    del weights[next(name for name in weights if name.endswith(lost))]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"lacks weights.*{lost}"):
        open_backbone(tmp_path)
    with pytest.warns(RotaframeWarning, match="lacks weights"):
        open_backbone(tmp_path, as_first_released=True)


@pytest.mark.parametrize(
    ("build", "pooled_columns", "first_released"),
    [
        (lambda: hf.SiglipModel(hf.SiglipConfig(**TOWERS)), slice(None), lambda h: h.mean(1)),
        (lambda: hf.Aimv2VisionModel(hf.Aimv2VisionConfig(**VISION)), slice(None), pair),
        (lambda: hf.CLIPModel(hf.CLIPConfig(**TOWERS)), slice(16), pair),
        (lambda: hf.BeitModel(hf.BeitConfig(**VISION)), slice(16, None), pair),
    ],
    ids=["siglip", "aimv2", "clip", "beit"],
)
def test_the_networks_last_step_is_taken(build, pooled_columns, first_released, tmp_path):
    model = saved(build(), tmp_path)
    own = getattr(model, "vision_model", model)(IMAGES)
    backbone, old = open_backbone(tmp_path), open_backbone(tmp_path, as_first_released=True)
    assert_close(backbone(IMAGES)[:, pooled_columns], own.pooler_output)
    assert_close(old(IMAGES), first_released(own.last_hidden_state))
    assert backbone.describe() != old.describe()


def test_features_that_were_right_keep_their_place_in_the_cache(tiny_dino):
    backbone, old = open_backbone(tiny_dino), open_backbone(tiny_dino, as_first_released=True)
    assert torch.equal(backbone(IMAGES), pair(backbone.network(IMAGES).last_hidden_state))
    assert (backbone.describe(), backbone.expects) == (old.describe(), old.expects)
    config = hf.AutoConfig.from_pretrained(tiny_dino).to_json_string()
    assert backbone.describe() == f"transformers {hf.__version__} {config}"


def test_a_masked_autoencoder_sees_every_patch_and_draws_nothing(tmp_path):
    saved(hf.ViTMAEModel(hf.ViTMAEConfig(**VISION)), tmp_path)
    unmasked = hf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    expected, before = pair(unmasked(IMAGES).last_hidden_state), torch.get_rng_state()
    backbone = open_backbone(tmp_path)
    assert_close(backbone(IMAGES), expected)
    assert block_widths(backbone, 44) == {"last": 32}
    assert torch.equal(torch.get_rng_state(), before)
    assert backbone.describe() != open_backbone(tmp_path, as_first_released=True).describe()


def test_naflex_is_given_patches(tmp_path):
    processor = hf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    config = hf.Siglip2VisionConfig(**SMALL, patch_size=8, num_patches=16)
    model = saved(hf.Siglip2VisionModel(config), tmp_path, processor)
    own = model(**processor(images=PHOTO.resize((32, 32), Image.BILINEAR), return_tensors="pt"))
    backbone = open_backbone(tmp_path)
    assert_close(backbone(our_input(backbone)), own.pooler_output, atol=1e-4, rtol=0)
    assert backbone.size_near(50) == 48


def test_a_size_that_fails_is_not_chosen_and_trying_it_does_no_harm(tmp_path):
    config = hf.SwinConfig(
        image_size=64, embed_dim=8, depths=[2, 2], num_heads=[1, 1], window_size=8
    )
    processor = hf.ViTImageProcessor(size={"height": 64, "width": 64})
    model, images = saved(hf.SwinModel(config), tmp_path, processor), torch.randn(1, 3, 96, 96)
    backbone = open_backbone(tmp_path)
    assert (backbone.size_near(32), backbone.size_near(90)) == (64, 96)
    assert_close(backbone(images), model(images).pooler_output)
    assert backbone.describe() == open_backbone(tmp_path, as_first_released=True).describe()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ("ViT", {"size": SQUARE}),
        ("CLIP", {}),
        ("Siglip", {}),
        ("ViT", {"size": SQUARE, "do_rescale": False}),
        ("DeiT", {"size": LARGER, "crop_size": SQUARE}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": SQUARE, "crop_pct": 0.8}),
        ("Levit", {"size": {"shortest_edge": 224}}),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "image_std": [0.4, 0.5, 0.6]}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_the_network_gets_the_pixels_of_its_own_processor(family, settings, tmp_path):
    processor = getattr(hf, f"{family}ImageProcessor")(**settings)
    saved(hf.ResNetModel(hf.ResNetConfig(hidden_sizes=[8], depths=[1])), tmp_path, processor)
    backbone, seen = open_backbone(tmp_path), {}
    backbone.network.register_forward_pre_hook(
        lambda module, given, named: seen.update(named), with_kwargs=True
    )
    backbone(our_input(backbone))
    own = processor(images=PHOTO, return_tensors="pt")["pixel_values"].float()
    assert_close(seen["pixel_values"], own, atol=0.015 * float(own.max() - own.min()), rtol=0)


@pytest.mark.parametrize(("mode", "share"), [("center", 0.8), ("squash", 1.0), ("squash", 0.8)])
def test_a_timm_network_gets_the_pixels_of_its_own_transform(mode, share, timm_folder):
    folder = timm_folder("test_resnet")
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= {"crop_mode": mode, "crop_pct": share}
    (folder / "config.json").write_text(json.dumps(config))
    backbone = open_backbone(folder)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone.network))
    assert_close(our_input(backbone)[0], transform(PHOTO), atol=0.03, rtol=0)
    assert open_backbone(folder, as_first_released=True).expects.crop_fraction == share
