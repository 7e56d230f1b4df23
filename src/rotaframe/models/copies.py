"""Cheap copies of a network, which share its weights."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

Network = TypeVar("Network", bound=nn.Module)


def for_trial(network: Network) -> Network:
    """A copy in eval mode, to run but not to train. Some networks, such as Swin, adapt to an input
    forever. Moving it to a device leaves `network` where it is.
    """
    shared = {
        id(each): nn.Parameter(each.data, each.requires_grad) for each in network.parameters()
    }
    return copy.deepcopy(network, shared | {id(each): each for each in network.buffers()}).eval()


def tapped(network: Network, layer: str, listen: Callable[[Any], None]) -> Network:
    """A copy that also hands the output of the named layer to `listen`.

    Only the modules on the way to that layer are copied, so a call can afford a tap of its own.
    A hook on `network` itself would hear every thread's batches.
    """
    view = copy.copy(network)
    if layer:
        child, _, rest = layer.partition(".")
        view._modules = {**view._modules, child: tapped(view.get_submodule(child), rest, listen)}
    else:
        view._forward_hooks = OrderedDict(view._forward_hooks)
        view.register_forward_hook(lambda module, inputs, output: listen(output))
    return view
