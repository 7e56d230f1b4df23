"""The largest change in any cosine between neurons after 1,000 steps, or 1,000 S-OPT merges."""

import torch
from torch import nn
from torch.nn import functional as F

from rotaframe import rotate
from rotaframe.nn import OGD

EXACT = ("thin", "gram-schmidt", "householder", "lowdin", "cayley", "exp", "ogd")
VARIANTS = {
    **{method: {"method": method} for method in EXACT},
    "blocks of 32": {"method": "cayley", "block_size": 32},
    "S-OPT, merged every step": {"sample": 0.25, "round_steps": 1},
}


def cosines(weight):
    unit = F.normalize(weight.detach().flatten(1).double())
    return unit @ unit.T


def main() -> None:
    for name, options in VARIANTS.items():
        torch.manual_seed(0)
        layer = nn.Conv2d(16, 32, 3, bias=False)
        start = layer.weight.detach().clone()
        rotate(layer, **options)
        optimizer = (OGD if name == "ogd" else torch.optim.SGD)(
            layer.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4
        )
        for _ in range(1000):
            optimizer.zero_grad()
            F.cross_entropy(
                layer(torch.randn(16, 16, 3, 3)).flatten(1), torch.randint(32, (16,))
            ).backward()
            optimizer.step()
        drift = (cosines(layer.weight) - cosines(start)).abs().max()
        turned = (
            F.cosine_similarity(layer.weight.flatten(1), start.flatten(1)).mean().acos().rad2deg()
        )
        print(f"{name}: {drift:.0e}, after the neurons turned by {turned:.0f}°")


if __name__ == "__main__":
    main()
