"""Check that `torchrun --nnodes 2` gives the models that two local processes give. Needs root.

The machines are two Linux network namespaces, joined by a veth pair. Each has its own working
folder and cache. One run has a frozen backbone; the other is tuned, killed and resumed.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

NAMESPACES = [f"rotaframe-{os.getpid()}-{rank}" for rank in range(2)]
ADDRESSES = ["192.0.2.1", "192.0.2.2"]
TUNED = "--backbone resnet20 --image-size 8 --tune rotate --epochs 6 --batch-size 16"
SECONDS_ALLOWED = 600


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, stdout=subprocess.PIPE).stdout


def connect(stack):
    for name in NAMESPACES:
        ip(f"netns add {name}")
        stack.callback(ip, f"netns delete {name}")
        stack.callback(kill, name)
    ip(f"-n {NAMESPACES[0]} link add wire type veth peer name wire netns {NAMESPACES[1]}")
    for name, address in zip(NAMESPACES, ADDRESSES, strict=True):
        for step in (f"address add {address}/30 dev wire", "link set wire up", "link set lo up"):
            ip(f"-n {name} {step}")


def kill(namespace):
    for process in ip(f"netns pids {namespace}").split():
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


def launch(scratch, rank, launcher, command):
    (home := scratch / f"machine-{rank}").mkdir(exist_ok=True)
    line = f"-m torch.distributed.run {launcher} --master-addr {ADDRESSES[0]} --master-port 29500"
    words = [sys.executable, *line.split(), "-m", "rotaframe", *command.split()]
    settings = {"ROTAFRAME_CACHE": str(home / "cache"), "OMP_NUM_THREADS": "1"}
    settings |= {"GLOO_SOCKET_IFNAME": "wire", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(
        ["ip", "netns", "exec", NAMESPACES[rank], *words], cwd=home, env=os.environ | settings
    )


def on_one_machine(scratch, command):
    return [launch(scratch, 0, "--nproc-per-node 2", command)]


def on_two_machines(scratch, command):
    launcher = "--nnodes 2 --nproc-per-node 1 --node-rank"
    return [launch(scratch, rank, f"{launcher} {rank}", command) for rank in range(2)]


def finish(processes):
    if any(process.wait(SECONDS_ALLOWED) for process in processes):
        raise SystemExit("A run failed.")


def kill_after_a_checkpoint(processes, run):
    while not any(run.rglob("*checkpoint*.safetensors")):
        if any(process.poll() is not None for process in processes):
            raise SystemExit("The run ended before it could be killed.")
        time.sleep(0.05)
    for name in NAMESPACES:
        kill(name)
    if not all(process.wait() for process in processes) or (run / "results.json").exists():
        raise SystemExit("The run ended before it could be killed.")


def write_inputs(scratch):
    digits = load_digits()
    np.savez(scratch / "digits.npz", x=15 * digits.images[:300], y=digits.target[:300])
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(image_size=32, patch_size=8, **sizes)).save_pretrained(scratch / "vit")
    BitImageProcessor().save_pretrained(scratch / "vit")


def weights(run):
    return [file.read_bytes() for file in sorted((run / "model").rglob("*.safetensors"))]


def main() -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        connect(stack)
        write_inputs(scratch)
        train, first = f"train {scratch}/digits.npz", scratch / "machine-0"
        # At this size the images make several batches, so that both processes extract some.
        frozen = f"{train} --backbone {scratch}/vit --image-size 96"
        finish(on_one_machine(scratch, f"{frozen} --out frozen-1"))
        # The first machine's cache is now full, and the second's is empty.
        finish(on_two_machines(scratch, f"{frozen} --out frozen-2"))
        finish(on_one_machine(scratch, f"{train} {TUNED} --out tuned-1"))
        tuning = on_two_machines(scratch, f"{train} {TUNED} --out tuned-2")
        kill_after_a_checkpoint(tuning, first / "tuned-2")
        shutil.copytree(first / "tuned-2", scratch / "machine-1/tuned-2")
        finish(on_two_machines(scratch, "resume tuned-2"))
        same = {
            name: weights(first / f"{name}-1") == weights(first / f"{name}-2") != []
            for name in ("frozen", "tuned")
        }
    print(f"Identical on one machine and on two: {same}")
    sys.exit(not all(same.values()))


if __name__ == "__main__":
    main()
