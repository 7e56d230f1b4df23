"""Every command on texts, through a tiny model that is made here."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from support import assert_same_model, fail_on_call
from texts import MOST_TOKENS, TOPICS, tickets, write_text_model
from tokenizers import Tokenizer

from rotaframe import InputError, compare, load, resume, train, update
from rotaframe.compute.machine import Machine
from rotaframe.data.kinds.digests import digest
from rotaframe.data.kinds.tokens import as_samples
from rotaframe.encoders.texts import TextEncoder
from rotaframe.encoders.words import CharacterEncoder
from rotaframe.models.catalog import DEFAULT_FOR_TEXT, open_text_backbone
from rotaframe.runs.planning.candidates import FOR_ANY_LANGUAGE, FOR_ENGLISH
from rotaframe.runs.stored.model import Model
from rotaframe.tuning import loop
from rotaframe.tuning.objective import Objective

NAMES = [
    "invoice_refund_charge_payment",
    "ParcelCourierLateAddress",
    "password-locked.account/reset",
]
NEW_TEXTS, NEW_LABELS = tickets((5, 5, 5), seed=1)


def probabilities(predictions):
    return np.array([[share for _, share in sorted(each.top)] for each in predictions])


def chosen_by(run):
    chosen = json.loads((run.folder / "results.json").read_text())["chosen"]
    return chosen.get("backbones", [chosen])[0]


def kinds_of(run):
    return [encoder.kind for encoder in Model.open(run.folder / "model").encoders]


def answers(model, texts):
    return probabilities(model.predict(texts, top_k=9, prior="uniform"))


def without_spaces(texts):
    """In a script that the tiny models do not know."""
    return [text.replace(" ", "").translate({n: 0x4E00 + n for n in range(128)}) for text in texts]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    texts, labels = tickets()
    texts[0] *= 999
    pd.DataFrame({"id": range(64), "message": texts, "label": labels}).to_csv(
        folder / "train.csv", index=False
    )
    new = pd.DataFrame({"label": NEW_LABELS, "Message": NEW_TEXTS})
    new.loc[0, "label"], new.loc[0, "Message"] = "login", "<b>refund</b> invoice charge payment"
    new.to_csv(folder / "test.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def text_run(folder, tiny_bert):
    return train(folder, folder.parent / "text-run", backbone=tiny_bert, refit="never")


def test_the_report_quotes_mistakes_and_counts_texts_that_were_cut(text_run):
    assert text_run.scores["test"]["accuracy"] == pytest.approx(14 / 15)
    page = (text_run.folder / "report.html").read_text()
    assert "&lt;b&gt;refund&lt;/b&gt; invoice" in page
    assert "1 of the 64 samples" in page
    assert "cut short, at 4,096 tokens" in page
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
    assert len(text_run.predict(["", "late parcel " * 2000, "ξ ψ ω"])) == 3
    said = capsys.readouterr().err
    assert "1 of the 3 samples of the input has an empty text" in said
    assert "1 of the 3 samples of the input has a text that was cut short" in said
    assert "1 of the 3 samples of the input has a text with many words or characters that" in said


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
    assert not chosen_by(text_run)["words"]
    assert [each.label for each in load(tmp_path).predict(in_jargon(NEW_TEXTS))] == NEW_LABELS
    assert {"words", "characters"} & set(kinds_of(run))


def test_the_backbone_suits_the_language_and_its_download_is_stated_first(
    tmp_path, monkeypatch, capsys, no_report
):
    monkeypatch.chdir(tmp_path)
    (other,) = FOR_ANY_LANGUAGE[None]
    write_text_model(tmp_path / DEFAULT_FOR_TEXT)
    monkeypatch.setitem(FOR_ANY_LANGUAGE, None, [other._replace(name="absent")])
    texts, labels = tickets()
    with pytest.raises(InputError, match="absent"):
        train((without_spaces(texts), labels), "run")
    assert f"will download {other.megabytes} MB" in capsys.readouterr().err

    write_text_model(tmp_path / "absent")
    run = train((without_spaces(texts), labels), "run")
    assert chosen_by(run)["backbone"] == "absent"
    assert [each.label for each in load("run").predict(without_spaces(NEW_TEXTS))] == NEW_LABELS


def test_no_character_of_a_rare_word_is_kept():
    texts = [f"{text} {'zqxj' * (n < 2)}" for n, text in enumerate(tickets()[0])]
    kept = CharacterEncoder.fit(as_samples(texts), None, 0).preprocess
    assert digest("parc") in kept.vocabulary
    assert kept(as_samples(["zqxj"])).sum() == 2  # The spaces around it.


def test_a_long_text_is_the_mean_of_its_windows(tiny_bert):
    encoder = TextEncoder(open_text_backbone(str(tiny_bert))).copied(3 * MOST_TOKENS, frozen=True)
    parts = ["late " * (MOST_TOKENS - 1), "refund " * (MOST_TOKENS - 1), "my password"]
    samples = as_samples([*parts, "".join(parts), "".join(parts) + " reset" * MOST_TOKENS])
    features = encoder.features_of(samples)
    mean = np.array([MOST_TOKENS, MOST_TOKENS, 3]) @ features[:3]
    assert features[3] == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)
    at_once = encoder(torch.from_numpy(encoder.preprocess(samples)))
    assert at_once.detach().numpy() == pytest.approx(features, abs=1e-5)
    assert encoder.preprocess.is_cut(samples).tolist() == [False] * 4 + [True]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("names", "are_used"),
    [
        (NAMES, True),
        (NAMES[1:] + NAMES[:1], False),
        (["007", "008", "A3"], False),
    ],
    ids=["true", "misleading", "codes"],
)
def test_names_count_only_where_they_help(names, are_used, tiny_bert, tmp_path):
    texts = [f"{word} " * 4 for topic in TOPICS.values() for word in topic.split()]
    run = train((texts, np.repeat(names, 4).tolist()), tmp_path, backbone=tiny_bert)
    assert chosen_by(run).get("names_are_samples", False) == are_used


@pytest.mark.usefixtures("no_report")
def test_a_described_class_needs_no_texts_and_outlasts_an_update(tiny_bert, tmp_path):
    (names := tmp_path / "names.json").write_text(json.dumps(TOPICS))
    with pytest.warns(match="predicted from their names alone: login"):
        run = train(tickets((12, 4)), tmp_path / "run", backbone=tiny_bert, class_names=names)
    more = pd.DataFrame({"text": NEW_TEXTS[:7], "label": NEW_LABELS[:7]})
    more.to_csv(tmp_path / "more.csv", index=False)
    with pytest.warns(match="predicted from their names alone: login"):
        updated = update(
            run.folder, tmp_path / "more.csv", data=tickets((12, 4)), out=tmp_path / "new"
        )
    for each in (run, updated):
        assert load(each.folder).predict([TOPICS["login"]])[0].label == "login"


@pytest.mark.usefixtures("no_report")
def test_a_preset_joins_backbones_and_answers_alike_by_every_route(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small, large = (tmp_path / model.name for model in FOR_ENGLISH["fast"])
    write_text_model(small, known="a b")
    write_text_model(large, known="c d", family="MPNet")
    monkeypatch.setitem(FOR_ANY_LANGUAGE, "fast", FOR_ENGLISH["fast"])
    # Each backbone knows one letter of a text, and characters see only its start, with the emoji.
    signs = ["\N{FIRE}", "\N{SNOWMAN}"]
    first, second, sign = np.random.default_rng(0).integers(2, size=(3, 160))
    texts = [
        f"{signs[c]} {n} {'.' * 600} {'ab'[a]} {'cd'[b]}"
        for n, (a, b, c) in enumerate(zip(first, second, sign, strict=True))
    ]
    run = train((texts, 4 * first + 2 * second + sign), "run", preset="fast", folds="random")
    assert sorted(kinds_of(run)) == ["characters", "text", "text"]
    new = [*texts[:8], " ".join(texts[:9])]
    assert answers(load("run"), new) == pytest.approx(expected := answers(run, new), abs=1e-4)
    run.export(bundle=tmp_path / "bundle")
    assert answers(load("bundle"), new) == pytest.approx(expected, abs=1e-3)


def test_a_saved_bert_gives_the_features_of_transformers_without_importing_it(text_run, tiny_bert):
    (saved,) = Model.open(text_run.folder / "model").encoders
    original = TextEncoder(open_text_backbone(str(tiny_bert))).copied(4096, frozen=True)
    samples, machine = as_samples(NEW_TEXTS), Machine.find("cpu")
    assert saved.features_of(samples) == pytest.approx(original.features_of(samples), abs=1e-6)
    assert saved.cache_name(machine) == original.cache_name(machine)
    script = "import sys, rotaframe; rotaframe.load(sys.argv[1]).predict(['late'])"
    script += "; assert 'transformers' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, text_run.folder], check=True)


def test_prompts_are_given_and_chat_templates_refused(tiny_bert, tmp_path):
    folder = str(shutil.copytree(tiny_bert, tmp_path / "e5-small-v2"))
    prompts = [open_text_backbone(folder, given).tokenising.prompt for given in (None, "", "a: ")]
    assert prompts == ["query: ", "", "a: "]
    config = {"modality_config": {"text": {}, "message": {}}}
    (tmp_path / "e5-small-v2/sentence_bert_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="chat template"):
        open_text_backbone(folder)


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
