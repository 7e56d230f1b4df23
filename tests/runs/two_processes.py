"""What each process of `test_processes.py` runs."""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from rotaframe import rotate, train

photos, backbone, folder = map(Path, sys.argv[1:])
rank = int(os.environ["RANK"])

train(photos, folder / "frozen", backbone=backbone, image_size=192, cache=folder / "cache")
options = {"backbone": "resnet20", "image_size": 8, "epochs": 8, "batch_size": 8, "lr": 0.03}
run = train(photos, folder / "tuned", method="hcl", augment="flip", **options)
(folder / f"scores-{rank}.json").write_text(json.dumps(run.scores))

torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(12, 6), nn.Linear(6, 2))
rotate(model, sample=4, round_steps=2)
shared = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(shared.parameters(), lr=0.1, momentum=0.9)
for _ in range(7):
    optimizer.zero_grad()
    shared(torch.randn(4, 12)).square().mean().backward()
    optimizer.step()
save_file(model.state_dict(), folder / f"sampled-{rank}.safetensors")
torch.distributed.destroy_process_group()
