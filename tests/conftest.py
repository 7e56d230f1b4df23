import json

import pytest
import torch
from colours import one_eyed
from hypothesis import settings
from safetensors.torch import save_file
from support import QUICK, write_images
from texts import write_text_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# The models here are so small that a second thread only adds waiting.
torch.set_num_threads(1)


def pytest_addoption(parser):
    explanation = "cuda runs only tests/devices, on a real GPU"
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help=explanation)


def pytest_configure(config):
    if config.getoption("device") == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda was asked for, but PyTorch finds no such device.")


def pytest_ignore_collect(collection_path, config):
    is_other = collection_path.match("test_*.py") and collection_path.parent.name != "devices"
    return True if is_other and config.getoption("device") == "cuda" else None


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROTAFRAME_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes told apart by colour, with train and test splits. Do not change it."""
    root = tmp_path_factory.mktemp("photos")
    write_images(root / "train", {"ant": 30, "bee": 10, "cat": 4})
    write_images(root / "test", {"ant": 5, "bee": 5, "cat": 5}, seed=1)
    return root


@pytest.fixture(scope="session")
def photo_run(photos, tmp_path_factory):
    from rotaframe import train

    return train(photos, tmp_path_factory.mktemp("run"), **QUICK | {"epochs": 8, "lr": 0.03})


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    """A Hugging Face model folder with the default backbone's architecture."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=32, patch_size=8
    )
    Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor(
        size={"shortest_edge": 40},
        crop_size={"height": 32, "width": 32},
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.2, 0.3, 0.4],
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A sentence-transformers model folder, laid out as the default backbone for texts is."""
    return write_text_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def eyes(tmp_path_factory):
    """Model folders named r, g and b, which each see one colour. g takes the largest images."""
    torch.manual_seed(0)
    root, kinds = tmp_path_factory.mktemp("eyes"), {"r": (0, 8), "g": (1, 16), "b": (2, 8)}
    return {name: one_eyed(root / name, *kind) for name, kind in kinds.items()}


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """Makes a timm model folder for one of timm's tiny architectures."""
    import timm

    def make(architecture):
        folder = tmp_path_factory.mktemp("timm")
        torch.manual_seed(0)
        model = timm.create_model(architecture)
        save_file(model.state_dict(), folder / "model.safetensors")
        config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return make


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the report takes longer than these tests' training does."""
    monkeypatch.setattr("rotaframe.runs.saving.write_report", lambda *_: None)


@pytest.fixture
def shell(capsys):
    """Runs a command, and gives its status, standard output and standard error."""
    from rotaframe.cli.app import run

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
