"""The networks of the two papers. Each is `features` followed by a linear `classifier`."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F


def mlp(classes: int = 10, widths: Sequence[int] = (784, 256, 256)) -> nn.Sequential:
    """The poster's MNIST network, 784-256-256-10, from a Xavier start."""
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in, fan_out in pairwise(widths):
        linear = nn.Linear(fan_in, fan_out)
        nn.init.xavier_normal_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU()]
    return with_classifier(layers, nn.Linear(widths[-1], classes))


def plain_cnn(
    classes: int = 100, *, depth: int, widths: Sequence[int], size: int = 32
) -> nn.Sequential:
    """Three stages of `depth` convolutions and a max-pool, then a linear layer."""
    layers: list[nn.Module] = []
    channels = 3
    for width in widths:
        for _ in range(depth):
            layers += [_convolution(channels, width), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    layers += [nn.Flatten(), nn.Linear(channels * (size // 8) ** 2, channels, bias=False)]
    return _draw_neurons(with_classifier(layers, nn.Linear(channels, classes, bias=False)))


def conv4(classes: int = 64, *, size: int = 84) -> nn.Sequential:
    """The usual few-shot network: four times a 64-channel convolution and a max-pool."""
    layers = pooled_convolutions((3, 64, 64, 64, 64))
    return _draw_neurons(with_classifier(layers, nn.Linear(64 * (size // 16) ** 2, classes)))


def pooled_convolutions(channels: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for fan_in, width in pairwise(channels):
        # Pooling before the ReLU gives the same output from a quarter of the values.
        layers += [_convolution(fan_in, width), nn.BatchNorm2d(width), nn.MaxPool2d(2), nn.ReLU()]
    return [*layers, nn.Flatten()]


def cifar_resnet(classes: int = 100, *, depth: int) -> nn.Sequential:
    """He et al.'s ResNet for small images: 16, 32 and 64 channels, and weightless shortcuts."""
    layers: list[nn.Module] = [_convolution(3, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    channels = 16
    for width in (16, 32, 64):
        for _ in range((depth - 2) // 6):
            layers.append(_ResidualBlock(channels, width))
            channels = width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return _draw_neurons(with_classifier(layers, nn.Linear(channels, classes)))


def imagenet_resnet(classes: int = 1000, *, name: str) -> nn.Sequential:
    """A torchvision ResNet, with no bias in the classifier, as the poster counts it."""
    from torchvision.models import get_model

    *layers, classifier = get_model(name).children()
    classifier = nn.Linear(classifier.in_features, classes, bias=False)
    return _draw_neurons(with_classifier([*layers, nn.Flatten()], classifier))


cnn6 = partial(plain_cnn, depth=2, widths=(64, 64, 64))
cnn9 = partial(plain_cnn, depth=3, widths=(64, 64, 64))
wide_cnn9 = partial(plain_cnn, depth=3, widths=(64, 128, 256))
resnet20 = partial(cifar_resnet, depth=20)
resnet32 = partial(cifar_resnet, depth=32)
resnet18 = partial(imagenet_resnet, name="resnet18")
resnext50 = partial(imagenet_resnet, name="resnext50_32x4d")

NetworkFactory = Callable[[], nn.Sequential]


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.added_channels = width - channels
        self.conv1 = _convolution(channels, width, stride=2 if self.added_channels else 1)
        self.norm1 = nn.BatchNorm2d(width)
        self.conv2 = _convolution(width, width)
        self.norm2 = nn.BatchNorm2d(width)

    def forward(self, inputs: Tensor) -> Tensor:
        residual = self.norm2(self.conv2(self.norm1(self.conv1(inputs)).relu_()))
        if self.added_channels:
            half = self.added_channels // 2
            inputs = F.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, half, half))
        return residual.add_(inputs).relu_()


def _convolution(channels: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)


def with_classifier(layers: list[nn.Module], classifier: nn.Linear) -> nn.Sequential:
    return nn.Sequential(OrderedDict(features=nn.Sequential(*layers), classifier=classifier))


def _draw_neurons(network: nn.Sequential) -> nn.Sequential:
    """Draw the hidden layers from N(0, 2/d), as both papers do."""
    for layer in network[0].modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return network
