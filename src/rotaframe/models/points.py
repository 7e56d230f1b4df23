"""PointNet (Qi et al., 2017), without its two learned alignments."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.models.networks import with_classifier


def pointnet(classes: int = 40) -> nn.Sequential:
    """Maps (B, points, 3) clouds through 64-64-64-128-1024, a maximum over points and 512-256."""
    pooled = _MaxOverPoints(_layers(3, 64, 64, 64, 128, 1024))
    layers = [pooled, _layers(1024, 512, 256), nn.Dropout(0.3)]
    return with_classifier(layers, nn.Linear(256, classes))


class _MaxOverPoints(nn.Module):
    def __init__(self, on_each_point: nn.Module) -> None:
        super().__init__()
        self.on_each_point = on_each_point

    def forward(self, clouds: Tensor) -> Tensor:
        features = self.on_each_point(clouds.flatten(0, 1)).unflatten(0, clouds.shape[:2])
        # A CPU vectorises the pooling of a channels-last image, but not `max` over a middle axis.
        as_image = features[:, :, None].permute(0, 3, 1, 2)
        return F.adaptive_max_pool2d(as_image, 1).flatten(1)


def _layers(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, width in pairwise(widths):
        linear = nn.Linear(fan_in, width, bias=False)
        nn.init.kaiming_normal_(linear.weight)
        layers += [linear, nn.BatchNorm1d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
