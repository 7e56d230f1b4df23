"""The command line, with the slow parts of CNN-6 on CIFAR replaced by faster code.

    python benchmarks/winograd reproduce opt-cnn --scale paper --rows cp baseline thin \
        --columns CNN-6 --seeds 1 --data DATA

This takes about a quarter of the library's time. It needs Linux, gcc and AVX-512 with VNNI.
The convolutions are computed by Winograd's algorithm in mixed precision, the Cayley map's gradient
is written out, and batches are cut from memory. Before training starts, the first two are checked
against the library in double precision, and the batches for equality. On several cores, set
GOMP_SPINCOUNT=3000, so that idle threads make way for those that work on the Cayley map.
"""

import copy

import numpy as np
import torch
from cayley import TurnByCayley
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from trunk import last_convolutions, trunk

from rotaframe import rotate
from rotaframe.cli.app import main
from rotaframe.compute.seeding import seeded
from rotaframe.models import networks
from rotaframe.models.backbone import Expects
from rotaframe.nn.rotations import CayleyRotation
from rotaframe.studies.opt.feeds import Feed

MIXED_TOLERANCE = 0.03
plain_cnn6, plain_feed = networks.cnn6, Feed.of_images


class WinogradFeatures(nn.Sequential):
    def forward(self, images):
        *convolutions, linear = weights_of(self)
        norms = [each for each in self if isinstance(each, nn.BatchNorm2d)]
        return trunk(images, convolutions, norms).flatten(1) @ linear.T


def weights_of(features):
    layers = [each for each in features if isinstance(each, nn.Conv2d | nn.Linear)]
    if not any(type(each) is CayleyRotation for each in features.modules()):
        return [layer.weight for layer in layers]
    # The largest comes last, and should be begun first.
    weights = [layer.rotated["weight"] for layer in reversed(layers)]
    vectors = [weight.neurons.vectors for weight in weights]
    turned = TurnByCayley.apply(vectors, *(weight.neurons.rotations[0].free for weight in weights))
    return [each.reshape(weight.shape) for each, weight in zip(turned, weights, strict=True)][::-1]


def winograd_cnn6(*arguments, **options):
    network = plain_cnn6(*arguments, **options)
    network.features.__class__ = WinogradFeatures
    return network


def feed_from_memory(samples, size, augment="none"):
    """`Feed.of_images`, with each image decoded, normalised, padded and mirrored only once."""
    plain = plain_feed(samples, size)
    images = plain.through(nn.Identity(), torch.device("cpu"))
    if augment == "none":
        return Feed(samples.labels, lambda draw: images[draw.rows])
    usual = Expects(size)
    black = (0 - torch.tensor(usual.mean)) / torch.tensor(usual.std)
    padded = black.repeat(2, len(images), size + 8, size + 8, 1)
    padded[0, :, 4:-4, 4:-4] = images.permute(0, 2, 3, 1)
    padded[1] = padded[0].flip(2)
    crops = sliding_window_view(padded.numpy(), (size, size, 3), axis=(2, 3, 4))

    def load(draw):
        # The library draws a top, a left and a flip for each image. Each is a remainder of one
        # word from the generator, so one call with a common multiple gives the same choices.
        with seeded(draw.seed):
            top, left, flip = torch.randint(9 * 2**24, (len(draw.rows), 3)).numpy().T
        is_mirrored = flip % 2**24 < 2**23
        left = np.where(is_mirrored, 8 - left % 9, left % 9)
        batch = crops[is_mirrored.astype(int), draw.rows, top % 9, left, 0]
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    feed = Feed(samples.labels, load)
    assert feed.digest() == plain_feed(samples, size, augment).digest()
    return feed


def check_network():
    """Outputs, gradients and running statistics, where some of the norms' scales are negative.

    Rounding changes which units are active, which would hide a fault of the gradients. So each
    exact convolution is checked against the fast one, and then takes its values.
    """
    fast, images, gradient = plain_cnn6(), torch.randn(8, 3, 32, 32), torch.randn(8, 100)
    for parameter in fast.parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter)
    exact = copy.deepcopy(fast).double()
    fast.features.__class__ = WinogradFeatures
    convolved = []

    def follow(_layer, _inputs, output):
        ours = convolved.pop(0)
        assert_close([ours], [output], MIXED_TOLERANCE)
        return ours + (output - output.detach())

    for layer in exact.features:
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(follow)
    for is_training in True, False:
        outputs = [fast.train(is_training)(images)]
        convolved += last_convolutions(len(images))
        outputs.append(exact.train(is_training)(images.double()))
        assert_close(outputs[:1], outputs[1:], MIXED_TOLERANCE)
        if is_training:
            torch.autograd.backward(outputs, [gradient, gradient.double()])
    ours, right = ([*(p.grad for p in net.parameters()), *net.buffers()] for net in (fast, exact))
    assert_close(ours, right, MIXED_TOLERANCE)


def check_cayley():
    """The turned weights and their gradients, from the authors' start."""
    rotate(fast := plain_cnn6(), method="cayley")
    entries = [nn.init.normal_(each, std=2) for each in fast.parameters() if len(each) == 1]
    exact = copy.deepcopy(fast).double()
    ours = weights_of(fast.features)
    right = [each.weight for each in exact.features if isinstance(each, nn.Conv2d | nn.Linear)]
    for weight, expected in zip(ours, right, strict=True):
        ((weight + expected) * torch.randn_like(weight)).sum().backward(retain_graph=True)
    assert_close(ours, right)
    assert_close([e.grad for e in entries], [e.grad for e in exact.parameters() if len(e) == 1])


def assert_close(ours, right, tolerance=1e-4):
    for each, expected in zip(ours, right, strict=True):
        assert (each - expected).double().norm() <= tolerance * expected.double().norm()


if __name__ == "__main__":
    with seeded(0):
        check_network()
        check_cayley()
    networks.cnn6, Feed.of_images = winograd_cnn6, feed_from_memory
    main()
