"""CNN-6 up to its last max-pool, as one autograd function over the kernels in `layers.c`."""

import ctypes
import mmap
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch.nn import functional as F

CHANNELS = 64
SIDES = (32, 32, 16, 16, 8, 8)
_RANGE = 2**14
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]) / 24
_A_FACTORS = torch.tensor([1, 1, 1, 2, 2, 4])[:, None]
_TO_TAPS = torch.kron(_G * _A_FACTORS, _G * _A_FACTORS).T
_LARGEST_GRADIENT = 64
"""The last layer's gradient is scaled to this, well within the range of half precision."""


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("layers.c"), Path(folder, "layers.so")
        flags = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def _call(name, *arguments):
    pointers = [
        ctypes.byref(each) if isinstance(each, _Layer) else ctypes.c_void_p(each.data_ptr())
        for each in arguments
    ]
    getattr(_library(), name)(*pointers)


def _in_huge_pages(*shape):
    memory = mmap.mmap(-1, 2 * torch.Size(shape).numel(), flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.float16).view(shape)


class _Layer(ctypes.Structure):
    """One convolution's buffers. `layers.c` says what each holds."""

    _TENSORS = ("z", "out", "gradient", "scale", "shift", "sign", "slope", "offset")
    _fields_ = [(f"{name}_address", ctypes.c_void_p) for name in _TENSORS]
    _fields_ += [("images", ctypes.c_long), ("side", ctypes.c_long)]

    def __init__(self, images, side, is_pooled):
        out_shape = (images, side // (1 + is_pooled), side // (1 + is_pooled), CHANNELS)
        self.z = _in_huge_pages(images, side, side, CHANNELS)
        self.out = _in_huge_pages(*out_shape) if is_pooled else self.z
        self.gradient = _in_huge_pages(*out_shape)
        self.scale, self.shift, self.sign, self.slope, self.offset = torch.zeros(5, CHANNELS)
        self.count = images * side * side
        super().__init__(*(getattr(self, name).data_ptr() for name in self._TENSORS), images, side)

    def normalise(self, norm, totals):
        """Set the scale and shift as `nn.BatchNorm2d` would, from Σ z and Σ z²."""
        self.mean, variance = norm.running_mean, norm.running_var
        if norm.training:
            self.mean, squares = totals.sum(0) / self.count
            variance = squares - self.mean**2
            norm.running_mean.lerp_(self.mean.float(), norm.momentum)
            norm.running_var.lerp_(variance.float() / (1 - 1 / self.count), norm.momentum)
            norm.num_batches_tracked += 1
        self.inverse_deviation = (variance + norm.eps).rsqrt()
        self.scale.copy_(norm.weight * self.inverse_deviation)
        self.shift.copy_(norm.bias - self.mean * self.scale)

    def differentiate(self, totals):
        """Set the slope and offset from Σ g and Σ g · out. Returns the gradients by γ and β."""
        by_bias, products = totals.sum(0)
        by_weight = (products - self.mean * by_bias) * self.inverse_deviation
        slope = by_weight * self.inverse_deviation / -self.count
        self.slope.copy_(slope)
        self.offset.copy_(by_bias / -self.count - slope * self.mean)
        return by_weight.float(), by_bias.float()


@cache
def _layers(images):
    return [_Layer(images, side, index % 2) for index, side in enumerate(SIDES)]


def _for_each_thread(*shape, dtype=torch.float32):
    return torch.zeros(torch.get_num_threads(), *shape, dtype=dtype)


def _rounded(taps):
    """The matrices and units that the kernels take, for (3, 3, from, to) taps."""
    matrices = torch.empty(36, CHANNELS // 2, CHANNELS, dtype=torch.int32)
    _call("round_weights", taps.contiguous(), matrices, units := torch.empty(CHANNELS))
    return matrices, units


class _Trunk(torch.autograd.Function):
    @staticmethod
    def forward(ctx, images, norms, *parameters):
        layers = ctx.layers = _layers(len(images))
        ctx.pixels = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).contiguous()
        ctx.weights = parameters[::3]
        for index, (layer, weight, norm) in enumerate(zip(layers, ctx.weights, norms, strict=True)):
            totals = _for_each_thread(2, CHANNELS, dtype=torch.float64)
            taps = weight.permute(2, 3, 1, 0).contiguous()
            layer.sign.copy_(torch.where(norm.weight < 0, -1, 1))
            if index:
                largest = _for_each_thread(CHANNELS)
                _call("convolve", layers[index - 1], layer, *_rounded(taps), totals, largest)
                layer.input_units = largest.amax(0) / _RANGE + 1e-20
            else:
                _call("convolve_pixels", ctx.pixels, layer, taps, totals)
            layer.normalise(norm, totals)
        ctx.out = layer.out.float()
        ctx.output = torch.addcmul(layer.shift, ctx.out, layer.scale).relu_()
        return ctx.output.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx, gradient):
        unit, found = gradient.abs().max() / _LARGEST_GRADIENT, []
        gradient = ctx.output.sign().div_(unit).mul_(gradient.permute(0, 2, 3, 1))
        ctx.layers[-1].gradient.copy_(gradient)
        totals = torch.stack([each.sum((0, 1, 2)) for each in (gradient, gradient * ctx.out)])[None]
        for index in reversed(range(1, len(SIDES))):
            before, layer = ctx.layers[index - 1 : index + 1]
            by_norm = layer.differentiate(totals)
            by_matrices = _for_each_thread(36, CHANNELS**2)
            _call("weight_gradient", before, layer, layer.input_units, by_matrices)
            by_taps = (_TO_TAPS @ by_matrices).sum(0).view(3, 3, CHANNELS, CHANNELS)
            by_taps *= torch.outer(layer.input_units, layer.scale)
            found[:0] = by_taps.permute(3, 2, 0, 1), *by_norm
            taps = ctx.weights[index].permute(2, 3, 0, 1).flip(0, 1) * layer.scale[:, None]
            totals = _for_each_thread(2, CHANNELS, dtype=torch.float64)
            _call("input_gradient", before, layer, *_rounded(taps), totals)
        by_norm, by_taps = before.differentiate(totals), _for_each_thread(3, 3, 3, CHANNELS)
        _call("pixel_weight_gradient", ctx.pixels, before, by_taps)
        found[:0] = (by_taps.sum(0) * before.scale).permute(3, 2, 0, 1), *by_norm
        return None, None, *(each.mul_(unit) for each in found)


def trunk(images, weights, norms):
    """(N, 3, 32, 32) images to (N, 64, 4, 4), for N a multiple of 8.

    The buffers are shared, so a backward pass must come before the next forward pass.
    """
    if images.shape[1:] != (3, 32, 32) or len(images) % 8 or len(norms) != len(SIDES):
        raise ValueError("These kernels run only CNN-6 at 32 px, on a multiple of 8 images.")
    parameters = [
        each
        for weight, norm in zip(weights, norms, strict=True)
        for each in (weight, norm.weight, norm.bias)
    ]
    return _Trunk.apply(images, norms, *parameters)


def last_convolutions(images):
    """Copies of each layer's z, from the last forward pass on that many images."""
    return [layer.z.permute(0, 3, 1, 2).double() for layer in _layers(images)]
