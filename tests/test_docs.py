"""The docs' Python runs, their commands parse, and their links lead somewhere."""

import contextlib
import doctest
import re
import shlex
import shutil
from collections import OrderedDict
from importlib import import_module
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import blobs
from torch import nn
from torch.nn import functional as F

import rotaframe
from rotaframe import train
from rotaframe.cli.app import app
from rotaframe.methods.on_features import DescentFitter

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def found(pattern, pages=PAGES):
    return [
        pytest.param(page, text, id=f"{page.stem}-{number}")
        for page in pages
        for number, text in enumerate(re.findall(pattern, page.read_text("utf-8"), re.M))
    ]


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, photos, tiny_dino):
    """What the docs take for granted, with a tiny model under the default backbone's name."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(tiny_dino, folder / "facebook/dinov2-small")
    shutil.copytree(photos / "train", folder / "photos")
    shutil.copytree(photos / "test", folder / "test-photos")
    Image.open(photos / "test/ant/0.png").save(folder / "new.jpg")
    with contextlib.chdir(folder):
        train("photos", "runs/birds").export()
    return folder


def readers_names(code):
    embeddings, labels = blobs([9, 6, 4], width=8)
    network = nn.Sequential(OrderedDict(body=nn.Linear(8, 512), fc=nn.Linear(512, 3)))
    names = {"rotaframe": rotaframe, "rotate": rotaframe.rotate, "torch": torch, "F": F}
    names |= {"embeddings": embeddings, "new_embeddings": embeddings, "class_counts": [9, 6, 4]}
    names |= {"labels": torch.tensor(labels), "images": torch.tensor(embeddings), "model": network}
    names["logits"] = torch.randn(len(labels), 3)
    if "Trainer" in code:
        import transformers as hf

        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = hf.BertConfig(vocab_size=9, num_hidden_layers=1, num_labels=3, **sizes)
        names |= {
            name: getattr(hf, name) for name in ("Trainer", "AutoModelForSequenceClassification")
        }
        names["model"] = hf.BertForSequenceClassification(config)
        names["arguments"] = hf.TrainingArguments("out", max_steps=1, use_cpu=True, report_to=[])
        names["data"] = [{"input_ids": [1, 2], "labels": label} for label in range(3)]
    return names


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("page", "code"), found(r"^```python\n([\s\S]*?)^```"))
def test_python_runs(page, code, readers_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "here"))
    if 'out="runs/birds"' in code:
        shutil.rmtree("runs")
    monkeypatch.setattr(DescentFitter, "space", {"rate": (0.2,), "decay": (2e-3,)})
    names = readers_names(code)
    exec(compile(code, page, "exec"), names)


@pytest.mark.parametrize(("page", "line"), found(r"(?:^|`|-m )rotaframe (\w+ [^`#\n]+)"))
def test_commands_parse(page, line):
    words = shlex.split(re.sub(r"[][\\]", "", line))
    offered = {name for each in app[words[0]].assemble_argument_collection() for name in each.names}
    assert {word.split("=")[0] for word in words if word.startswith("--")} <= {*offered, "--help"}


@pytest.mark.parametrize(("page", "link"), found(r"\]\((?!https?:)([^)\s]+)\)"))
def test_links_lead_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    assert target.exists()
    if anchor:
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", ["Method", "RotatedHead"])
def test_docstring_examples_hold(name):
    module = import_module(getattr(rotaframe, name).__module__)
    failed, attempted = doctest.testmod(module, extraglobs={"torch": torch})
    assert (failed, attempted > 0) == (0, True)
