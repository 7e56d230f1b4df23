"""Joined backbones and class names, from training to export."""

import json
import shutil

import numpy as np
import pytest
import torch
from colours import CORNERS, patches
from PIL import Image
from support import COLOURS, assert_same_model, chosen, fail_on_call, noisy_image, write_images

from rotaframe import InputError, RotaframeWarning, compare, load, resume, train, update
from rotaframe.encoders.images import ImageEncoder
from rotaframe.heads import cascade
from rotaframe.runs.planning.candidates import split_backbones

WORDS = ["red", "green", "blue", "yellow", "black"]


TRAIN, TEST = patches(CORNERS, [40, 20, 12, 8]), patches(CORNERS, [10] * 4, seed=1)


def probabilities(run, images=TEST[0]):
    found = run.predict(images, top_k=len(run.classes), prior="uniform")
    return np.array([[dict(each.top).get(name, 0) for name in run.classes] for each in found])


@pytest.fixture(scope="module")
def joined(eyes, tmp_path_factory):
    backbone = "+".join(map(str, eyes.values()))
    return train(TRAIN, tmp_path_factory.mktemp("joined"), backbone=backbone, test=TEST)


@pytest.mark.usefixtures("no_report")
def test_two_backbones_do_what_neither_can_and_a_useless_one_is_dropped(joined, eyes, tmp_path):
    alone = train(TRAIN, tmp_path, backbone=eyes["r"], test=TEST)
    assert alone.scores["test"]["balanced_accuracy"] < 0.7
    assert joined.scores["test"]["balanced_accuracy"] == 1
    sizes = {each["backbone"]: each["image_size"] for each in chosen(joined)["backbones"]}
    assert (sizes, chosen(joined)["dropped"]) == ({"r": 8, "g": 16}, ["b"])
    saved = sorted(path.name for path in (joined.folder / "model").iterdir() if path.is_dir())
    assert saved == ["backbone", "backbone_2"]


def test_a_joined_model_loads_and_exports_as_it_was_trained(joined, tmp_path):
    import onnxruntime

    expected = probabilities(joined)
    np.testing.assert_allclose(probabilities(load(joined.folder)), expected, atol=1e-6)
    session = onnxruntime.InferenceSession(joined.export(tmp_path / "model.onnx"))
    metadata, inputs = session.get_modelmeta().custom_metadata_map, {}
    for suffix in ("", "_2"):
        side = json.loads(metadata[f"preprocessing{suffix}"])["size"]
        inputs[f"images{suffix}"] = np.tile(TEST[0][:, :1, :1], (1, side, side, 1))
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-3)


@pytest.mark.usefixtures("no_report")
def test_a_joined_run_resumes_from_any_folder_and_is_compared(eyes, tmp_path, monkeypatch):
    monkeypatch.chdir(eyes["r"].parent)
    with monkeypatch.context() as patch:
        fail_on_call(patch, ImageEncoder, "save", 2)
        with pytest.raises(KeyboardInterrupt):
            train(TRAIN, tmp_path / "broken", backbone="r+g")
    result = compare(TRAIN, tmp_path / "compared", backbone="r+g", methods=["rbl"], seeds=1)
    monkeypatch.chdir(tmp_path)
    assert_same_model(resume("broken", data=TRAIN).folder, result.winner.folder)
    assert result.rows[0]["balanced_accuracy"] > 0.9


@pytest.mark.usefixtures("no_report")
def test_the_dear_backbone_is_asked_only_when_the_cheap_one_is_unsure(eyes, tmp_path, monkeypatch):
    monkeypatch.setattr(cascade, "LEAST_SAMPLES", 100)
    levels = [(20, 60), (90, 60), (160, 60), (230, 60), (230, 190)]
    data, (images, labels) = patches(levels, [40] * 5), patches(levels, [10] * 5, seed=1)
    run = train(data, tmp_path, backbone=f"{eyes['g']}+{eyes['r']}", test=(images, labels))
    assert chosen(run)["backbones"][0]["backbone"] == "r"
    assert chosen(run)["cascade"]["speed_up"] >= 1.5

    seen, infer = {"r": 0, "g": 0}, ImageEncoder.infer

    def counting(self, inputs, machine):
        seen[self.title] += len(inputs)
        return infer(self, inputs, machine)

    monkeypatch.setattr(ImageEncoder, "infer", counting)
    run = load(tmp_path)
    lazy = probabilities(run, images)
    assert (seen["r"], 15 <= seen["g"] <= 25) == (50, True)
    assert np.mean(lazy.argmax(1) == labels) == pytest.approx(run.scores["test"]["accuracy"])
    assert run.scores["test"]["accuracy"] > 0.9


def test_a_plus_sign_may_be_part_of_a_folders_name(tmp_path):
    (folder := tmp_path / "c++" / "model").mkdir(parents=True)
    assert split_backbones(str(folder)) == [str(folder)]
    assert split_backbones(f"a/b+{folder}+c/d") == ["a/b", str(folder), "c/d"]


@pytest.mark.parametrize(
    ("backbone", "options", "message"),
    [
        ("r+r", {}, "different backbones"),
        ("r+", {}, "different backbones"),
        ("r+resnet20", {}, "Only pretrained"),
        ("r+g", {"tune": "rotate"}, "one backbone"),
        ("r", {"class_names": "missing.csv"}, "no such file"),
    ],
)
def test_what_cannot_be_joined_is_refused(backbone, options, message, eyes, tmp_path, monkeypatch):
    monkeypatch.chdir(eyes["r"].parent)
    with pytest.raises(InputError, match=message):
        train(TRAIN, tmp_path / "run", backbone=backbone, **options)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def reader(request, tmp_path_factory):
    """A model of images and text that has learnt five colours' names."""
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    torch.manual_seed(0)
    words = ["pad", "unknown", *WORDS, "end"]
    splitter = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, "unknown"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    splitter.post_processor = processors.TemplateProcessing("$A end", special_tokens=[("end", 7)])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="pad")
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    shape["num_hidden_layers"] = 1
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 7}
    config = getattr(hf, f"{request.param}Config")(
        text_config={"vocab_size": 8, "max_position_embeddings": 12, **special, **shape},
        vision_config={"image_size": 8, "patch_size": 4, **shape},
    )
    model = getattr(hf, f"{request.param}Model")(config)
    prompts = [f"this is a photo of {word}." for word in WORDS]
    tokens = tokenizer(prompts, padding="max_length", max_length=12, return_tensors="pt").input_ids
    optimizer, generator = torch.optim.Adam(model.parameters(), 0.01), np.random.default_rng(0)
    for _ in range(60):
        pixels = torch.tensor(np.stack([noisy_image(n, generator, 8) for n in range(5)]))
        output = model(tokens, pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        logits = 10 * output.image_embeds @ output.text_embeds.T
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.arange(5)).backward()
        optimizer.step()
    folder = tmp_path_factory.mktemp("reader")
    for part in (model, tokenizer, hf.SiglipImageProcessor(size={"height": 8, "width": 8})):
        part.save_pretrained(folder)
    return folder


@pytest.mark.usefixtures("no_report")
def test_a_class_with_only_a_name_is_predicted_and_marked(reader, tmp_path):
    labels = ["001", "002", "003", "004", "005"]
    write_images(tmp_path / "data/train", dict(zip(labels[:4], [16, 12, 8, 8], strict=True)))
    write_images(tmp_path / "data/test", dict.fromkeys(labels, 4), seed=1)
    names = tmp_path / "names.csv"
    names.write_text(
        "".join(f"{label},{word}\n" for label, word in zip(labels, WORDS, strict=True))
    )
    folder = shutil.copytree(reader, tmp_path / "reader")
    with pytest.warns(RotaframeWarning, match="names alone: 005.*unmeasured"):
        run = train(tmp_path / "data", tmp_path / "run", backbone=folder, class_names=names)
    assert (chosen(run)["unmeasured"], run.scores["test"]["balanced_accuracy"]) == (["005"], 1)
    shutil.rmtree(folder)
    assert load(run.folder).predict(Image.new("RGB", (8, 8), COLOURS[4]))[0].label == "005"


@pytest.mark.usefixtures("no_report")
def test_an_update_keeps_names_and_features_and_a_nameless_class_can_win(reader, tmp_path, capsys):
    data = write_images(tmp_path / "data", dict(zip(WORDS[:4], [16, 12, 8, 8], strict=True)), 5)
    pile = write_images(tmp_path / "pile", {"007": 6}, seed=2, order=[*WORDS[:4], "007"])
    train(data, tmp_path / "run", backbone=reader)
    new = update(tmp_path / "run", dict.fromkeys(pile.rglob("*.png"), "007"), tmp_path / "new")
    assert "44 of 50 cached" in capsys.readouterr().err
    assert "names_weight" in chosen(new)["backbones"][0]
    found = new.predict([Image.new("RGB", (8, 8), colour) for colour in COLOURS])
    assert [each.label for each in found] == [*WORDS[:4], "007"]


def test_descriptions_need_a_model_that_reads_them(eyes, tmp_path):
    (names := tmp_path / "names.json").write_text('{"0": "a heron"}')
    with pytest.raises(InputError, match="model of images and text"):
        train(TRAIN, tmp_path / "run", backbone=eyes["r"], class_names=names)
    with pytest.raises(InputError, match="needs a frozen backbone"):
        train(TRAIN, tmp_path / "run", backbone=eyes["r"], class_names=names, tune="rotate")
    with pytest.raises(InputError, match="is for images"):
        train((TRAIN[0][:, 0, 0] / 1.0, TRAIN[1]), tmp_path / "run", class_names=names)
