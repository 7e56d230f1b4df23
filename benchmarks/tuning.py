"""Rotation tuning beside peft's LoRA and the frozen run: one backbone, input size and time limit.

Each result is added to a JSON file, and is not run again. A time limit buys more on a faster
processor, so give each machine and data set its own file.
"""

import argparse
import json
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import peft

from rotaframe.cli.allocator import keep_freed_memory
from rotaframe.compute.clock import Clock
from rotaframe.evaluation.metrics import score
from rotaframe.nn.layers import find_slots
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.training import Training
from rotaframe.runs.planning.preparation import prepare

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
USUAL_MODES = ["rotate", "lora", "frozen", "frozen-all"]
FIGURES = ("balanced_accuracy", "many", "medium", "few")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders under train/ and test/")
    parser.add_argument("results", type=Path, help="a JSON file")
    parser.add_argument("--time-limit", default="15m")
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--modes", nargs="+", default=USUAL_MODES, choices=MODES)
    arguments = parser.parse_args()
    keep_freed_memory()
    file, limit, size = arguments.results, arguments.time_limit, arguments.image_size

    def finished():
        return json.loads(file.read_text()) if file.exists() else {}

    for seed, mode in product(arguments.seeds, arguments.modes):
        if (name := f"{mode}, {size} px, {limit}, seed {seed}") not in finished():
            options = {"time_limit": limit, "image_size": size, "seed": seed, "split_seed": seed}
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(arguments.data, mode, options, Path(scratch))
            file.write_text(json.dumps(finished() | {name: result}, indent=1) + "\n")
        print(name, finished()[name], flush=True)


if __name__ == "__main__":
    main()
