"""Rotation tuning beside full tuning and peft's LoRA: one backbone, head, split and time limit."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import peft

from rotaframe.compute.clock import Clock
from rotaframe.evaluation.metrics import score
from rotaframe.nn.layers import find_slots
from rotaframe.runs.fitting.assessment import assess, calibrate
from rotaframe.runs.fitting.stages import tuner
from rotaframe.runs.planning.preparation import prepare

SHARED = {"precision": "fp32", "features": "last", "mirror": "never"}
# Rotation and LoRA share their blocks and their rate; full tuning has the recipe's own.
MODES = {
    "rotate": {"tune": "rotate"},
    "full": {"tune": "full"},
    "lora": {"tune": "full", "last_blocks": 6, "lr": 1e-3},
}


def add_lora(network):
    """Rank 8 on every layer that would be rotated. Biases and norms train, as they do there."""
    vectors = [p for p in network.parameters() if p.requires_grad and p.ndim == 1]
    layers = [slot.name for slot in find_slots(network) if slot.weight.requires_grad]
    peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=8, target_modules=layers), network)
    for parameter in vectors:
        parameter.requires_grad_(True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders under train/ and test/")
    parser.add_argument("--time-limit", default="30m")
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=MODES)
    arguments = parser.parse_args()
    for mode in arguments.modes:
        clock, options = Clock(), {"time_limit": arguments.time_limit, **SHARED, **MODES[mode]}
        prepared = prepare(arguments.data, None, None, options)
        (stage,), splits = prepared.plan, prepared.splits
        training = tuner(prepared, stage)
        if mode == "lora":
            add_lora(training.encoder.backbone.network)
        with tempfile.TemporaryDirectory() as scratch:
            fit = training.fit(Path(scratch, "checkpoint.safetensors"), clock)
        minutes = clock.elapsed / 60
        model, held_out = calibrate(
            fit,
            splits["train"],
            prepared.method,
            is_frozen=stage.tune == "frozen",
            precision=stage.precision,
        )
        features_of = partial(model.features, machine=training.machine, cache=None)
        for name, each in assess(model, held_out, splits, features_of).items():
            scores = score(each.outcomes, model.classes.counts)
            figures = (
                f"{key} {scores[key]:.1%}" for key in ("balanced_accuracy", "many", "medium", "few")
            )
            print(f"{mode}, {minutes:.1f} min, {name}:", *figures, flush=True)


if __name__ == "__main__":
    main()
