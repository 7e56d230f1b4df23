"""Every command on texts, through a tiny model that is made here."""

import csv
import io
import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from support import assert_same_model, fail_on_call
from texts import MOST_TOKENS, tickets
from tokenizers import Tokenizer

from rotaframe import InputError, compare, load, resume, train
from rotaframe.encoders.texts import TextEncoder
from rotaframe.models.catalog import DEFAULT_FOR_TEXT
from rotaframe.tuning import loop
from rotaframe.tuning.objective import Objective

NEW_TEXTS, NEW_LABELS = tickets((5, 5, 5), seed=1)


def probabilities(predictions):
    return np.array([[share for _, share in sorted(each.top)] for each in predictions])


def chosen_by(run):
    return json.loads((run.folder / "results.json").read_text())["chosen"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    texts, labels = tickets()
    texts[0] *= 5
    pd.DataFrame({"id": range(64), "message": texts, "label": labels}).to_csv(
        folder / "train.csv", index=False
    )
    new = pd.DataFrame({"label": NEW_LABELS, "Message": NEW_TEXTS})
    new.loc[0, "label"], new.loc[0, "Message"] = "login", "<b>refund</b> invoice charge payment"
    new.to_csv(folder / "test.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def text_run(folder, tiny_bert):
    return train(folder, folder.parent / "text-run", backbone=tiny_bert)


def test_the_report_quotes_mistakes_and_counts_texts_that_were_cut(text_run):
    assert text_run.scores["test"]["accuracy"] == pytest.approx(14 / 15)
    page = (text_run.folder / "report.html").read_text()
    assert "&lt;b&gt;refund&lt;/b&gt; invoice" in page
    assert "1 of the 64 samples" in page
    assert f"cut short, at {MOST_TOKENS} tokens" in page
    assert "an identifier" in page


def test_the_commands_take_a_csv_of_texts(text_run, folder, shell):
    status, out, _ = shell("evaluate", text_run.folder, folder / "test.csv", "--json")
    assert (status, json.loads(out)["accuracy"]) == (0, text_run.scores["test"]["accuracy"])
    status, out, _ = shell("predict", text_run.folder, folder / "test.csv")
    assert (status, [row["label"] for row in csv.DictReader(io.StringIO(out))]) == (0, NEW_LABELS)


def test_a_text_gets_one_answer_however_it_is_given(text_run, tmp_path):
    for number, text in enumerate(NEW_TEXTS):
        (tmp_path / f"{number:02}.txt").write_text(text)
    expected = probabilities(text_run.predict(NEW_TEXTS, top_k=3, prior="uniform"))
    model = load(shutil.copytree(text_run.folder / "model", tmp_path / ".elsewhere"))
    for inputs in (tmp_path, pd.Series(NEW_TEXTS), pd.DataFrame({"message": NEW_TEXTS})):
        assert probabilities(model.predict(inputs, top_k=3, prior="uniform")) == pytest.approx(
            expected, abs=1e-4
        )
    assert probabilities(model.predict(NEW_TEXTS[7], top_k=3, prior="uniform"))[0] == pytest.approx(
        expected[7], abs=1e-4
    )


def test_empty_and_long_texts_are_counted_when_predicting(text_run, capsys):
    assert len(text_run.predict(["", "late parcel " * 20, "refund"])) == 3
    said = capsys.readouterr().err
    assert "1 of the 3 samples of the input has an empty text" in said
    assert "1 of the 3 samples of the input has a text that was cut short" in said


@pytest.mark.usefixtures("no_report")
def test_lists_and_folders_train_the_same_model(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bert, DEFAULT_FOR_TEXT)
    texts, labels = tickets()
    for number, (text, label) in enumerate(zip(texts, labels, strict=True)):
        (tmp_path / "mail" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "mail" / label / f"{number:02}.txt").write_text(text)
    from_lists, from_folders = train((texts, labels), "lists"), train("mail", "folders")
    assert_same_model(from_lists.folder, from_folders.folder)
    assert from_folders.evaluate((NEW_TEXTS, NEW_LABELS))["balanced_accuracy"] == 1


@pytest.mark.usefixtures("no_report")
def test_words_are_added_where_the_backbone_knows_none_of_them(tiny_bert, text_run, tmp_path):
    def in_jargon(texts):
        return [" ".join(word[::-1] + "ase" for word in text.split()) for text in texts]

    texts, labels = tickets()
    run = train((in_jargon(texts), labels), tmp_path, backbone=tiny_bert)
    assert (chosen_by(run)["words"], chosen_by(text_run)["words"]) == (1, 0)
    assert [each.label for each in load(tmp_path).predict(in_jargon(NEW_TEXTS))] == NEW_LABELS
    session = onnxruntime.InferenceSession(run.export())
    assert [each.name for each in session.get_inputs()] == ["tokens", "word_counts"]


def test_the_export_holds_all_that_is_needed_to_classify_a_text(text_run, tmp_path):
    session = onnxruntime.InferenceSession(text_run.export(tmp_path / "model.onnx"))
    tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(NEW_TEXTS)
    tokens = np.array([np.where(each.attention_mask, each.ids, -1) for each in encoded])
    expected = probabilities(text_run.predict(NEW_TEXTS, top_k=3, prior="uniform"))
    assert session.run(None, {"tokens": tokens})[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.usefixtures("no_report")
def test_methods_are_compared_on_features_that_were_cached(text_run, folder, tiny_bert, capsys):
    methods = ["rbl", "fixed"]
    found = compare(folder, folder.parent / "texts", methods=methods, seeds=1, backbone=tiny_bert)
    assert "64 of 64 cached" in capsys.readouterr().err
    assert sorted(row["method"] for row in found.rows) == sorted(methods)
    assert [each.label for each in found.winner.predict(NEW_TEXTS)] == NEW_LABELS


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("options", "failure"),
    [
        ({}, (TextEncoder, "infer", 1)),
        ({"tune": "rotate", "epochs": 2, "batch_size": 8}, (Objective, "forward", 10)),
    ],
    ids=["frozen", "rotate"],
)
def test_a_run_resumes_exactly(options, failure, folder, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOOKS", 4)
    whole = train(folder, tmp_path / "whole", backbone=tiny_bert, **options)
    with pytest.MonkeyPatch.context() as patch:
        fail_on_call(patch, *failure)
        with pytest.raises(KeyboardInterrupt):
            train(folder, tmp_path / "cut", backbone=tiny_bert, cache=tmp_path / "c", **options)
    resume(tmp_path / "cut")
    assert_same_model(whole.folder, tmp_path / "cut")
    assert load(whole.folder).evaluate((NEW_TEXTS, NEW_LABELS))["balanced_accuracy"] > 0.9


@pytest.mark.usefixtures("no_report")
def test_rotation_turns_neurons_and_keeps_their_angles(folder, tiny_bert, tmp_path):
    from safetensors.numpy import load_file

    train(folder, tmp_path, backbone=tiny_bert, tune="rotate", epochs=2, batch_size=8)
    name = "encoder.layer.1.intermediate.dense.weight"
    before, after = (
        load_file(each / "model.safetensors")[name] for each in (tiny_bert, tmp_path / "model/text")
    )
    assert np.abs(after - before).max() > 1e-5
    assert after @ after.T == pytest.approx(before @ before.T, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 32}, "for images, and these are texts"),
        ({"backbone": "resnet20"}, "Unknown backbone for text"),
        ({"text_column": "body"}, "no column named body"),
    ],
)
def test_options_that_do_not_suit_texts_are_refused(options, message, folder, tiny_bert, tmp_path):
    with pytest.raises(InputError, match=message):
        train(folder, tmp_path, **{"backbone": tiny_bert} | options)


def test_a_backbone_for_images_is_refused(folder, tiny_dino, tmp_path):
    with pytest.raises(InputError, match="not an encoder of text"):
        train(folder, tmp_path, backbone=tiny_dino)
