"""Networks that are trained from scratch, and pretrained ones that are tuned."""

import csv
import json
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import peft
from cyclopts import App, Parameter

import rotaframe
from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.cli.app import run
from rotaframe.compute.clock import Clock
from rotaframe.data.readers.sources import read_held_out
from rotaframe.data.reading import Reading
from rotaframe.data.splits import at_most_per_class, rank_within_class
from rotaframe.evaluation.metrics import score
from rotaframe.nn.layers import find_slots
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.training import Training
from rotaframe.runs.planning.preparation import prepare

app = App(help=__doc__)
SEVERAL = Parameter(consume_multiple=True)

# More epochs than can fit, so that the schedule fills the time.
TUNED = {"epochs": 100}
# Rotation and LoRA share their blocks and their rate; full tuning has the recipe's own.
MODES = {
    "rotate": TUNED | {"tune": "rotate"},
    "lora": TUNED | {"tune": "full", "last_blocks": 6, "lr": 1e-3},
    "rotate-faster": TUNED | {"tune": "rotate", "lr": 3e-3},
    "lora-faster": TUNED | {"tune": "full", "last_blocks": 6, "lr": 3e-3},
    "frozen": {"tune": "frozen"},
    # The default stops taking images once they no longer help, long before the limit.
    "frozen-all": {"tune": "frozen", "all_images": True},
    "full": TUNED | {"tune": "full"},
}
FIGURES = ("balanced_accuracy", "many", "medium", "few")


def show(title, scores):
    print(f"{title}:", *(f"{key} {scores[key]:.1%}" for key in FIGURES), flush=True)


@app.command
def cifar(
    data: Path,
    out: Path,
    *,
    method: str = "rbl",
    epochs: int = 30,
    augment: str | None = None,
    refit: str = "auto",
    seed: int = 0,
    precision: str = "auto",
    hold_out: bool = False,
    test: bool = False,
):
    """ResNet-32 on CIFAR-100-LT under the fast recipe. Run it again to resume.

    It is scored on the images of CIFAR-100's training set that the long tail leaves out, or else on
    the --test set. --hold-out validates during training too, as `train` does.
    """
    options = {"method": method, "epochs": epochs, "augment": augment, "refit": refit}
    options |= {"seed": seed, "precision": precision} | ({} if hold_out else {"val_fraction": 0})
    source = data / "cifar100-lt100/train"
    if (out / "run.json").exists():
        trained = rotaframe.resume(out)
    else:
        trained = rotaframe.train(source, out, backbone="resnet32", **options)
    if test:
        return show("Test", trained.evaluate(data / "cifar100-lt100/test"))
    whole = read_held_out(data / "cifar100/train", Reading())
    taken = {file.parts[-2:] for file in source.glob("*/*")}
    free = whole.take(
        np.flatnonzero([Path(p.name).parts[-2:] not in taken for p in whole.pictures])
    )
    return show("Validation", trained.evaluate(free.take(at_most_per_class(free.labels, 50, 0))))


@app.command
def paper_recipe(data: Path, out: Path):
    """The first 10 epochs of the RBL paper's 600 on CIFAR-100-LT, beside the authors' log."""
    options = {"backbone": "resnet32", "recipe": "paper", "stop_after": 10, "val_fraction": 0}
    trained = rotaframe.train(data, out, **options)
    first, *_, last = csv.DictReader((out / "metrics.csv").read_text().splitlines())
    print(f"loss {float(first['loss']):.2f} to {float(last['loss']):.2f} (authors: 4.14 to 3.34)")
    print(f"test accuracy {trained.scores['test']['accuracy']:.1%} (authors: 10.3%)")


def digits(mnist, split, count, ratio=1, first=0):
    """Images and labels: `count` of the digit 0, down to `count / ratio` of the digit 9."""
    arrays = np.load(mnist)
    images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
    ranks = rank_within_class(labels, seed=0) - first
    rows = (ranks >= 0) & (ranks < (count * ratio ** (-np.arange(10) / 9)).round()[labels])
    return images[rows], labels[rows]


@app.command
def recipes(mnist: Path, *, seed: int = 0, mirrored: bool = False):
    """The fast recipe beside the standard one, on MNIST cut to 500 down to 5.

    --mirrored names each recipe's own augmentation, which keeps its flip.
    """
    train, test = digits(mnist, "train", 500, 100), digits(mnist, "test", 200)
    for recipe, augment in (("fast", "nudge"), ("standard", "crop")):
        options = {"recipe": recipe, "augment": augment if mirrored else None, "seed": seed}
        options |= {"backbone": "resnet32", "val_fraction": 0, "quiet": True}
        with tempfile.TemporaryDirectory() as out:
            show(recipe, rotaframe.train(train, out, test=test, **options).scores["test"])


@app.command
def methods(
    mnist: Path,
    out: Path,
    *flags: Annotated[str, Parameter(allow_leading_hyphen=True)],
    epochs: int = 12,
):
    """Every method, with ResNet-20 on MNIST cut to 200 down to 4. Other flags go to `compare`."""
    parts = {
        "train": digits(mnist, "train", 200, 50),
        "val": digits(mnist, "train", 30, first=200),
        "test": digits(mnist, "test", 200),
    }
    out.mkdir(parents=True, exist_ok=True)
    arrays = {f"{a}_{name}": part["xy".index(a)] for name, part in parts.items() for a in "xy"}
    np.savez(data := out / "mnist-lt.npz", **arrays)
    usual = "--backbone=resnet20 --image-size=14 --recipe=standard --augment=shift --batch-size=32"
    command = ["compare", str(data), f"--out={out / 'comparison'}", f"--epochs={epochs}"]
    return run([*command, *usual.split(), *flags])


def add_lora(network):
    """Rank 8 on every layer that would be rotated. Biases and norms train, as they do there."""
    vectors = [p for p in network.parameters() if p.requires_grad and p.ndim == 1]
    layers = [slot.name for slot in find_slots(network) if slot.weight.requires_grad]
    peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=8, target_modules=layers), network)
    for parameter in vectors:
        parameter.requires_grad_(True)


def measure(data, mode, options, scratch):
    clock = Clock()
    prepared = prepare(data, None, None, options | MODES[mode] | {"cache": scratch / "cache"})
    training, splits = Training(prepared), prepared.splits
    if mode.startswith("lora"):
        add_lora(training.tuner.encoder.backbone.network)
    stage, fit = training.fit(scratch / "checkpoint.safetensors", clock, lambda history: None)
    result = {"minutes": clock.elapsed / 60, "precision": stage.precision}
    is_frozen = stage.tune == "frozen"
    if not is_frozen:
        result["epochs"] = len(fit.history)
    model, held_out = calibrate(
        fit, splits["train"], prepared.method, is_frozen=is_frozen, precision=stage.precision
    )
    machine = prepared.machine.working_in(stage.precision)
    features_of = partial(model.features, machine=machine, cache=None)
    for name, each in assess(model, held_out, splits, features_of).items():
        scores = score(each.outcomes, model.classes.counts)
        result[name] = {key: scores[key] for key in FIGURES}
    return result


@app.command
def tuning(
    data: Path,
    file: Path,
    *,
    time_limit: str = "15m",
    image_size: int = 112,
    seeds: Annotated[tuple[int, ...], SEVERAL] = (0, 1),
    modes: Annotated[tuple[str, ...], SEVERAL] = ("rotate", "lora", "frozen", "frozen-all"),
):
    """Rotation tuning beside peft's LoRA and the frozen run: one backbone, size and time limit.

    Each result is added to the JSON file, and is not run again. A time limit buys more on a faster
    processor, so give each machine and data set its own file.
    """

    def finished():
        return json.loads(file.read_text()) if file.exists() else {}

    for seed, mode in product(seeds, modes):
        if (name := f"{mode}, {image_size} px, {time_limit}, seed {seed}") not in finished():
            options = {"time_limit": time_limit, "image_size": image_size}
            options |= {"seed": seed, "split_seed": seed}
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(data, mode, options, Path(scratch))
            file.write_text(json.dumps(finished() | {name: result}, indent=1) + "\n")
        print(name, finished()[name], flush=True)


if __name__ == "__main__":
    keep_freed_memory()
    app()
