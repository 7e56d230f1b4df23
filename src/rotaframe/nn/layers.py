"""Finding the neurons in a model that we have never seen."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.utils import parametrize

from rotaframe.nn.head import RotatedHead

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


@dataclass(frozen=True)
class Slot:
    """One weight of one layer, whose rows (or columns, if `transposed`) are neurons."""

    layer_name: str
    layer: nn.Module
    attribute: str
    transposed: bool

    @property
    def name(self) -> str:
        if self.attribute == "weight":
            return self.layer_name or "weight"
        return f"{self.layer_name}.{self.attribute}".lstrip(".")

    @property
    def weight(self) -> Tensor:
        return getattr(self.layer, self.attribute)

    @property
    def neurons(self) -> Tensor:
        """The weight as (n, d). A convolution's fan-in d spans its channels and its kernel."""
        return self.weight.T if self.transposed else self.weight.flatten(1)

    @property
    def is_convolution(self) -> bool:
        return isinstance(self.layer, _CONVOLUTIONS)


def find_slots(model: nn.Module) -> Iterator[Slot]:
    """Every weight made of neurons, whether plain or already rotated, in the model's own order."""
    for name, layer in model.named_modules():
        # These two are known by name so that neither library has to be installed.
        kinds = {f"{kind.__module__.split('.')[0]}.{kind.__name__}" for kind in type(layer).__mro__}
        if isinstance(layer, (nn.Linear, *_CONVOLUTIONS)) or "torch_geometric.Linear" in kinds:
            yield Slot(name, layer, "weight", transposed=False)
        elif "transformers.Conv1D" in kinds:
            yield Slot(name, layer, "weight", transposed=True)
        elif isinstance(layer, nn.MultiheadAttention):
            present = (each for each in _ATTENTION_WEIGHTS if getattr(layer, each) is not None)
            yield from (Slot(name, layer, each, transposed=False) for each in present)


def find_classifier(model: nn.Module) -> set[nn.Module]:
    """The modules of the model's classifier: the one that it declares, or else its last layer."""
    for getter in ("get_classifier", "get_output_embeddings"):  # timm's and transformers'
        declared = getattr(model, getter, lambda: None)()
        if isinstance(declared, nn.Module):
            return set(declared.modules())
    if any(isinstance(module, RotatedHead) for module in model.modules()):
        return set()
    if getattr(model, "base_model", None) is model:  # a transformers model without a head
        return set()
    slots = list(find_slots(model))
    if not slots or any(slot.attribute != "weight" for slot in slots[-2:]):  # attention's output
        return set()
    last = slots[-1]
    is_named_so = not {"classifier", "head", "fc"}.isdisjoint(last.layer_name.split("."))
    return {last.layer} if is_named_so or not last.is_convolution else set()


def obstacle(slot: Slot) -> str | None:
    """Why this weight cannot be rotated, if it cannot."""
    weight = slot.weight
    if parametrize.is_parametrized(slot.layer) or not isinstance(weight, nn.Parameter):
        return "its weight is already computed by something else"
    if nn.parameter.is_lazy(weight) or weight.is_meta:
        return "its weight has no values yet; run the model once first"
    if not weight.is_floating_point():
        return f"its weight is {weight.dtype}"
    if slot.neurons.shape[1] < 2:
        return "its neurons have one input, so there is nothing to turn"
    if not weight.any():
        return "its weight is all zeros, which no rotation changes"
    return None
